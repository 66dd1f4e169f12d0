// A lane's activations in one chunk of K, as registers of a 16-bit instruction.

#pragma once

#include "constants.cuh"
#include "lib/operand.cuh"
#include "matmul/range.cuh"
#include "matmul/terms.cuh"

constexpr u32 CHUNK_K = 256;

template <u32 COUNT> struct ActivationPairs {
    static constexpr u32 BITS = bits_of(A::element);

    struct alignas(BITS / 4) Pair {
        u32 word[BITS / 16];
    };

    u32 terms[A_TERMS][COUNT];

    // Pair `i` lies at `lane_k + offset_of(i)` in the chunk. Past the end of K there are zeros.
    template <class OffsetOf>
    static DEVICE ActivationPairs load(const Tensor& a, u32 row, u32 chunk_k, u32 lane_k, OffsetOf offset_of) {
        const u32 first = chunk_k + lane_k;
        Pair pairs[COUNT] = {};
        if (A::alignment == 16 && !A::transposed && chunk_k + CHUNK_K <= a.cols) {
            UNROLL
            for (u32 i = 0; i < COUNT; i++) {
                pairs[i] = (reinterpret_cast<const Pair*>(a.codes.row(row)) + first / 2)[offset_of(i) / 2];
            }
        } else {
            UNROLL
            for (u32 i = 0; i < 2 * COUNT; i++) {
                const u32 k = first + offset_of(i / 2) + i % 2;
                const u32 code = code_at<A>(a, row, least(k, a.cols - 1));
                pairs[i / 2].word[i % 2 * BITS / 32] |= (k < a.cols ? code : 0) << i % 2 * BITS % 32;
            }
        }

        ActivationPairs loaded;
        UNROLL
        for (u32 i = 0; i < COUNT; i++) {
            const auto lifted = [&](u32 half) { return as_float(pairs[i].word[half * BITS / 32]) * LIFT<A>; };
            const Terms split = A_TERMS > 1 ? split_pair(lifted(0), lifted(1)) : Terms{pairs[i].word[0]};
            loaded.terms[A_TERMS - 1][i] = split.rest;
            loaded.terms[0][i] = split.rounded;
        }
        return loaded;
    }
};
