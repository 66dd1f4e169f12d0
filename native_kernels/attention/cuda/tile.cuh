// Tiles of 16 x 16 on `mma.sync`. Queries and weights are its 16-row operand, so a tile of sums is laid out as one.

#pragma once

#include "constants.cuh"
#include "lib/codecs.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/widen.cuh"

using Fragment = Words4;

// Turing has no instruction for bf16, so each lane fetches what its sums need.
DEVICE void multiply_by_shuffles(float* sums, const u32 (&rows)[4], u32 low, u32 high) {
    const u32 quad = lane_id() / 4, quad_lane = lane_id() % 4;
    NO_UNROLL
    for (u32 holder = 0; holder < 4; holder++) {
        UNROLL
        for (u32 half = 0; half < 2; half++) {
            const u32 of_rows[2] = {shuffle(rows[2 * half], 4 * quad + holder),
                                    shuffle(rows[2 * half + 1], 4 * quad + holder)};
            const u32 of_cols[2] = {shuffle(half ? high : low, 8 * quad_lane + holder),
                                    shuffle(half ? high : low, 8 * quad_lane + 4 + holder)};
            UNROLL
            for (u32 i = 0; i < 4; i++) {
                const u32 a = of_rows[i / 2], b = of_cols[i % 2];
                sums[i] = fmaf(low_bf16(a), low_bf16(b), fmaf(high_bf16(a), high_bf16(b), sums[i]));
            }
        }
    }
}

struct Tile {
    // A lane has COUNT sums, in ROWS rows. The lanes of one row are ROW_MATES, MATE_STEP apart.
    static constexpr u32 COUNT = 8, ROWS = 2, ROW_MATES = 4, MATE_STEP = 1;
    float sums[COUNT] = {};

    static DEVICE u32 row(u32 own_row) { return lane_id() / 4 + 8 * own_row; }
    static CONSTEXPR u32 own_row(u32 sum) { return sum / 2 % 2; }
    static DEVICE u32 col(u32 sum) { return sum / 4 * 8 + lane_id() % 4 * 2 + sum % 2; }

    // Each of these reads a tile of 16-bit values whose rows are STRIDE bytes apart.
    template <u32 STRIDE> static DEVICE Fragment queries(const u8* corner) {
        return load_matrices<false>(corner + lane_id() % 16 * STRIDE + lane_id() / 16 * 16);
    }

    template <u32 STRIDE> static DEVICE Fragment keys(const u8* corner) {
        return load_matrices<false>(corner + (lane_id() / 16 * 8 + lane_id() % 8) * STRIDE + lane_id() / 8 % 2 * 16);
    }

    template <u32 STRIDE> static DEVICE Fragment values(const u8* corner) {
        return load_matrices<true>(corner + lane_id() % 16 * STRIDE + lane_id() / 16 * 16);
    }

    // These sums, rounded, to multiply values by.
    DEVICE Fragment weights() const {
        Fragment rounded;
        UNROLL
        for (u32 i = 0; i < 4; i++)
            rounded.word[i] = pack_pair<OPERAND>(sums[2 * i], sums[2 * i + 1]);
        return rounded;
    }

    // Adds queries times keys, or weights times values.
    template <Element TYPE = OPERAND> DEVICE void multiply_add(const Fragment& rows, const Fragment& cols) {
        UNROLL
        for (u32 half = 0; half < 2; half++) {
            const u32 low = cols.word[2 * half], high = cols.word[2 * half + 1];
            if constexpr (IS_TURING && !IS_F16<TYPE>) {
                multiply_by_shuffles(sums + 4 * half, rows.word, low, high);
            } else {
                mma_16_bit<TYPE>(sums + 4 * half, rows.word, low, high);
            }
        }
    }
};
