// The warpgroup that fills the ring: one thread starts the TMA copies, and the other three warps gather what TMA
// can't bring: scales, and routed rows of activations.

#pragma once

#include "constants.cuh"
#include "matmul/hopper/ring.cuh"
#include "matmul/hopper/schedule.cuh"
#include "params.cuh"

// Calls `visit(run, stage, cursor)` for each of this block's stages.
template <class Visit> DEVICE void for_each_stage(const MatmulParams& params, Visit visit) {
    Cursor cursor;
    Run run;
    for (Schedule schedule{params}; schedule.next(run);) {
        run.locate(params);
        NO_UNROLL
        for (u32 stage = run.first_stage; stage < run.end_stage; stage++, cursor.advance()) {
            visit(run, stage, cursor);
        }
    }
}

DEVICE u32 matrix_of(const Tensor& tensor, const Run& run) { return tensor.codes.batch_stride == 0 ? 0 : run.matrix; }

// The rows of weights that a block loads. A cluster's second block can lie wholly past the end.
DEVICE u32 rows_of_weights(const MatmulParams& params, const Run& run) {
    if (!TRIMS_WEIGHTS || run.first_n + BLOCK_N <= params.b.rows) return BLOCK_N;
    return run.first_n < params.b.rows ? params.b.rows - run.first_n : 0;
}

// The block's own `rows` of weights.
DEVICE void load_weights(const MatmulParams& params, const Run& run, u32 stage, u32 rows, Stage& target,
                         Barrier& full) {
    const TensorMap& first_part = rows < BLOCK_N ? params.last_weights : params.weights;
    UNROLL
    for (u32 part = 0; part < PARTS; part++) {
        const TensorMap& weights = part == 0 ? first_part : params.up_weights;
        u8* const tile = reinterpret_cast<u8*>(target.weights + part);
        WeightTile::boxes(matrix_of(params.b, run), run.first_row_of(params, part), stage * BLOCK_K,
                          [&](u32 offset, Corner corner) { weights.load<1>(tile + offset, corner, full); });
    }
}

// One thread's job.
DEVICE void load_tiles(const MatmulParams& params) {
    Shared& shared = Shared::get();
    for_each_stage(params, [&](const Run& run, u32 stage, Cursor at) {
        if (stage == run.first_stage) {
            // A routed matmul has waited for all but its activations.
            if constexpr (!ROUTED) wait_for_previous_kernel();
            let_next_kernel_launch();
        }

        // Wait until the consumers have left the slot.
        Stage& target = shared.stages[at.slot];
        Barrier& full = shared.full[at.slot];
        shared.empty[at.slot].wait(at.parity ^ 1);

        // TMA is slow to fill rows that lie outside a tensor. Those of a last tile keep what they held, unused.
        const bool is_last = run.first_m + tile_m(params) > params.a.rows;
        const TensorMap& activations = is_last ? params.last_activations : params.activations;
        const u32 rows = ROUTED ? 0 : is_last ? params.last_rows : tile_m(params);
        const u32 weight_rows = rows_of_weights(params, run);

        // Tell the barrier how many bytes will come.
        full.arrive_expecting(weight_rows * (sizeof(target.weights) / BLOCK_N) +
                              rows * (sizeof(ActivationTile) / BLOCK_M));

        if (weight_rows > 0) load_weights(params, run, stage, weight_rows, target, full);
        if constexpr (ROUTED) return;

        // Multicast the block's share of the activations to the whole cluster.
        const auto load = [&](u32 offset, Corner corner) {
            activations.load<CLUSTER>(target.activations.bytes + offset, corner, full);
        };
        ActivationTile::boxes(matrix_of(params.a, run), run.first_m, stage * BLOCK_K, load, tile_m(params));
    });
}

// One warp's job. The gatherers take turns, so that several wait for memory at once.
DEVICE void gather(const MatmulParams& params, u32 gatherer) {
    constexpr bool TABLES_WAIT = !ROUTED || IS_SCALED<StagedA> || SumsA::IS_PRESENT;
    Shared& shared = Shared::get();
    RoutedRows& rows = shared.routed_rows[gatherer];
    u32 turn = GATHERERS - 1;
    for_each_stage(params, [&](const Run& run, u32 stage, Cursor at) {
        if (stage == run.first_stage) {
            if constexpr (TABLES_WAIT) wait_for_previous_kernel();
            if constexpr (ROUTED) rows.find(params, run);
        }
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
    });
}
