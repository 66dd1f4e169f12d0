// From finished sums to the output: out = activation(alpha * sum + bias + addend), rounded once. An i32 saturates.

#pragma once

#include "constants.cuh"
#include "lib/operand.cuh"
#include "matmul/range.cuh"
#include "matmul/tile_place.cuh"
#include "params.cuh"

using Sum = Select<is_integer(OUTPUT), int, float>;

DEVICE int saturated(long long x) { return least(greatest(x, -0x80000000ll), 0x7FFFFFFFll); }

// x times the logistic function of u. A QUICK one is exact enough for a result of 16 bits.
template <bool QUICK> DEVICE float swish(float x, float u) {
    // Where the logistic function is 0, x may be -Inf. NaN lives on in u.
    if constexpr (QUICK) return fmaxf(x, -0x1p127f) * quick_reciprocal(1 + quick_exp2(-1.44269504f * u));
    return u < -88 ? -0.0f : x / (1 + expf(-u));
}

template <Activation FUNCTION, bool QUICK = false> DEVICE float activate(float x) {
    if constexpr (FUNCTION == Activation::None) {
        return x;
    } else if constexpr (FUNCTION == Activation::Relu) {
        return x <= 0 ? 0 : x;
    } else if constexpr (FUNCTION == Activation::SquaredRelu) {
        return x <= 0 ? 0 : x * x;
    } else {
        const float u = FUNCTION == Activation::Silu        ? x
                        : FUNCTION == Activation::QuickGelu ? 1.702f * x
                                                            : 1.5957691f * (x + 0.044715f * x * x * x);
        return swish<QUICK>(x, u);
    }
}

// Stores `code_of(i)` in column `first + i` of a row, for those of COUNT that lie within it.
template <Element TYPE, u32 COUNT, class CodeOf>
DEVICE void store_vector(u8* row, u32 first, u32 cols, CodeOf code_of) {
    constexpr u32 BITS = bits_of(TYPE);
    struct alignas(least(COUNT * BITS / 8, 16u)) Codes {
        u32 word[COUNT * BITS / 32];
    };
    u8* const target = row + u64(first) * (BITS / 8);
    if (first + COUNT <= cols && reinterpret_cast<u64>(target) % alignof(Codes) == 0) {
        Codes codes = {};
        UNROLL
        for (u32 i = 0; i < COUNT; i++) {
            codes.word[i * BITS / 32] |= code_of(i) << i * BITS % 32;
        }
        *reinterpret_cast<Codes*>(target) = codes;
    } else {
        UNROLL
        for (u32 i = 0; i < COUNT; i++) {
            if (first + i < cols) store_code<TYPE>(row, first + i, code_of(i));
        }
    }
}

// A row of A and a row of B.
struct SumPlace {
    u32 m, n;
};

struct Epilogue {
    static constexpr u32 BITS = bits_of(OUTPUT);
    static constexpr u32 VECTOR = 128 / BITS;

    const MatmulParams& params;
    const Tensor& b;
    u32 matrix, end_m;
    Plane out, bias, addend;
    float alpha, factor;
    u32 rows, cols;

    DEVICE Epilogue(const MatmulParams& params, u32 matrix, u32 end_m) : Epilogue(params, params.b, matrix, end_m) {}

    // A kernel that `swaps` was given the caller's B as its A, and the caller's A as its B.
    DEVICE Epilogue(const MatmulParams& params, const Tensor& b, u32 matrix, u32 end_m, bool swaps = false)
        : params(params), b(b), matrix(matrix), end_m(end_m), out(params.out.matrix(matrix)),
          bias(params.bias.matrix(matrix)), addend(params.addend.matrix(matrix)),
          alpha(is_unsorted_stray(params, end_m - 1) ? not_a_number() : params.alpha),
          factor(last_factor(params.a.matrix(matrix), b.matrix(matrix), alpha)), rows(swaps ? b.rows : end_m),
          cols(swaps ? end_m : b.rows) {}

    // Every sum passes through this before it is stored. Sum `i` lies at `place_of(i)`.
    template <class Value, u32 COUNT, class PlaceOf> DEVICE void settle(Value (&sums)[COUNT], PlaceOf place_of) const {
        if constexpr (RECOMPUTES) {
            // Scale the sums. Nearly always, that is all.
            UNROLL
            for (u32 i = 0; i < COUNT; i++) {
                sums[i] *= factor;
            }
            if (__builtin_expect(are_surely_finite(sums), 1)) return;

            // Recompute those that are not finite. A call would need a stack, even where it is never made.
            update_in_loop(sums, [&](u32 i, float sum) ALWAYS_INLINE {
                const auto [m, n] = place_of(i);
                if (is_finite(sum) || m >= end_m || n >= b.rows) return sum;
                const Tensor a = activations_of(params, matrix, end_m);
                return recompute(a, b.matrix(matrix), stored_row<ROUTED>(a, m), n, alpha);
            });
        }
    }

    DEVICE void store(u32 m, u32 n, Sum sum) const {
        if (m < rows && n < cols) store_code<OUTPUT>(out.row(output_row(params, m)), n, code(m, n, sum));
    }

    // Neighbouring sums of row `m`, which go to the output's `row`.
    template <u32 COUNT> DEVICE void settle_and_store(u32 m, u32 row, u32 n, Sum (&sums)[COUNT]) const {
        if (ROUTED && m >= end_m) return;
        settle(sums, [&](u32 i) { return SumPlace{m, n + i}; });
        store_vector<OUTPUT, COUNT>(out.row(row), n, cols, [&](u32 i) { return code(m, n + i, sums[i]); });
    }

    // The value before it is rounded, for a caller that stores it. Outside the output it means nothing.
    DEVICE Sum finish_anywhere(u32 m, u32 n, Sum sum) const {
        return finish(least(m, rows - 1), least(n, cols - 1), sum);
    }

    static DEVICE u32 encoded(Sum value) {
        if constexpr (is_integer(OUTPUT)) {
            return value;
        } else {
            return encode<OUTPUT>(value);
        }
    }

  private:
    template <Element TYPE> static DEVICE Sum term(const u8* row, u32 n) {
        if constexpr (is_integer(TYPE)) {
            return int(load_code<TYPE>(row, n));
        } else {
            return decode<TYPE>(load_code<TYPE>(row, n));
        }
    }

    DEVICE u32 code(u32 m, u32 n, Sum sum) const { return encoded(finish(m, n, sum)); }

    DEVICE Sum finish(u32 m, u32 n, Sum sum) const {
        Select<is_integer(OUTPUT), long long, float> total = sum;
        if constexpr (!is_integer(OUTPUT) && !RECOMPUTES) total *= factor;
        if constexpr (BIAS != Element::None) total += term<BIAS>(bias.base, n);
        if constexpr (ADDEND != Element::None) total += term<ADDEND>(addend.row(m), n);
        if constexpr (is_integer(OUTPUT)) {
            return BIAS == Element::None && ADDEND == Element::None ? sum : saturated(total);
        } else {
            return activate<ACTIVATION>(total);
        }
    }
};
