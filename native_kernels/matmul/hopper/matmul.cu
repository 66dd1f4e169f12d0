// The persistent wgmma matmul. A producer warpgroup fills a ring of stages, and consumer warpgroups multiply them.
//
// If SWAPPED, the host has exchanged A and B: the kernel's "weights" are the caller's activations.

#include "constants.cuh"
#include "matmul/hopper/column_count.cuh"
#include "matmul/hopper/group_sums.cuh"
#include "matmul/hopper/join.cuh"
#include "matmul/hopper/producer.cuh"
#include "matmul/hopper/ring.cuh"
#include "matmul/hopper/row_store.cuh"
#include "matmul/hopper/split_activations.cuh"
#include "matmul/hopper/store.cuh"
#include "matmul/hopper/warp_sums.cuh"
#include "matmul/hopper/widen_operands.cuh"
#include "params.cuh"

template <u32 WIDTH>
using GroupAccumulator = Select<SCALES == Scales::Accumulator, ScalingAccumulator, PlainAccumulator<WIDTH>>;
template <u32 WIDTH> using Accumulator = Select<BY_WARPS, WarpAccumulator, GroupAccumulator<WIDTH>>;

constexpr u32 THREADS = (1 + CONSUMERS * SLICES) * GROUP_THREADS;

// Where a slice is in the ring.
struct RingPlace {
    Cursor at;
    // The stages of other slices that the next run starts with.
    u32 skipped;
};

// The slot of a slice's last stage in a run, if it had any. That has the run's last scales.
struct HeldSlot {
    u32 slot = 0;
    bool is_held = false;
};

// Sums a slice's share of a run. An instruction's width is a constant, so each M of a tile has its own loop.
template <u32 WIDTH = BLOCK_M>
DEVICE HeldSlot multiply_run(const MatmulParams& params, const Run& run, u32 consumer, RingPlace& ring,
                             Totals& totals) {
    if constexpr (WIDTH > LEAST_TILE_M) {
        if (params.tile_m < WIDTH) return multiply_run<WIDTH - TILE_M_STEP>(params, run, consumer, ring, totals);
    }
    Shared& shared = Shared::get();
    Accumulator<WIDTH> accumulator{consumer, totals};
    HeldSlot last;
    u32 stage = run.first_stage + (SLICES > 1 ? ring.skipped : 0);
    const auto multiply_stage = [&](LapPlace lap) ALWAYS_INLINE {
        // Wait until the producer has filled the slot. The compiler can't see that lanes share a routed schedule.
        const u32 slot = ROUTED ? uniform(ring.at.slot) : ring.at.slot;
        shared.full[slot].wait(ring.at.parity);

        // Multiply. An accumulator that lags is done with the slot before this one only now.
        const auto release_earlier_slot = [&] { shared.release(last.slot, last.is_held); };
        accumulator.multiply(shared.stages[slot], shared.tables_of(slot), lap, release_earlier_slot);

        // Hand the slot back, unless it holds the run's last scales.
        if (!Accumulator<WIDTH>::LAGS) shared.release(slot, !run.is_last_of_slice(stage));
        last = {slot, true};
        stage += SLICES;
        ring.at.advance(SLICES);
    };
    NO_UNROLL
    while (LAP_STAGES > 1 && stage + LAP_STAGES * SLICES <= run.end_stage) {
        UNROLL
        for (u32 i = 0; i < LAP_STAGES; i++) {
            multiply_stage({i, LAP_STAGES});
        }
    }
    NO_UNROLL
    while (stage < run.end_stage) {
        multiply_stage({0, 1});
    }
    ring.skipped = stage - run.end_stage;

    // Drain the instructions.
    accumulator.finish();
    return last;
}

// One consumer warpgroup's job: its share of each run of stages.
DEVICE void consume(const MatmulParams& params, u32 consumer, u32 slice) {
    Shared& shared = Shared::get();
    RingPlace ring{{slice}, slice};
    Run run;
    ColumnCount columns{params, consumer};
    for (Schedule schedule{params}; schedule.next(run);) {
        // A small routed tile has registers to ask early for where its rows go.
        constexpr bool LOCATES_EARLY = ROUTED && BLOCK_M <= 32;
        OutputRows rows;
        if constexpr (LOCATES_EARLY) rows.locate(params, run);

        // Multiply, and apply the scales that are the same all along K.
        Totals totals = {};
        const HeldSlot last = multiply_run(params, run, consumer, ring, totals);
        if (last.is_held) apply_last_scales(shared.tables_of(last.slot), consumer, totals);
        shared.release(last.slot, last.is_held);

        // Add up the block's slices of K. The first slice goes on with the sums.
        if (!add_slices(consumer, slice, totals)) continue;

        // Add up a tile that several clusters share. The last to end goes on with the sums.
        if constexpr (!LOCATES_EARLY) rows.locate(params, run);
        wait_for_previous_kernel();
        if (!run.is_whole(params) && !join_parts(params, run, consumer, totals)) continue;

        // Store, while the producer fills the ring for the next run.
        columns.add(run);
        if constexpr (STORES_BY_ROWS) {
            RowOutput{params, run, consumer}.store(totals);
        } else {
            Output{params, run, consumer, rows}.store(totals);
        }
        // Unless the compiler sees the lanes meet again, it keeps the main loop's addresses out of uniform registers.
        __syncwarp();
    }
    columns.publish();
    wait_for_stores<0>();
}

#if IN_CLUSTERS
#define CLUSTER_DIMS __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTER_DIMS
#endif

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    CLUSTER_DIMS matmul(const __grid_constant__ MatmulParams params) {
    // Set up the barriers before any block of the cluster arrives at them.
    if (threadIdx.x == 0) {
        params.weights.warm();
        if constexpr (TRIMS_WEIGHTS) params.last_weights.warm();
        if constexpr (PARTS == 2) params.up_weights.warm();
        if constexpr (!ROUTED) {
            params.activations.warm();
            params.last_activations.warm();
        }
        Shared::get().init_barriers();
    }
    if (ROUTED && threadIdx.x == WARP_SIZE) announce_routes(params);
    sync_cluster<CLUSTER>();

    // The schedule follows from the routes. If they and the weights are older than the last kernel, loads start early.
    if (ROUTED && !WIDENS_B && params.follows_matmul) {
        __threadfence();
    } else if (ROUTED) {
        wait_for_previous_kernel();
    }
    if constexpr (ROUTED) keep_list(params);

    // The first warpgroup produces, and gives its registers to the others.
    const u32 warp = warp_id();
    if (warp < GROUP_WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == 0) {
            if (is_elected()) load_tiles(params);
        } else if (GATHERS) {
            gather(params, warp - 1);
        }
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        const u32 group = warp / GROUP_WARPS - 1;
        if constexpr (ROUTED) {
            wait_for_previous_kernel();
            store_untaken(params, threadIdx.x - GROUP_THREADS, THREADS - GROUP_THREADS);
            __syncwarp();
        }
        consume(params, group % CONSUMERS, SLICES > 1 ? group / CONSUMERS : 0);
    }

    // A block must outlive the others' arrivals at its barriers.
    if constexpr (CLUSTER > 1) sync_cluster<CLUSTER>();
}
