// Keeps the scales from taking a sum out of f32's range on its way to a result that lies within it.
//
// Against underflow, scales are lifted by a power of two, which the epilogue takes back. An overflow needs no check in
// a main loop: it leaves the sum infinite or NaN, and the epilogue recomputes such a sum from the operands.

#pragma once

#include "constants.cuh"
#include "lib/operand.cuh"

template <class Of> constexpr bool IS_SCALED = Of::scale != Element::None;
constexpr bool SCALES_SUMS = SCALES == Scales::Accumulator || SCALES == Scales::Epilogue;

// Whether an instruction takes an infinite code as NaN.
template <class Of>
constexpr bool LOSES_INFINITY = FP8_IS_FNUZ && is_fp8(OPERAND) && codec_of(Of::element) == Codec::TopOfHalf;

// So does a tile of one row, in which each weight of a fragment also meets zeros.
constexpr bool MEETS_ZEROS = BLOCK_M == 1 && bits_of(OPERAND) == 16 && B::fragment_bits != 0;

// Whether a sum can fail to be finite where the true one is.
constexpr bool RECOMPUTES =
    IS_SCALED<A> || IS_SCALED<B> || A_TERMS > 1 || LOSES_INFINITY<A> || LOSES_INFINITY<B> || MEETS_ZEROS;

// Whether a code times its scale can have bits below the least that the instruction's type holds.
template <class Of> CONSTEXPR bool underflows_in_fold() {
    if (SCALES != Scales::Operand || !IS_SCALED<Of>) return false;
    // Some chips flush a term that is subnormal.
    const int least_held = B_TERMS > 1 ? -126 : least_bit_of(OPERAND);
    return least_bit_of(Of::element) + least_bit_of(Of::scale) < least_held;
}

// Whether two scales meet in a sum, and these are the ones that are applied first.
template <class Of> CONSTEXPR bool underflows_in_sums() {
    if (!SCALES_SUMS || !IS_SCALED<A> || !IS_SCALED<B>) return false;
    const bool a_is_first = A::block_cols != WHOLE_AXIS && B::block_cols == WHOLE_AXIS;
    const bool is_first = IS_SAME<Of, B> ? !a_is_first : a_is_first;
    return is_first && (has_f32_range(A::scale) || has_f32_range(B::scale));
}

// The rest of a small f32 lies below what bf16 holds.
template <class Of> constexpr bool UNDERFLOWS_IN_SPLIT = A_TERMS > 1 && IS_SAME<Of, A>;

// The factor on an operand's scales, or on values that are split. 2^24 makes every f32 a normal one.
template <class Of>
constexpr float LIFT = underflows_in_fold<Of>() || underflows_in_sums<Of>() || UNDERFLOWS_IN_SPLIT<Of> ? 0x1p24f : 1;

// A block's scale or offset, lifted, or else its zero point.
template <class Of, Element TYPE> DEVICE float decode_lifted(u32 code) {
    return decode<TYPE>(code) * (is_integer(TYPE) ? 1 : LIFT<Of>);
}

template <class Of> DEVICE BlockScale<Of> lifted_block_at(const Tensor& tensor, u32 row, u32 col) {
    const auto [scale, shift] = BlockScale<Of>::at(tensor, row, col);
    return {scale * LIFT<Of>, Of::shift == Shift::Offset ? shift * LIFT<Of> : shift};
}

DEVICE float product_unless_underflow(float a, float b) {
    const float product = a * b;
    const bool underflows = fabsf(product) < 0x1p-126f && a != 0 && b != 0;
    return underflows ? not_a_number() : product;
}

// What takes a finished sum to `alpha` times the product. Where no f32 does, it is not finite.
DEVICE float last_factor(const Tensor& a, const Tensor& b, float alpha) {
    float factor = alpha;
    if constexpr (LIFT<A> * LIFT<B> != 1) factor = product_unless_underflow(factor, 1 / (LIFT<A> * LIFT<B>));
    if constexpr (HAS_TENSOR_SCALE<A> || HAS_TENSOR_SCALE<B>) {
        const float tensor_scales = product_unless_underflow(tensor_scale_of<A>(a), tensor_scale_of<B>(b));
        // A larger one would bring what the sum lost to underflow back into the normal range.
        if (fabsf(tensor_scales) > 0x1p23f) return not_a_number();
        factor = product_unless_underflow(factor, tensor_scales);
    }
    return factor;
}

// True only if all are finite, and always if all are below 2^60. It takes one instruction for two sums.
template <u32 COUNT> DEVICE bool are_surely_finite(const float (&sums)[COUNT]) {
    static_assert(COUNT % 2 == 0);
    constexpr u32 CHAINS = COUNT >= 32 ? 4 : 1;
    float chains[CHAINS] = {};
    UNROLL
    for (u32 i = 0; i < COUNT / 2; i++) {
        chains[i % CHAINS] = fmaf(sums[2 * i], sums[2 * i + 1], chains[i % CHAINS]);
    }
    UNROLL
    for (u32 i = 1; i < CHAINS; i++) {
        chains[0] += chains[i];
    }
    return is_finite(chains[0]);
}

// A value, short of the tensor scale.
template <class Of> DEVICE double dequantized(const Tensor& tensor, u32 row, u32 col) {
    const auto [scale, shift] = BlockScale<Of>::at(tensor, row, col);
    const float decoded = decode<Of::element>(code_at<Of>(tensor, row, col));
    if constexpr (Of::shift == Shift::Offset) return double(decoded) * scale + shift;
    return double(decoded - shift) * scale;
}

// One element of `alpha` times the product, by one thread, in a type that no product overflows.
DEVICE float recompute(const Tensor& a, const Tensor& b, u32 m, u32 n, float alpha) {
    double sum = 0;
    // A NaN is final, which keeps operands that are full of them quick.
    NO_UNROLL
    for (u32 k = 0; k < a.cols && sum == sum; k++) {
        sum += dequantized<A>(a, m, k) * dequantized<B>(b, n, k);
    }
    return sum * tensor_scale_of<A>(a) * tensor_scale_of<B>(b) * alpha;
}
