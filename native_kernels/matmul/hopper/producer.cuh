// The warpgroup that fills the ring: one thread starts the TMA copies, and the other three warps gather what TMA
// can't bring: scales, and routed rows of activations.

#pragma once

#include "constants.cuh"
#include "matmul/hopper/ring.cuh"
#include "matmul/hopper/schedule.cuh"
#include "params.cuh"

// Calls `start(run)` for each of this block's runs, and what that gives with each of its stages and their cursors.
template <class Start> DEVICE void for_each_run(const MatmulParams& params, Start start) {
    Cursor cursor;
    Run run;
    for (Schedule schedule{params}; schedule.next(run);) {
        run.locate(params);
        const auto visit = start(run);
        NO_UNROLL
        for (u32 stage = run.first_stage; stage < run.end_stage; stage++, cursor.advance()) {
            visit(stage, cursor);
        }
    }
}

// What TMA loads of one operand in a run. It is slow to fill rows that lie outside a tensor, so a last tile may take
// fewer. Its other rows keep what they held, unused.
struct Source {
    const TensorMap* map;
    u32 matrix, rows;

    DEVICE Source(const Tensor& tensor, const Run& run, const TensorMap& whole, u32 tile_rows)
        : map(&whole), matrix(tensor.codes.batch_stride == 0 ? 0 : run.matrix), rows(tile_rows) {}

    // A cluster's second block can lie wholly past the end.
    DEVICE void trim(const Tensor& tensor, u32 first_row, const TensorMap& last) {
        if (first_row + rows <= tensor.rows) return;
        map = &last;
        rows = first_row < tensor.rows ? tensor.rows - first_row : 0;
    }
};

// One thread's job. It can bound a small tile, so all that a run's stages share is worked out before them.
DEVICE void load_tiles(const MatmulParams& params) {
    Shared& shared = Shared::get();
    for_each_run(params, [&](const Run& run) {
        Source a(params.a, run, params.activations, ROUTED ? 0 : tile_m(params));
        Source b(params.b, run, params.weights, BLOCK_N);
        if constexpr (TRIMS_ACTIVATIONS) a.trim(params.a, run.first_m, params.last_activations);
        if constexpr (TRIMS_WEIGHTS) b.trim(params.b, run.first_n, params.last_weights);
        const u32 bytes = a.rows * (sizeof(ActivationTile) / BLOCK_M) + b.rows * (PARTS * sizeof(WeightTile) / BLOCK_N);

        // A routed matmul has waited for all but its activations.
        if constexpr (!ROUTED) wait_for_previous_kernel();
        let_next_kernel_launch();

        return [=, &params, &shared](u32 stage, Cursor at) {
            // Wait until the consumers have left the slot, and tell its barrier how many bytes will come.
            Stage& target = shared.stages[at.slot];
            Barrier& full = shared.full[at.slot];
            shared.empty[at.slot].wait(at.parity ^ 1);
            full.arrive_expecting(bytes);

            // Load the block's own weights.
            UNROLL
            for (u32 part = 0; part < PARTS && (CLUSTER == 1 || b.rows > 0); part++) {
                const auto load = [&](u32 offset, Corner corner) {
                    u8* const tile = reinterpret_cast<u8*>(target.weights + part);
                    (part == 0 ? *b.map : params.up_weights)
                        .load<1>(tile + offset, corner, full, !SWAPPED && params.evicts_weights);
                };
                WeightTile::boxes(b.matrix, run.first_row_of(params, part), stage * BLOCK_K, load);
            }

            // Multicast its share of the activations to the whole cluster.
            const auto load = [&](u32 offset, Corner corner) {
                a.map->load<CLUSTER>(target.activations.bytes + offset, corner, full, SWAPPED && params.evicts_weights);
            };
            if constexpr (!ROUTED) ActivationTile::boxes(a.matrix, run.first_m, stage * BLOCK_K, load, tile_m(params));
        };
    });
}

// One warp's job. The gatherers take turns, so that several wait for memory at once.
DEVICE void gather(const MatmulParams& params, u32 gatherer) {
    constexpr bool TABLES_WAIT = !ROUTED || IS_SCALED<StagedA> || SumsA::IS_PRESENT;
    Shared& shared = Shared::get();
    RoutedRows& rows = shared.routed_rows[gatherer];
    u32 turn = GATHERERS - 1;
    const auto gather_stage = [&](const Run& run, u32 stage, Cursor at) {
        // One slice leaves the slots in order, so no wait can be a whole round early. With more, slots are shared out.
        turn = SLICES > 1 ? at.slot % GATHERERS : turn == GATHERERS - 1 ? 0 : turn + 1;
        if (turn != gatherer) return;

        // Load the codes into registers, while the consumers may still be in the slot.
        Tables::Loaded loaded[PARTS];
        UNROLL
        for (u32 part = 0; part < PARTS; part++) {
            loaded[part] = Tables::load(params, run, stage, part);
        }
        shared.empty[at.slot].wait(at.parity ^ 1);

        if constexpr (ROUTED) {
            if constexpr (!TABLES_WAIT) wait_for_previous_kernel();
            rows.start_copies(params, run, stage, shared.stages[at.slot].activations);
        }

        // Decode the codes into the slot's tables.
        UNROLL
        for (u32 part = 0; HAS_TABLES && part < PARTS; part++) {
            shared.tables[at.slot][part].fill(loaded[part]);
        }

        // `wgmma` has TMA's view of shared memory.
        if constexpr (ROUTED) wait_for_copies<0>();
        if constexpr (ROUTED && !BY_WARPS) publish_to_tma();
        shared.full[at.slot].arrive();
    };
    for_each_run(params, [&](const Run& run) {
        if constexpr (TABLES_WAIT) wait_for_previous_kernel();
        if constexpr (ROUTED) rows.find(params, run);
        return [&](u32 stage, Cursor at) { gather_stage(run, stage, at); };
    });
}
