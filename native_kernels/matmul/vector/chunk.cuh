// What a warp multiplies at a time: 16 rows of prepared weights, by 256 values of a row of A.
//
// One row of A would leave seven of the instruction's eight columns idle. So each column takes 32 of the values
// instead, and meets zeros at every other K. A lane then ends with the sums of two rows by two columns, and needs only
// their scales, which no other lane needs.

#pragma once

#include "constants.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/operand.cuh"
#include "matmul/vector/activations.cuh"

constexpr u32 INSTRUCTION_K = 16;
constexpr u32 COLUMN_K = 2 * INSTRUCTION_K;
static_assert(CHUNK_K == 8 * COLUMN_K);
// The K of a lane's two columns.
constexpr u32 LANE_K = 2 * COLUMN_K;

// The lane's share of its quad's column, as two registers for each instruction.
using Activations = ActivationPairs<4>;

DEVICE Activations load_activations(const Tensor& a, u32 row, u32 chunk_k) {
    return Activations::load(a, row, chunk_k, quad() * COLUMN_K + 2 * quad_lane(), [](u32 i) { return 8 * i; });
}

// The scaling of LANE_K values of one row of weights, as it is stored.
template <class Of, bool IN_RECORD = HAS_SUPER_BLOCKS<Of>> struct StoredScales {
    static constexpr u32 SPAN = gcd(Of::block_cols, LANE_K);

    u32 scales[LANE_K / SPAN], shifts[LANE_K / SPAN];

    // Past the end of K it repeats the last, which meets only zeros.
    static DEVICE StoredScales load(const Tensor& b, u32 row, u32 first_k) {
        StoredScales stored = {};
        UNROLL
        for (u32 i = 0; i < LANE_K / SPAN; i++) {
            const u32 k = least(first_k + i * SPAN, b.cols - 1);
            if constexpr (IS_SCALED<Of>) stored.scales[i] = *block_entry<Of, Of::scale>(b.scale, row, k);
            if constexpr (Of::shift != Shift::None)
                stored.shifts[i] = *block_entry<Of, SHIFT_TYPE<Of>>(b.shift, row, k);
        }
        return stored;
    }

    // `k` counts from the lane's first value.
    DEVICE BlockScale<Of> at(u32 k) const {
        BlockScale<Of> block;
        if constexpr (IS_SCALED<Of>) block.scale = decode<Of::scale>(scales[k / SPAN]);
        if constexpr (Of::shift != Shift::None) block.shift = decode<SHIFT_TYPE<Of>>(shifts[k / SPAN]);
        return block;
    }
};

template <class Of> struct StoredScales<Of, true> {
    static_assert(CHUNK_K == SUPER_BLOCK);

    RecordPart<Of, LANE_K> part;

    static DEVICE StoredScales load(const Tensor& b, u32 row, u32 first_k) {
        return {RecordPart<Of, LANE_K>::load(b.scale, row, first_k, true)};
    }

    DEVICE BlockScale<Of> at(u32 k) const {
        const auto value = [&](u32 which) { return part.part_of(quad_lane() * LANE_K, k / Of::block_cols, which); };
        return {value(0), value(Record<Of>::PARTS - 1)};
    }
};

struct Weights {
    using Order = FragmentOrder<B::element, B::fragment_bits>;
    using Scales = StoredScales<B>;
    static constexpr u32 UNITS = CHUNK_K / Order::UNIT_K;

    Order::Lane units[UNITS];
    // Of rows `quad` and `quad + 8`.
    Scales scales[2];

    static DEVICE Weights load(const Tensor& b, u32 first_row, u32 chunk_k) {
        Weights loaded;
        const u8* const codes = b.codes.row(first_row / 16) + u64(chunk_k / CHUNK_K) * (UNITS * Order::UNIT_BYTES);
        UNROLL
        for (u32 i = 0; i < UNITS; i++) {
            const bool is_inside = i == 0 || chunk_k + i * Order::UNIT_K < b.cols;
            loaded.units[i] = load_unit(codes + i * Order::UNIT_BYTES, is_inside);
        }
        UNROLL
        for (u32 i = 0; i < 2; i++) {
            const u32 row = least(first_row + quad() + 8 * i, b.rows - 1);
            loaded.scales[i] = Scales::load(b, row, chunk_k + quad_lane() * LANE_K);
        }
        return loaded;
    }

  private:
    template <class Lane = Order::Lane> static DEVICE Lane load_unit(const u8* unit, bool is_inside) {
        if constexpr (sizeof(Lane::words) == sizeof(Words4)) {
            const Words4 four = load_once(unit + lane_id() * sizeof(Words4), is_inside);
            return {{{four.word[0], four.word[1], four.word[2], four.word[3]}}, 0};
        } else {
            return Lane::load(unit, lane_id(), is_inside);
        }
    }
};
