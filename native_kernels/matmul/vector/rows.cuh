// A warp's slice of K, for 16-bit weights in the order that they are stored.
//
// A lane loads four words of one row, and gives them to the instruction as they are. That takes words 0 and 2 as its
// row `quad`, and 1 and 3 as row `quad + 8`. So each quad of a row has two columns of activations, one for each pair of
// words, and one of its lanes ends with both sums that count.

#pragma once

#include "constants.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/lanes.cuh"
#include "matmul/vector/activations.cuh"

// The quads that share a row, so that a load takes whole cache lines.
constexpr u32 ROW_QUADS = 2;
constexpr u32 LANE_K = 8;
constexpr u32 QUAD_K = 4 * LANE_K;
// What one load takes, and how many of those make a chunk.
constexpr u32 LOAD_ROWS = 8 / ROW_QUADS;
constexpr u32 LOAD_K = ROW_QUADS * QUAD_K;
constexpr u32 LOADS_DOWN = BLOCK_N / LOAD_ROWS;
constexpr u32 LOADS_ACROSS = CHUNK_K / LOAD_K;

DEVICE u32 lane_k(u32 across) { return across * LOAD_K + lane_id() % (LOAD_K / LANE_K) * LANE_K; }
DEVICE u32 lane_row(u32 down) { return down * LOAD_ROWS + quad() / ROW_QUADS; }

struct Weights {
    Words4 loads[LOADS_DOWN][LOADS_ACROSS];

    // Calls `visit(down, across, address, is_inside)` for each of the lane's loads.
    template <class Visit> static DEVICE void for_each(const Tensor& b, u32 first_n, u32 chunk_k, Visit visit) {
        const u32 k = chunk_k + lane_k(0);
        UNROLL
        for (u32 down = 0; down < LOADS_DOWN; down++) {
            const u8* const row = b.codes.row(least(first_n + lane_row(down), b.rows - 1));
            UNROLL
            for (u32 across = 0; across < LOADS_ACROSS; across++) {
                visit(down, across, row + 2 * u64(k) + 2 * across * LOAD_K, k + across * LOAD_K < b.cols);
            }
        }
    }

    static DEVICE Weights load(const Tensor& b, u32 first_n, u32 chunk_k) {
        Weights weights;
        for_each(b, first_n, chunk_k, [&](u32 down, u32 across, const u8* address, bool is_inside) {
            weights.loads[down][across] = load_once(address, is_inside);
        });
        return weights;
    }

    // A row's last load may take what lies past its end, which could be NaN.
    DEVICE void clear_from(u32 end_k) {
        UNROLL
        for (u32 i = 0; i < 4 * LOADS_ACROSS; i++) {
            const u32 k = lane_k(i / 4) + i % 4 * 2;
            const u32 kept = k + 1 < end_k ? ~0u : k < end_k ? 0xFFFF : 0;
            UNROLL
            for (auto& row : loads) {
                row[i / 4].word[i % 4] &= kept;
            }
        }
    }
};

struct WarpSums {
    float sums[LOADS_DOWN][4] = {};

    DEVICE void add(const Weights& weights, const Tensor& a, u32 row, u32 chunk_k) {
        const u32 first = quad() / 2 % ROW_QUADS * QUAD_K + quad_lane() * LANE_K + quad() % 2 * 2;
        const auto offset_of = [](u32 i) { return i / 2 * LOAD_K + i % 2 * 4; };
        const auto activations = ActivationPairs<2 * LOADS_ACROSS>::load(a, row, chunk_k, first, offset_of);
        UNROLL
        for (u32 i = 0; i < LOADS_DOWN * LOADS_ACROSS; i++) {
            const u32 down = i % LOADS_DOWN, across = i / LOADS_DOWN;
            UNROLL
            for (const auto& term : activations.terms) {
                mma_16_bit<OPERAND>(sums[down], weights.loads[down][across].word, term[2 * across],
                                    term[2 * across + 1]);
            }
        }
    }

    // The sum for `lane_row(down)`, in the first lane of those that share that row. The whole warp calls this.
    DEVICE float finish(u32 down) const {
        float sum = sums[down][0] + sums[down][3];
        UNROLL
        for (u32 quads = 1; quads < ROW_QUADS; quads *= 2) {
            sum += shuffle_xor(sum, 5 * quads);
        }
        return sum;
    }
};

// Calls `hand_over(row, sum)` for each of the block's rows, from some lane.
template <class HandOver>
DEVICE void multiply_slice(const Tensor& a, u32 row, const Tensor& b, bool is_settled, u32 first_n, u32 slice,
                           HandOver hand_over) {
    // Load the first weights while the kernel before this one runs. If it may be writing them, they go only to L2.
    u32 chunk_k = slice * CHUNK_K;
    if (!is_settled) {
        Weights::for_each(b, first_n, chunk_k, [](u32, u32, const u8* address, bool is_inside) {
            if (is_inside) prefetch(address);
        });
        wait_for_previous_kernel();
    }
    Weights weights = Weights::load(b, first_n, chunk_k);
    WarpSums sums;
    wait_for_previous_kernel();

    NO_UNROLL
    while (chunk_k < a.cols) {
        if (a.cols - chunk_k < CHUNK_K && a.cols % LANE_K != 0) weights.clear_from(a.cols - chunk_k);
        sums.add(weights, a, row, chunk_k);
        if (a.cols - chunk_k <= BLOCK_K) break;
        chunk_k += BLOCK_K;
        weights = Weights::load(b, first_n, chunk_k);
    }

    UNROLL
    for (u32 down = 0; down < LOADS_DOWN; down++) {
        const float sum = sums.finish(down);
        if (lane_id() % (4 * ROW_QUADS) == 0) hand_over(lane_row(down), sum);
    }
}
