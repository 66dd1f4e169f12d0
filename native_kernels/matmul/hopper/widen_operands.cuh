// Operands that wgmma can't read as they are, to the instruction's type in the workspace. It runs before the matmul.
//
// Each keeps the order that it is stored in, so that loads and stores are wide: wgmma transposes 16-bit tiles itself.

#pragma once

#include "constants.cuh"
#include "lib/convert.cuh"
#include "lib/cuda/async.cuh"
#include "lib/operand.cuh"
#include "matmul/range.cuh"
#include "params.cuh"

// Eight neighbouring values of a stored row. Those past its end repeat the last.
template <class Of> DEVICE Words4 widen_octet(const Tensor& source, u32 line, u32 first, u32 length) {
    // Eight fields take BITS bytes.
    constexpr u32 BITS = field_bits_of(Of::element);
    constexpr bool SHARE_A_SCALE = (Of::transposed ? Of::block_rows : Of::block_cols) % 8 == 0;
    struct alignas(BITS) Codes {
        u32 word[BITS / 4];
    };
    const auto place = [&](u32 i) { return least(first + i, length - 1); };

    // Load the codes, at once if they are aligned.
    Codes codes = {};
    if (fills_fields(Of::element) && Of::alignment >= BITS && first + 8 <= length) {
        codes = reinterpret_cast<const Codes*>(source.codes.row(line))[first / 8];
    } else {
        UNROLL
        for (u32 i = 0; i < 8; i++) {
            codes.word[i * BITS / 32] |= load_code<Of::element>(source.codes.row(line), place(i)) << i * BITS % 32;
        }
    }

    // Dequantize them.
    float values[8];
    UNROLL
    for (u32 i = 0; i < 8; i++) {
        const u32 along = SHARE_A_SCALE ? first : place(i);
        const auto block = lifted_block_at<Of>(source, Of::transposed ? along : line, Of::transposed ? line : along);
        values[i] = block.apply(decode<Of::element>(unpack_code<Of::element>(codes.word, i)));
    }

    // Round them.
    Words4 pairs;
    UNROLL
    for (u32 i = 0; i < 4; i++) {
        pairs.word[i] = pack_pair<OPERAND>(values[2 * i], values[2 * i + 1]);
    }
    return pairs;
}

// They share the divisions that find their line, and their loads are in flight together.
constexpr u32 THREAD_OCTETS = 4;

template <class Of> DEVICE void widen_operand(const Tensor& source, const Plane& target) {
    const u32 lines = Of::transposed ? source.cols : source.rows;
    const u32 length = Of::transposed ? source.rows : source.cols;
    const u32 octets = ceil_div(length, 8), apart = ceil_div(octets, THREAD_OCTETS);
    for_each_item(source.batch, lines, apart, [&](u32 matrix, u32 line, u32 first) {
        Words4 pairs[THREAD_OCTETS];
        UNROLL
        for (u32 i = 0; i < THREAD_OCTETS; i++) {
            pairs[i] = widen_octet<Of>(source.matrix(matrix), line, 8 * least(first + i * apart, octets - 1), length);
        }
        UNROLL
        for (u32 i = 0; i < THREAD_OCTETS; i++) {
            const u32 octet = first + i * apart;
            if (octet < octets) reinterpret_cast<Words4*>(target.matrix(matrix).row(line))[octet] = pairs[i];
        }
    });
}

#if WIDENS_A || WIDENS_B
extern "C" __global__ void widen_operands(const WidenParams params) {
    let_next_kernel_launch();
    wait_for_previous_kernel();
    if constexpr (WIDENS_A) widen_operand<A>(params.a, params.wide_a);
    if constexpr (WIDENS_B) widen_operand<B>(params.b, params.wide_b);
}
#endif
