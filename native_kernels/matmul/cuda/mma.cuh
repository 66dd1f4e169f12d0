// `mma.sync`, and which lane holds what.
//
// The weights are the instruction's 16-row operand and the activations its 8-row one, so that a small M wastes
// little. A lane's four sums are those of weight rows `quad` and `quad + 8`, by activation rows `2 * quad_lane + {0, 1}`.

#pragma once

#include "constants.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/widen.cuh"
#include "matmul/cuda/scaled_mma.cuh"
#include "matmul/fragment.cuh"

// A run is one register. Each side has them in the order that the instruction wants.
template <bool IS_WEIGHT> struct Lanes {
    static constexpr u32 ROWS = 2, RUNS = 4, RUN_K = SLOTS;

    static DEVICE u32 row() { return quad(); }
    static DEVICE u32 k() { return quad_lane() * SLOTS; }
    static CONSTEXPR u32 row_of(u32 run) { return IS_WEIGHT ? run % 2 : run / 2; }
    static CONSTEXPR u32 k_half(u32 run) { return IS_WEIGHT ? run / 2 : run % 2; }
    static CONSTEXPR u32 row_step(u32 i) { return 8 * i; }
    static CONSTEXPR u32 k_step(u32 run) { return k_half(run) * FRAGMENT_K / 2; }
};

struct SumLanes {
    static constexpr u32 HEIGHT = 8, MS = 2, NS = 2;

    static DEVICE u32 m(u32 i) { return 2 * quad_lane() + i; }
    static DEVICE u32 n(u32 j) { return quad() + 8 * j; }
};

struct WideSums : SumLanes {
    using Value = Select<is_integer(OPERAND), int, float>;
    Value value[4] = {};

    DEVICE Value operator[](u32 i) const { return value[i]; }

    DEVICE void multiply_add(const Fragment<4>& weights, const Fragment<4>& activations, u32 half) {
        if constexpr (SCALES == Scales::Instruction) mma_scaled<B, A>(value, weights, activations, half);
        else mma<OPERAND>(value, weights.word, activations.word[2 * half], activations.word[2 * half + 1]);
    }

  private:
    template <Element TYPE, class Sum> static DEVICE void mma(Sum (&sums)[4], const u32 (&w)[4], u32 low, u32 high) {
        constexpr bool E5M2_WEIGHTS = codec_of(B::element) == Codec::TopOfHalf;
        constexpr bool E5M2_ACTIVATIONS = codec_of(A::element) == Codec::TopOfHalf;
        if constexpr (bits_of(TYPE) == 16) mma_16_bit<TYPE>(sums, w, low, high);
        else if constexpr (is_integer(TYPE)) mma_int8(sums, w, low, high);
        else if constexpr (WIDENS_FP8) {
            // Each half of K is one f16 instruction. Both operands' four codes split the same way, so the sum is the same.
            UNROLL for (u32 half = 0; half < 2; half++) {
                const auto [top_low, top_high] = fp8_to_f16<B::element>(w[2 * half]);
                const auto [bottom_low, bottom_high] = fp8_to_f16<B::element>(w[2 * half + 1]);
                const auto [first, second] = fp8_to_f16<A::element>(half ? high : low);
                mma_16_bit<Element::F16>(sums, {top_low, bottom_low, top_high, bottom_high}, first, second);
            }
        } else if constexpr (E5M2_WEIGHTS && E5M2_ACTIVATIONS) MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
        else if constexpr (E5M2_WEIGHTS) MMA("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
        else if constexpr (E5M2_ACTIVATIONS) MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
        else MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    }
};

struct F16Sums : SumLanes {
    u32 pair[2] = {};

    DEVICE float operator[](u32 i) const { return f16_to_float(pair[i / 2] >> i % 2 * 16); }

    DEVICE void multiply_add(const Fragment<4>& weights, const Fragment<4>& activations, u32 half) {
        mma_in_f16(pair, weights.word, activations.word[2 * half], activations.word[2 * half + 1]);
    }
};

using Sums = Select<F16_SUMS, F16Sums, WideSums>;
