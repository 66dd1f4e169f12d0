// A block's queries, from global to shared memory in the instruction's type.

#pragma once

#include "attention/layout.cuh"
#include "lib/lanes.cuh"

constexpr float LOG2_E = 1.44269504f;

struct Queries {
    using Rows = Sweep<BLOCK_ROWS>;
    struct alignas(ALIGNED ? 16 : bits_of(QUERY) / 8) Run {
        Unsigned<bits_of(QUERY)> codes[RUN];
    };

    Run runs[Rows::COUNT];

    DEVICE Queries(const AttentionParams& params, const Block& block) {
        UNROLL
        for (u32 turn = 0; turn < Rows::COUNT; turn++) {
            const u32 row = Rows::row(turn);
            const Run* const of_token = reinterpret_cast<const Run*>(params.queries.row(block.token(row)));
            runs[turn] = {};
            if (row < block.rows && Rows::has_values())
                runs[turn] = of_token[block.head(row) * (HEAD_DIM / RUN) + Rows::run()];
        }
    }

    DEVICE void store(float scale) const {
        UNROLL
        for (u32 turn = 0; turn < Rows::COUNT; turn++) {
            const auto& codes = runs[turn].codes;
            const u32 exponent = exponent_of(runs[turn]);
            const float shrink = as_float((254 - exponent) << 23);
            Words4 pairs;
            UNROLL
            for (u32 i = 0; i < 4; i++) {
                const u32 low = codes[2 * i], high = codes[2 * i + 1];
                pairs.word[i] = QUERY == OPERAND
                                    ? low | high << 16
                                    : pack_pair<OPERAND>(decode<QUERY>(low) * shrink, decode<QUERY>(high) * shrink);
            }
            if (Rows::has_place()) shared_inputs().queries.run(Rows::row(turn), Rows::run()) = pairs;
            if (Rows::run() == 0) shared_inputs().factors[Rows::row(turn)] = scale * as_float(exponent << 23) * LOG2_E;
        }
    }

  private:
    // The exponent field of the power of two that brings a row's peak near the top of f16's range.
    static DEVICE u32 exponent_of(const Run& run) {
        if constexpr (!has_f32_range(QUERY) || has_f32_range(OPERAND)) return 127;
        float peak = 0;
        UNROLL
        for (const u32 code : run.codes)
            peak = fmaxf(peak, fabsf(decode<QUERY>(code)));
        peak = pool_lanes<Rows::LANES>(peak, [](float a, float b) { return fmaxf(a, b); });
        return greatest(as_bits(peak) >> 23, 15u) - 14;
    }
};
