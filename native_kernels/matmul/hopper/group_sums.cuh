// Summing a stage by `wgmma`, which runs while the warpgroup gets on with something else.

#pragma once

#include "constants.cuh"
#include "matmul/hopper/split_activations.cuh"
#include "matmul/hopper/sums.cuh"
#include "matmul/hopper/weights.cuh"
#include "matmul/hopper/wgmma.cuh"

// Starts the instructions for one K of the stage's activations from `first_m`: one for each product of terms.
template <u32 SUMS>
DEVICE void start_products(RawSum (&sums)[SUMS], const Weights& weights, const Stage& stage, u32 first_m, u32 k,
                           bool keeps_sums) {
    UNROLL
    for (u32 product = 0; product < PRODUCTS; product++) {
        const auto [of_a, of_b] = terms_in(product);
        const u64 activations = stage.activations.describe(first_m, place_of_term(k, of_a));
        start_multiply<WEIGHTS_IN_REGISTERS>(sums, weights.term(of_b), activations, keeps_sums || product > 0);
    }
}

// With no scale that changes along K, the instruction keeps the sums for a whole run, of the first WIDTH rows of M.
template <u32 WIDTH> struct PlainAccumulator {
    // A stage's last step is still in flight when the next stage starts.
    static constexpr bool LAGS = true;
    static constexpr u32 STEP_INSTRUCTIONS = STEP_K / INSTRUCTION_K;

    u32 consumer;
    Totals& totals;
    RawSum sums[BANDS][WIDTH / 2] = {};

    template <class Done>
    DEVICE void multiply(const Stage& stage, const PartTables& tables, LapPlace, Done earlier_stage_done) {
        WeightReader<WeightTile> readers[BANDS];
        UNROLL
        for (u32 step_k = 0; step_k < BLOCK_K; step_k += STEP_K) {
            // Decode the step's weights, while the step before it runs.
            Weights weights[STEP_INSTRUCTIONS][BANDS];
            UNROLL
            for (u32 i = 0; i < STEP_INSTRUCTIONS; i++) {
                const u32 k = step_k + i * INSTRUCTION_K;
                UNROLL
                for (u32 band = 0; band < BANDS; band++) {
                    weights[i][band] = readers[band].read(stage.weights[part_of(band)], tables[part_of(band)],
                                                          band_row(consumer, band), k);
                }
            }

            // Start its instructions as one group.
            fence_multiplies();
            UNROLL
            for (u32 i = 0; i < STEP_INSTRUCTIONS; i++) {
                const u32 k = step_k + i * INSTRUCTION_K;
                UNROLL
                for (u32 band = 0; band < BANDS; band++) {
                    start_products(sums[band], weights[i][band], stage, 0, k, true);
                }
            }
            commit_multiplies();

            // Wait for the step before, whose registers the next one takes.
            wait_for_multiplies<1>();
            if (step_k == 0) earlier_stage_done();
        }
    }

    DEVICE void finish() {
        wait_for_multiplies<0>();
        UNROLL
        for (u32 band = 0; band < BANDS; band++) {
            pin(sums[band]);
            UNROLL
            for (u32 i = 0; i < WIDTH / 2; i++) {
                totals[band][i] = sums[band][i];
            }
        }
    }
};

// Otherwise a stage is summed in pieces: one group of K, by one band, by one instruction's width of M. Each piece is
// scaled and added to the totals while the next one runs.
struct ScalingAccumulator {
    static constexpr u32 ACROSS = BLOCK_M / PIECE_M;
    static constexpr u32 PIECES = BLOCK_K / GROUP_K * BANDS * ACROSS;
    static constexpr u32 GROUP_INSTRUCTIONS = GROUP_K / INSTRUCTION_K;

    // A stage's last piece runs while the warpgroup waits for the next stage. Weights in registers leave no room for
    // that. The compiler serializes two pieces that overlap across a loop's end, so they do only within a lap.
    static constexpr bool LAGS = !WEIGHTS_IN_REGISTERS && (PIECES_IN_FLIGHT == 1 || LAP_STAGES > 1);

