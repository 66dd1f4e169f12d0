// A warpgroup's tile of sums, and the scales that it reads for them.

#pragma once

#include "constants.cuh"
#include "matmul/hopper/layout.cuh"
#include "matmul/hopper/ring.cuh"

using Totals = Sum[BANDS][LANE_SUMS];

DEVICE Sum& sum_at(Totals& totals, u32 index) { return totals[index / LANE_SUMS][index % LANE_SUMS]; }

// Which stage of a lap this is. A lap is one trip through the main loop, so these are constants.
struct LapPlace {
    u32 stage, stages;
};

// The scales of a lane's sums in one band: those that change along K, or else the others.
template <bool CHANGING, u32 WIDTH = BLOCK_M> struct SumScales {
    // The rows of activations that one of B's tables serves, and those that are sure to share one.
    static constexpr u32 TABLE_M = BLOCK_M / TABLES_OF_B;
    static constexpr u32 SPAN_M = gcd(TABLE_M, WIDTH);

    TwoPairs of_b[WIDTH / SPAN_M];
    TwoPairs of_a[WIDTH / 8];

    DEVICE SumScales() {
        UNROLL
        for (TwoPairs& scales : of_b) {
            scales = ones();
        }
        UNROLL
        for (TwoPairs& scales : of_a) {
            scales = ones();
        }
    }

    DEVICE SumScales(const Tables& tables, u32 first_m, u32 row, u32 k) {
        const bool takes_a = ScalesA::CHANGES_ALONG_K == CHANGING && !MERGES_INTO_B;
        const bool takes_b = ScalesB::CHANGES_ALONG_K == CHANGING && !MERGES_INTO_A && !FOLDS;
        UNROLL
        for (u32 m = 0; m < WIDTH; m += SPAN_M) {
            const ScalesB& table = tables.scales_b[(first_m + m) / TABLE_M];
            of_b[m / SPAN_M] = takes_b ? table.two<WARP_ROWS>(row, quad(), 8, k) : ones();
        }
        UNROLL
        for (u32 octet = 0; octet < WIDTH / 8; octet++) {
            of_a[octet] = takes_a ? tables.scales_a.two<8>(first_m + 8 * octet, 2 * quad_lane(), 1, k) : ones();
        }
    }

    static DEVICE TwoPairs ones() { return {as_bits(1.0f), as_bits(1.0f)}; }

    DEVICE float operator[](u32 i) const { return times_a(of_b[2 * i / SPAN_M], i); }

    // A's scale for a sum, times the one of `of_rows` for its row of weights.
    DEVICE float times_a(TwoPairs of_rows, u32 i) const {
        const float scale_a = as_float(i % 2 ? of_a[i / 4].high : of_a[i / 4].low);
        return scale_a * as_float(i / 2 % 2 ? of_rows.high : of_rows.low);
    }
};

// Applies the scales that are the same all along K. `tables` are those of the warpgroup's last stage.
DEVICE void apply_last_scales(const PartTables& tables, u32 consumer, Totals& totals) {
    if constexpr (!HAS_TABLES) return;
    UNROLL
    for (u32 band = 0; band < BANDS; band++) {
        const SumScales<false> scales(tables[part_of(band)], 0, warp_row(consumer, band), 0);
        UNROLL
        for (u32 i = 0; i < LANE_SUMS; i++) {
            totals[band][i] *= scales[i];
        }
    }
}

// Leaves the sums of all a warpgroup's slices with the first, which gets true.
DEVICE bool add_slices(u32 consumer, u32 slice, Totals& totals) {
    if constexpr (SLICES > 1) {
        const auto handed = [&](u32 from, u32 index) -> Sum& {
            return Shared::get().slice_sums[from - 1][index][consumer * GROUP_THREADS + thread_in_group()];
        };

        // The later slices hand over their sums.
        if (slice > 0) {
            UNROLL
            for (u32 i = 0; i < LANE_TOTALS; i++) {
                handed(slice, i) = sum_at(totals, i);
            }
        }
        sync_group<SLICES>(CONSUMERS + consumer);

        // The first adds them, before the next run's can take their place.
        if (slice == 0) {
            UNROLL
            for (u32 from = 1; from < SLICES; from++) {
                UNROLL
                for (u32 i = 0; i < LANE_TOTALS; i++) {
                    sum_at(totals, i) += handed(from, i);
                }
            }
        }
        sync_group<SLICES>(CONSUMERS + consumer);
    }
    return slice == 0;
}
