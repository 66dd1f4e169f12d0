// From a lane's codes to the instruction's type, exactly, but for a power of two that the finished sums take back.
//
// Bits in the low byte of a 16-bit float, with zeros above, are a tiny multiple of the integer that they spell. One
// multiply-add brings that to a usual size, so a code needs no shift to a fixed place, and shifts are what is scarce.

#pragma once

#include "constants.cuh"
#include "matmul/cuda/widener.cuh"

template <Element FROM> struct Decoder {
    static constexpr u32 BITS = bits_of(FROM);
    static constexpr bool SHARES_BYTES = is_integer(FROM) && 4 % BITS == 0;
    static constexpr int BIAS = exponent_bias_of(OPERAND);
    static constexpr float SHORTFALL =
        SHARES_BYTES || HAS_WHOLE_HALVES<FROM> ? 1 << -(least_bit_of(OPERAND) + BIAS) : 1;

    Widener<FROM, OPERAND> widen;

    template <class Lane> DEVICE u32 operator()(const Lane& lane, u32 reg) const {
        if constexpr (FROM == OPERAND) {
            return lane.codes(reg);
        } else if constexpr (SHARES_BYTES) {
            constexpr u32 SIGN = properties_of(FROM).is_signed ? 0x10001 << (BITS - 1) : 0;
            constexpr int LEAST = least_of(FROM);
            const u32 bit = reg * BITS % 8;
            const u32 codes = lane.codes(reg - bit / BITS);
            return from_tiny<LEAST>(mask_and_flip(codes, mask_of(FROM) * 0x10001 << bit, SIGN << bit), bit);
        } else if constexpr (HAS_WHOLE_HALVES<FROM>) {
            const auto [positives, negatives] = widen.magnitudes(lane.codes(reg));
            return from_tiny<-128>(permute_bytes(0x80808080 + positives - negatives, 0, reg % 2 ? 0x4342 : 0x4140), 0);
        } else if constexpr (is_fp4(FROM) && !IS_F16<OPERAND>) {
            // One product makes two copies of the code: one has its sign in place, and the other its magnitude.
            const u32 bit = reg % 2 * 4;
            const u32 copies = (lane.codes(reg - reg % 2) & 0xF000F << bit) * (0x1040 >> bit);
            constexpr u32 REBIAS = nearest_code(Element::Bf16, 0x1p126f) * 0x10001;
            return pair_multiply<OPERAND>(copies & 0x81C081C0, REBIAS);
        } else {
            return widen(lane, reg);
        }
    }

  private:
    // LEAST, plus the integers that start at `bit` of each half.
    template <int LEAST> static DEVICE u32 from_tiny(u32 integers, u32 bit) {
        constexpr u32 ADDEND = nearest_code(OPERAND, LEAST / SHORTFALL) * 0x10001;
        return pair_fma<OPERAND>(integers, (2 * BIAS - bit) * 0x10001 << properties_of(OPERAND).mantissa_bits, ADDEND);
    }
};
