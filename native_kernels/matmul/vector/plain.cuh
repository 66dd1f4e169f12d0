// A warp's slice of K, for stored floats that `mma.sync` can't take. With nothing to decode, `fmaf` keeps up with
// memory.

#pragma once

#include "constants.cuh"
#include "lib/operand.cuh"

constexpr u32 CHUNK_K = 256;
// A lane's values of each row in a chunk.
constexpr u32 LANE_K = CHUNK_K / WARP_SIZE;

template <Element TYPE> struct alignas(16) LaneValues {
    static constexpr u32 BITS = bits_of(TYPE);

    u32 words[LANE_K * BITS / 32];

    static DEVICE const LaneValues* at(const u8* row, u32 k) {
        return reinterpret_cast<const LaneValues*>(row) + k / LANE_K;
    }

    DEVICE float operator[](u32 i) const { return decode<TYPE>(Unsigned<BITS>(words[i * BITS / 32] >> i * BITS % 32)); }
};

// A is read a value at a time unless its rows lie as a weight's do.
DEVICE void load_activations(const Tensor& a, u32 row, u32 k, float (&values)[LANE_K]) {
    constexpr bool IS_WIDE = A::alignment == 16 && !A::transposed;
    const auto wide = load_or_zero(LaneValues<A::element>::at(a.codes.row(row), k), IS_WIDE);
    UNROLL
    for (u32 i = 0; i < LANE_K; i++)
        values[i] = IS_WIDE ? wide[i] : decode<A::element>(code_at<A>(a, row, k + i));
}

// Adds up the warp's sums. At each step a lane keeps half of its rows, so it ends with row `lane_id() / 2`.
DEVICE float pool_rows(float (&sums)[BLOCK_N]) {
    UNROLL
    for (u32 kept = BLOCK_N / 2; kept > 0; kept /= 2) {
        const bool keeps_upper = lane_id() & 2 * kept;
        UNROLL
        for (u32 i = 0; i < kept; i++) {
            const float lower = sums[i], upper = sums[i + kept];
            sums[i] = (keeps_upper ? upper : lower) + shuffle_xor(keeps_upper ? lower : upper, 2 * kept);
        }
    }
    return sums[0] + shuffle_xor(sums[0], 1);
}

// Calls `hand_over(row, sum)` for each of the block's rows, from some lane.
template <class HandOver>
DEVICE void multiply_slice(const Tensor& a, u32 row, const Tensor& b, bool, u32 first_n, u32 slice,
                           HandOver hand_over) {
    using Weights = LaneValues<B::element>;
    const u32 first_k = slice * CHUNK_K + lane_id() * LANE_K;
    const u32 rows = b.rows - least(first_n, b.rows);

    // The kernel before this one may be writing these weights, so until it ends they go only as far as L2.
    UNROLL
    for (u32 n = 0; n < BLOCK_N; n++) {
        if (n < rows && first_k < b.cols) prefetch(b.codes.row(first_n + n) + first_k / LANE_K * sizeof(Weights));
    }
    wait_for_previous_kernel();

    float sums[BLOCK_N] = {};
    u32 k = first_k;
    NO_UNROLL
    for (; k + LANE_K <= b.cols; k += BLOCK_K) {
        float activations[LANE_K];
        load_activations(a, row, k, activations);
        // So many rows' loads are in flight at once.
        constexpr u32 BATCH = 128 / Weights::BITS;
        UNROLL
        for (u32 first = 0; first < BLOCK_N; first += BATCH) {
            if (first >= rows) break;
            Weights weights[BATCH];
            UNROLL
            for (u32 n = 0; n < BATCH; n++)
                weights[n] = *Weights::at(b.codes.row(first_n + least(first + n, rows - 1)), k);
            UNROLL
            for (u32 i = 0; i < BATCH * LANE_K; i++) {
                float& sum = sums[first + i / LANE_K];
                sum = fmaf(weights[i / LANE_K][i % LANE_K], activations[i % LANE_K], sum);
            }
        }
    }

    // One lane has the end of a ragged row.
    NO_UNROLL
    for (; k < b.cols; k++) {
        const float activation = decode<A::element>(code_at<A>(a, row, k));
        UNROLL
        for (u32 n = 0; n < BLOCK_N; n++) {
            if (n < rows) sums[n] = fmaf(decode<B::element>(code_at<B>(b, first_n + n, k)), activation, sums[n]);
        }
    }
    const float sum = pool_rows(sums);
    if (lane_id() % 2 == 0) hand_over(lane_id() / 2, sum);
}
