// The epilogue of a gated matmul: out = activation(gate) * up, rounded once or quantized.
//
// A row's sums come in pairs, the gate's and then the up projection's, wherever their weights lie.

#pragma once

#include "constants.cuh"
#include "lib/lanes.cuh"
#include "lib/rule.cuh"
#include "matmul/epilogue.cuh"
#include "params.cuh"

constexpr bool QUANTIZES = IS_SCALED<Result>;

// The output's.
DEVICE u32 result_cols(const MatmulParams& params) {
    return PARTS == 2 ? params.up.rows - params.first_up_row : params.b.rows / (PAIRING == Pairing::None ? 1 : 2);
}

template <class Of> struct GatedEpilogue {
    static constexpr u32 VECTOR = 16;

    const MatmulParams& params;
    Epilogue of_gate, of_up;
    u32 cols = result_cols(params);

    DEVICE GatedEpilogue(const MatmulParams& params, u32 matrix, u32 end_m)
        : params(params), of_gate(params, matrix, end_m),
          of_up(params, PARTS == 2 ? params.up : params.b, matrix, end_m) {
        // The bias has the columns of both, even if their weights are two tensors.
        if constexpr (PARTS == 2) of_up.bias.base += u64(cols - params.first_up_row) * bits_of(BIAS) / 8;
    }

    // If it quantizes, a whole warp calls this together, and neighbouring lanes have a group's vectors.
    template <u32 COUNT> DEVICE void settle_and_store(u32 m, u32 row, u32 n, Sum (&sums)[COUNT]) const {
        constexpr u32 RESULTS = COUNT / 2;
        const bool has_row = m < of_gate.end_m;
        if (!has_row && !QUANTIZES) return;
        const u32 col = n / 2;
        const auto gate_row = [&](u32 i) { return PARTS == 2 ? col + i : 2 * (col + i); };
        const auto up_row = [&](u32 i) { return gate_row(i) + (PARTS == 2 ? params.first_up_row : 1); };

        float gates[RESULTS];
        float ups[RESULTS];
        UNROLL
        for (u32 i = 0; i < RESULTS; i++) {
            gates[i] = sums[2 * i];
            ups[i] = sums[2 * i + 1];
        }
        of_gate.settle(gates, [&](u32 i) { return SumPlace{m, gate_row(i)}; });
        of_up.settle(ups, [&](u32 i) { return SumPlace{m, up_row(i)}; });

        float results[RESULTS];
        UNROLL
        for (u32 i = 0; i < RESULTS; i++) {
            results[i] = finish(m, gate_row(i), gates[i], up_row(i), ups[i]);
            if (QUANTIZES && col + i >= cols) results[i] = 0;
        }

        u8* const codes = of_gate.out.row(row);
        if constexpr (QUANTIZES) {
            const auto higher = [](u32 a, u32 b) { return greatest(a, b); };
            const u32 peak = pool_lanes<Of::block_cols / RESULTS>(peak_of<Of::element>(results), higher);
            if (!has_row || col >= cols) return;
            const u32 scale = Rule<Of>::choose_block(0, as_float(peak), 1).scale;
            const BlockScale<Of> block = {decode<Of::scale>(scale)};
            u8* const scales = params.out_scale.matrix(of_gate.matrix).row(row);
            if (col % Of::block_cols == 0) store_code<Of::scale>(scales, col / Of::block_cols, scale);
            store_vector<Of::element, RESULTS>(codes, col, cols,
                                               [&](u32 i) { return Rule<Of>::code(results[i], block, 1); });
        } else {
            store_vector<Of::element, RESULTS>(codes, col, cols,
                                               [&](u32 i) { return encode<Of::element>(results[i]); });
        }
    }

    // From two settled sums, each with its row of weights.
    DEVICE float finish(u32 m, u32 gate_row, float gate_sum, u32 up_row, float up_sum) const {
        float gate = of_gate.finish_anywhere(m, gate_row, gate_sum);
        float up = of_up.finish_anywhere(m, up_row, up_sum);
        constexpr bool QUICK = bits_of(Of::element) == 16;
        if constexpr (!CLAMPS) return activate<GATE, QUICK>(gate) * up;
        const float limit = params.swiglu_limit;
        if (gate > limit) gate = limit;
        if (fabsf(up) > limit) up = copysignf(limit, up);
        return swish<QUICK>(gate, params.swiglu_alpha * gate) * (up + 1);
    }
};

// For kernels that hand over VECTOR neighbouring sums of a row at a time.
using RowEpilogue = Select<PAIRING == Pairing::None, Epilogue, GatedEpilogue<Result>>;
