// A warp's slice of K, for a weight in fragments.

#pragma once

#include "constants.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/lanes.cuh"
#include "matmul/vector/chunk.cuh"
#include "matmul/vector/decoder.cuh"

struct WarpSums {
    // A column's two instructions are summed apart, if a block of weights can end between them.
    static constexpr u32 PIECES = B::block_cols % COLUMN_K == 0 ? 1 : 2;
    static constexpr float SHORTFALL = Decoder<B::element>::SHORTFALL;
    using Order = Weights::Order;
    using ColumnSums = float[PIECES][4];

    Decoder<B::element> decode;
    // The lane's columns' share of weight rows `quad` and `quad + 8`.
    float totals[2] = {};

    DEVICE void add(const Weights& weights, const Activations& activations) {
        // Multiply. Each K is one quad's turn. A product with 0 or 1 leaves the pipe that would select to the decoding.
        ColumnSums sums = {};
        UNROLL
        for (u32 k = 0; k < CHUNK_K; k += INSTRUCTION_K) {
            u32 values[4];
            UNROLL
            for (u32 r = 0; r < 4; r++) {
                values[r] = decode(weights.units[k / Order::UNIT_K], k % Order::UNIT_K / INSTRUCTION_K * 4 + r);
            }
            multiply(sums, values, activations, k % COLUMN_K / INSTRUCTION_K, 1 << quad() >> k / COLUMN_K & 1);
        }

        // A zero point or an offset meets the sum of the activations, which is their product with weights of 1.
        ColumnSums of_ones = {};
        constexpr u32 ONES = nearest_code(OPERAND, 1 / SHORTFALL) * 0x10001;
        UNROLL
        for (u32 half = 0; half < 2; half++) {
            if constexpr (B::shift != Shift::None) multiply(of_ones, {ONES, ONES, ONES, ONES}, activations, half, 1);
        }

        // Scale the columns' sums into the totals.
        UNROLL
        for (u32 index = 0; index < 4 * PIECES; index++) {
            const u32 piece = index / 4, i = index % 4;
            const auto [scale, shift] = weights.scales[i / 2].at(i % 2 * COLUMN_K + piece * INSTRUCTION_K);
            const float sum =
                B::shift == Shift::Zero ? fmaf(-shift, of_ones[piece][i], sums[piece][i]) : sums[piece][i];
            totals[i / 2] = fmaf(sum, scale, totals[i / 2]);
            if constexpr (B::shift == Shift::Offset) totals[i / 2] = fmaf(of_ones[piece][i], shift, totals[i / 2]);
        }
    }

    // The sum for weight row `quad + 8 * half`. The whole warp calls this.
    DEVICE float finish(u32 half) const {
        return pool_lanes<4>(totals[half], [](float a, float b) { return a + b; }) * SHORTFALL;
    }

  private:
    // One of the two instructions of every column, with the lane's activations times `turn`.
    static DEVICE void multiply(ColumnSums& sums, const u32 (&weights)[4], const Activations& activations, u32 half,
                                u32 turn) {
        UNROLL
        for (const auto& term : activations.terms) {
            mma_16_bit<OPERAND>(sums[half % PIECES], weights, turn * term[2 * half], turn * term[2 * half + 1]);
        }
    }
};

// Calls `hand_over(row, sum)` for each of the block's rows, from some lane.
template <class HandOver>
DEVICE void multiply_slice(const Tensor& a, u32 row, const Tensor& b, bool, u32 first_n, u32 slice,
                           HandOver hand_over) {
    // Load the first weights while the kernel before this one runs.
    const u32 chunks = ceil_div(a.cols, CHUNK_K);
    Weights weights = Weights::load(b, first_n, least(slice, chunks - 1) * CHUNK_K);
    WarpSums sums;
    wait_for_previous_kernel();

    // Multiply. While a warp waits for a chunk, the multiprocessor's other warps have theirs.
    NO_UNROLL
    for (u32 chunk = slice; chunk < chunks;) {
        sums.add(weights, load_activations(a, row, chunk * CHUNK_K));
        chunk += BLOCK_K / CHUNK_K;
        if (chunk >= chunks) break;
        weights = Weights::load(b, first_n, chunk * CHUNK_K);
    }

    UNROLL
    for (u32 half = 0; half < 2; half++) {
        const float sum = sums.finish(half);
        if (quad_lane() == 0) hand_over(quad() + 8 * half, sum);
    }
}
