// The ring of stages in shared memory. A slot's `full` barrier wakes the consumers, and its `empty` one the producer.

#pragma once

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "matmul/epilogue.cuh"
#include "matmul/hopper/layout.cuh"
#include "matmul/hopper/routed_rows.cuh"
#include "matmul/hopper/scales.cuh"
#include "matmul/hopper/schedule.cuh"
#include "matmul/hopper/tiles.cuh"

// Every lane reads the tables, and compute-sanitizer's racecheck trusts only a lane's own arrival.
constexpr u32 RELEASING_LANES = HAS_TABLES ? WARP_SIZE : 1;

// A slot is full after the thread that starts TMA, and a gatherer's lanes.
constexpr bool GATHERS = HAS_TABLES || ROUTED;
constexpr u32 FULL_ARRIVALS = GATHERS ? 1 + WARP_SIZE : 1;
// It is empty after each of its consumers' warps, here and in the cluster's other block.
constexpr u32 EMPTY_ARRIVALS = CONSUMERS * GROUP_WARPS * (RELEASING_LANES + CLUSTER - 1);

struct alignas(1024) Stage {
    ActivationTile activations;
    WeightTile weights[PARTS];
};

using PartTables = Tables[PARTS];

// The sums that a slice hands to the first, as [sum][thread].
constexpr u32 SLICE_THREADS = CONSUMERS * GROUP_THREADS;
using SliceSums = Sum[SLICES > 1 ? LANE_TOTALS : 1][SLICES > 1 ? SLICE_THREADS : 1];

struct Shared {
    alignas(1024) Stage stages[STAGES];
    u8 staging[CONSUMERS][greatest(STAGING_BYTES, 16u)];
    PartTables tables[HAS_TABLES ? STAGES : 1];
    SliceSums slice_sums[greatest(SLICES - 1, 1u)];
    RoutedRows routed_rows[GATHERERS];
    Barrier full[STAGES];
    Barrier empty[STAGES];

    static DEVICE Shared& get() {
        extern __shared__ __align__(1024) u8 ring_memory[];
        return *reinterpret_cast<Shared*>(ring_memory);
    }

    DEVICE const PartTables& tables_of(u32 slot) const { return tables[HAS_TABLES ? slot : 0]; }

    DEVICE void init_barriers() {
        UNROLL
        for (u32 slot = 0; slot < STAGES; slot++) {
            full[slot].init(FULL_ARRIVALS);
            empty[slot].init(EMPTY_ARRIVALS);
        }
        publish_to_tma();
    }

    // Tells every block that fills this slot that the calling warp is done with it.
    DEVICE void release(u32 slot, bool if_so) {
        // `ldmatrix` and TMA are not otherwise ordered.
        if constexpr (BY_WARPS) publish_to_tma();
        __syncwarp();
        empty[slot].arrive(if_so && lane_id() < RELEASING_LANES);
        if constexpr (CLUSTER == 2) empty[slot].arrive_in(1 - block_in_cluster(), if_so && lane_id() == 0);
    }
};

// A wait sees only a phase's parity, so each slot has one slice, which sees all its phases.
static_assert(STAGES % SLICES == 0);
static_assert(sizeof(Shared) + 4 * KEPT_LIST_WORDS <= SHARED_BYTES);

// A place in the ring, and the parity of the round.
struct Cursor {
    u32 slot = 0;
    u32 parity = 0;

    DEVICE void advance(u32 slots = 1) {
        slot += slots;
        if (slot >= STAGES) {
            slot -= STAGES;
            parity ^= 1;
        }
    }
};
