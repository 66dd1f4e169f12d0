// Tiles of 16 x 16 on MFMA and WMMA. Queries and weights are the second operand, so that a lane has one row of them.

#pragma once

#include "constants.cuh"
#include "lib/hip/wave_matrices.cuh"
#include "lib/widen.cuh"

#if defined(__GFX11__)
constexpr bool LANES_HOLD_ALL_OF_K = true;
#else
constexpr bool LANES_HOLD_ALL_OF_K = false;
#endif

#if defined(__gfx908__)
constexpr u32 INSTRUCTION_K = IS_F16<OPERAND> ? 16 : 8;
#else
constexpr u32 INSTRUCTION_K = 16;
#endif

// This chip's f16 instruction takes subnormals as 0.
#if defined(__gfx90a__)
constexpr bool MULTIPLIES_IN_F32 = IS_F16<OPERAND>;
#else
constexpr bool MULTIPLIES_IN_F32 = false;
#endif

constexpr u32 LANE_GROUPS = WARP_SIZE / 16;
constexpr u32 FRAGMENT_WORDS = LANES_HOLD_ALL_OF_K ? 8 : 8 / LANE_GROUPS;

struct alignas(least(4 * FRAGMENT_WORDS, 16u)) Fragment {
    u32 word[FRAGMENT_WORDS];
};

struct Tile {
    // A lane has COUNT sums, in ROWS rows. The lanes of one row are ROW_MATES, MATE_STEP apart.
    static constexpr u32 COUNT = 16 / LANE_GROUPS, ROWS = 1, ROW_MATES = LANE_GROUPS, MATE_STEP = 16;
    Packed<float, COUNT> sums = {};

    static DEVICE u32 row(u32) { return lane_id() % 16; }
    static CONSTEXPR u32 own_row(u32) { return 0; }
    static DEVICE u32 col(u32 sum) { return col_in(lane_id() / 16, sum); }

    // Each of these reads a tile of 16-bit values whose rows are STRIDE bytes apart.
    template <u32 STRIDE> static DEVICE Fragment queries(const u8* corner) {
        return reinterpret_cast<const Fragment*>(corner + row(0) * STRIDE)[LANES_HOLD_ALL_OF_K ? 0 : lane_id() / 16];
    }

    template <u32 STRIDE> static DEVICE Fragment keys(const u8* corner) { return queries<STRIDE>(corner); }

    // The keys come in the order in which `weights` has them.
    template <u32 STRIDE> static DEVICE Fragment values(const u8* corner) {
        const auto value = [&](u32 slot) -> u32 {
            const u32 key = LANES_HOLD_ALL_OF_K ? col_in(slot / COUNT, slot % COUNT) : col(slot);
            return reinterpret_cast<const u16*>(corner + key * STRIDE)[row(0)];
        };
        Fragment column;
        UNROLL
        for (u32 i = 0; i < FRAGMENT_WORDS; i++)
            column.word[i] = value(2 * i) | value(2 * i + 1) << 16;
        return column;
    }

    // These sums, rounded, to multiply values by.
    DEVICE Fragment weights() const {
        Fragment rounded;
        UNROLL
        for (u32 i = 0; i < COUNT / 2; i++) {
            const u32 own = pack_pair<OPERAND>(sums[2 * i], sums[2 * i + 1]);
            const u32 other = LANES_HOLD_ALL_OF_K ? shuffle_xor(own, 16) : own;
            rounded.word[i] = lane_id() < 16 ? own : other;
            rounded.word[(i + COUNT / 2) % FRAGMENT_WORDS] = lane_id() < 16 ? other : own;
        }
        return rounded;
    }

    // Adds queries times keys, or weights times values.
    template <bool IN_F32 = MULTIPLIES_IN_F32> DEVICE void multiply_add(const Fragment& rows, const Fragment& cols) {
        UNROLL
        for (u32 first = 0; first < 2 * FRAGMENT_WORDS; first += IN_F32 ? 1 : FRAGMENT_WORDS * INSTRUCTION_K / 8) {
            const u32 *of_rows = rows.word + first / 2, *of_cols = cols.word + first / 2;
            if constexpr (IN_F32) {
                const auto widened = [&](u32 pair) { return as_bits(f16_to_float(pair >> first % 2 * 16)); };
                const u32 row = widened(*of_rows), col = widened(*of_cols);
                sums = issue<16, 4, Element::F32, false, false>({&col}, {&row}, sums);
            } else {
                sums = issue<16, INSTRUCTION_K, OPERAND, false, false>({of_cols}, {of_rows}, sums);
            }
        }
        // The compiler would load every fragment before it multiplies any, and 32 lanes have no room for them.
        if constexpr (WARP_SIZE == 32) asm volatile("" : "+v"(sums) : : "memory");
    }

  private:
    static DEVICE u32 col_in(u32 group, u32 sum) { return LANES_HOLD_ALL_OF_K ? 2 * sum + group : COUNT * group + sum; }
};
