// The same sums by `mma.sync`, each warp on its own. With few activations that is quicker: `wgmma` takes as long for
// 8 rows of them as for 64.

#pragma once

#include "constants.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "matmul/hopper/sums.cuh"
#include "matmul/hopper/weights.cuh"

struct WarpAccumulator {
    static constexpr bool LAGS = false;
    static constexpr u32 OCTETS = BLOCK_M / 8;
    // One load of activations serves two instructions: those of two K, or of two terms.
    static constexpr u32 LOADED_K = 32 / A_TERMS;
    // Groups of K are summed apart even with no scale to apply, so that their instructions wait for no other's.
    // A block that leaves K whole sums as `wgmma` does instead, and so gives the same bits.
    static constexpr bool SUMS_GROUPS_APART = SCALES == Scales::Accumulator || SLICES > 1;

    u32 consumer;
    Totals& totals;

    template <class Done> DEVICE void multiply(const Stage& stage, const PartTables& tables, LapPlace, Done) {
        Readers readers;
        UNROLL
        for (u32 group_k = 0; group_k < BLOCK_K; group_k += GROUP_K) {
            if constexpr (!SUMS_GROUPS_APART) {
                add_group(totals, stage, tables, readers, group_k);
                continue;
            }
            float sums[BANDS + MULTIPLIES_ONES][LANE_SUMS] = {};
            add_group(sums, stage, tables, readers, group_k);

            // Scale the group's sums into the totals.
            UNROLL
            for (u32 band = 0; band < BANDS; band++) {
                const SumScales<true> scales(tables[part_of(band)], 0, warp_row(consumer, band), group_k);
                UNROLL
                for (u32 i = 0; i < LANE_SUMS; i++) {
                    totals[band][i] = fmaf(sums[band][i], scales[i], totals[band][i]);
                }
                if constexpr (ADDS_OFFSETS)
                    add_offsets(tables, band, group_k, sums[BANDS - 1 + MULTIPLIES_ONES], scales);
            }
        }
    }

    DEVICE void finish() {}

  private:
    struct Readers {
        WeightReader<WeightTile> weights[BANDS];
        Words4 activations[OCTETS];
    };

    DEVICE void add_offsets(const PartTables& tables, u32 band, u32 group_k, const float* of_ones,
                            const SumScales<true>& scales) {
        const TwoPairs offsets = tables[part_of(band)].shifts_of_b(warp_row(consumer, band), quad(), group_k);
        UNROLL
        for (u32 i = 0; i < LANE_SUMS; i++) {
            const TwoPairs sums = tables[0].sums_a.two<8>(i / 4 * 8, 2 * quad_lane(), 1, group_k);
            const float sum = MULTIPLIES_ONES ? of_ones[i] : as_float(i % 2 ? sums.high : sums.low);
            totals[band][i] = fmaf(sum, scales.times_a(offsets, i), totals[band][i]);
        }
    }

    template <class Sums>
    DEVICE void add_group(Sums& sums, const Stage& stage, const PartTables& tables, Readers& readers,
                          u32 group_k) const {
        UNROLL
        for (u32 k = group_k; k < group_k + GROUP_K; k += 16) {
            // Read the activations.
            UNROLL
            for (u32 octet = 0; octet < OCTETS; octet++) {
                if (k % LOADED_K != 0) continue;
                readers.activations[octet] = load_matrices<false>(stage.activations.row_for_lane(8 * octet, k));
            }

            // Decode each band's weights, and multiply them by every octet.
            UNROLL
            for (u32 band = 0; band < sizeof(sums) / sizeof(sums[0]); band++) {
                const u32 ones = pack_pair<OPERAND>(1, 1);
                Weights weights = {{ones, ones, ones, ones}, 0, {}};
                if (band < BANDS) {
                    const u32 part = part_of(band);
                    weights =
                        readers.weights[band].read(stage.weights[part], tables[part], band_row(consumer, band), k);
                }
                UNROLL
                for (u32 i = 0; i < PRODUCTS * OCTETS; i++) {
                    const auto [of_a, of_b] = terms_in(i / OCTETS);
                    const u32 octet = i % OCTETS;
                    const u32* const fragment = readers.activations[octet].word + k % LOADED_K / 8 + 2 * of_a;
                    mma_16_bit<OPERAND>(sums[band] + 4 * octet, weights.term(of_b).registers, fragment[0], fragment[1]);
                }
            }
        }
    }
};
