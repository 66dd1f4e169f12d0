// The same sums by `mma.sync`, each warp on its own. With few activations that is quicker: `wgmma` takes as long for
// 8 rows of them as for 64.

// Four 8 x 8 matrices of 16-bit values. Each lane gives the address of one row.
DEVICE Words4 load_four_matrices(const u8* row) {
    Words4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
                 : "r"(shared_address(row)));
    return words;
}

DEVICE void multiply_octet(float* sums, const u32 (&weights)[4], const u32* activations) {
#define MMA_SYNC(TYPE)                                                                                                     \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                       \
        : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(activations[0]), "r"(activations[1]))
    if constexpr (OPERAND == Element::F16) MMA_SYNC("f16");
    else MMA_SYNC("bf16");
}

struct WarpAccumulator {
    static constexpr bool LAGS = false;
    static constexpr u32 OCTETS = BLOCK_M / 8;

    u32 consumer;
    Totals& totals;

    // Each group of K is summed apart even with no scale to apply, so that its instructions wait for no other's.
    template <class Done> DEVICE void multiply(const Stage& stage, const Tables& tables, Done) {
        WeightReader<WeightTile> readers[BANDS];
        Words4 activations[OCTETS];
        UNROLL for (u32 group_k = 0; group_k < BLOCK_K; group_k += GROUP_K) {
            float sums[BANDS][LANE_SUMS] = {};
            UNROLL for (u32 k = group_k; k < group_k + GROUP_K; k += 16) {
                // One load serves two instructions.
                UNROLL for (u32 octet = 0; octet < OCTETS; octet++)
                    if (k % 32 == 0) activations[octet] = load_four_matrices(stage.activations.row_for_lane(8 * octet, k));
                UNROLL for (u32 band = 0; band < BANDS; band++) {
                    const Weights weights = readers[band].read(stage.weights, tables, (consumer * BANDS + band) * 64, k);
                    UNROLL for (u32 octet = 0; octet < OCTETS; octet++)
                        multiply_octet(sums[band] + 4 * octet, weights.registers, activations[octet].word + k % 32 / 8);
                }
            }
            UNROLL for (u32 band = 0; band < BANDS; band++) {
                const SumScales<true> scales(tables, 0, warp_row(consumer, band), group_k);
                UNROLL for (u32 i = 0; i < LANE_SUMS; i++) totals[band][i] = fmaf(sums[band][i], scales[i], totals[band][i]);
            }
        }
    }

    DEVICE void finish() {}
};