    using PieceSums = RawSum[PIECE_M / 2];
    using PieceScales = SumScales<true, PIECE_M>;

    struct Piece {
        u32 first_m, band, first_k;
    };

    u32 consumer;
    Totals& totals;
    PieceSums sums[PIECES_IN_FLIGHT] = {};
    // Of the piece that the stage before left running. At first its sums are zeros.
    PieceScales lagging;

    template <class Done>
    DEVICE void multiply(const Stage& stage, const PartTables& tables, LapPlace lap, Done earlier_stage_done) {
        // A lap's last piece has the first sums.
        const auto sums_of = [&](u32 index) -> PieceSums& {
            return sums[((lap.stages - lap.stage) * PIECES - 1 - index) % PIECES_IN_FLIGHT];
        };
        if (LAGS && lap.stage == 0) add_piece<0>(PIECES - 1, sums[0], lagging, earlier_stage_done);
        WeightReader<WeightTile> readers[BANDS];
        Weights weights[GROUP_INSTRUCTIONS];
        UNROLL
        for (u32 index = 0; index < PIECES; index++) {
            // Decode the weights, which the pieces across M share.
            const auto [first_m, band, first_k] = piece_at(index);
            UNROLL
            for (u32 i = 0; i < GROUP_INSTRUCTIONS; i++) {
                const u32 k = first_k + i * INSTRUCTION_K;
                if (first_m == 0)
                    weights[i] = readers[band].read(stage.weights[part_of(band)], tables[part_of(band)],
                                                    band_row(consumer, band), k);
            }

            // Start the piece's instructions. The first overwrites the sums.
            fence_multiplies();
            UNROLL
            for (u32 i = 0; i < GROUP_INSTRUCTIONS; i++) {
                const u32 k = first_k + i * INSTRUCTION_K;
                start_products(sums_of(index), weights[i], stage, first_m, k, i > 0);
            }
            commit_multiplies();

            // Add the oldest piece in flight.
            const u32 oldest = index + 1 - PIECES_IN_FLIGHT;
            if (oldest < PIECES - LAGS) {
                add_piece<PIECES_IN_FLIGHT - 1>(oldest, sums_of(oldest), scales_of(tables, oldest), [] {});
            } else if (index == 0 && lap.stage > 0) {
                add_piece<1>(PIECES - 1, sums_of(oldest), lagging, earlier_stage_done);
            }
        }
        if constexpr (LAGS) {
            lagging = scales_of(tables, PIECES - 1);
        } else if constexpr (PIECES_IN_FLIGHT > 1) {
            add_piece<0>(PIECES - 1, sums[0], scales_of(tables, PIECES - 1), [] {});
        }
    }

    DEVICE void finish() {
        if constexpr (LAGS) add_piece<0>(PIECES - 1, sums[0], lagging, [] {});
    }

  private:
    static DEVICE Piece piece_at(u32 index) {
        return {index % ACROSS * PIECE_M, index / ACROSS % BANDS, index / ACROSS / BANDS * GROUP_K};
    }

    DEVICE PieceScales scales_of(const PartTables& tables, u32 index) const {
        const Piece piece = piece_at(index);
        return {tables[part_of(piece.band)], piece.first_m, warp_row(consumer, piece.band), piece.first_k};
    }

    // Its scales were read while it ran.
    template <u32 LATER_PIECES, class Done>
    DEVICE void add_piece(u32 index, PieceSums& piece_sums, const PieceScales& scales, Done done) {
        // Wait for its sums.
        const Piece piece = piece_at(index);
        wait_for_multiplies<LATER_PIECES>();
        pin(piece_sums);
        done();

        // Scale them into the totals.
        Sum* const piece_totals = totals[piece.band] + piece.first_m / 2;
        UNROLL
        for (u32 i = 0; i < PIECE_M / 2; i++) {
            piece_totals[i] = fmaf(piece_sums[i], scales[i], piece_totals[i]);
        }
    }
};
