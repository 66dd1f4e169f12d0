// One stage of scales, zero points or offsets. A spare warp gathers them, and leaves them decoded in shared memory.

#pragma once

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "lib/operand.cuh"
#include "matmul/centred.cuh"
#include "matmul/hopper/layout.cuh"
#include "matmul/hopper/record_table.cuh"
#include "matmul/hopper/schedule.cuh"
#include "matmul/range.cuh"
#include "params.cuh"

// An entry is an f32, or with AS_PAIR the value twice in the instruction's type.
template <class Of, Element TYPE, u32 ROWS, bool AS_PAIR, bool IS_A> struct ScaleTable {
    static constexpr bool IS_PRESENT = true;
    static constexpr bool IS_GATHERED = ROUTED && IS_A;
    static constexpr bool CHANGES_ALONG_K = Of::block_cols != WHOLE_AXIS;
    // The K and the rows over which no value changes.
    static constexpr u32 SPAN = gcd(Of::block_cols, BLOCK_K);
    static constexpr u32 ROW_SPAN = Of::block_rows == WHOLE_AXIS ? ROWS : gcd(Of::block_rows, ROWS);
    static constexpr u32 COUNT = ROWS / ROW_SPAN;
    static constexpr u32 ENTRIES = BLOCK_K / SPAN * COUNT;
    // `prepare` leaves the scales of neighbouring rows side by side, padded to 16 bytes.
    static constexpr u32 VECTOR = Of::fragment_bits != 0 && Of::block_rows == 1 ? 4 : 1;
    static constexpr u32 VECTOR_BITS = VECTOR * bits_of(TYPE);
    // The entries that a warp loads at once.
    static constexpr u32 WARP_ENTRIES = VECTOR * WARP_SIZE;
    static constexpr u32 LOADS = ceil_div(ENTRIES, WARP_ENTRIES);

    // A lane reads two neighbours from each 8 rows of activations. Those of 16 rows are kept together, for one load.
    static constexpr bool IS_INTERLEAVED = IS_A && ROW_SPAN == 1 && ROWS % 16 == 0;

    alignas(16) u32 entries[ENTRIES];

    struct alignas(VECTOR_BITS / 8) Codes {
        Unsigned<least(VECTOR_BITS, 32u)> word[ceil_div(VECTOR_BITS, 32)];
    };

    struct alignas(4 * VECTOR) Entries {
        u32 entry[VECTOR];
    };

    struct Loaded {
        Codes codes[LOADS] = {};
    };

    // Which of each warp's worth of entries this lane loads.
    static DEVICE u32 lane_entry() {
        const u32 lane = lane_id();
        return IS_INTERLEAVED ? lane / 16 * 16 + lane % 4 / 2 * 8 + lane % 16 / 4 * 2 + lane % 2 : lane;
    }

    // With ENDS_IN_ZEROS, the entries past the end of K are 0.
    template <bool ENDS_IN_ZEROS = false>
    static DEVICE Loaded load(const Plane& plane, const Tensor& tensor, u32 first_row, u32 first_k) {
        Loaded loaded;
        // Without a shuffle, the compiler keeps every address from stage to stage, in registers that a gatherer lacks.
        if constexpr (LOADS > 2) first_row = uniform(first_row);
        const u32 lane = lane_entry();
        UNROLL
        for (u32 i = 0; i < LOADS; i++) {
            // With whole warps to a span, each load is a constant step from the first.
            constexpr bool STEPS = COUNT % WARP_ENTRIES == 0;
            const u32 first = i * WARP_ENTRIES;
            const u32 entry = first + lane * VECTOR;
            const u32 place = STEPS ? first % COUNT + lane * VECTOR : entry % COUNT;
            const u32 span = (STEPS ? first : entry) / COUNT;
            // What lies outside the tensor multiplies nothing. A load that might not happen would wait for the last.
            const u32 row = least(first_row + place * ROW_SPAN, (tensor.rows - 1) / VECTOR * VECTOR);
            const u32 k = least(first_k + span * SPAN, tensor.cols - 1);
            const u32 stored = stored_row<IS_GATHERED>(tensor, row);
            loaded.codes[i] = *reinterpret_cast<const Codes*>(block_entry<Of, TYPE>(plane, stored, k));
            if (ENDS_IN_ZEROS && first_k + span * SPAN >= tensor.cols) loaded.codes[i] = {};
        }

        // The wait for memory would be most of a gatherer's time, so it asks L2 for its next stage of weights now.
        if constexpr (BY_WARPS && VECTOR > 1 && CHANGES_ALONG_K) {
            const u32 entry = lane_id() * (ENTRIES / WARP_SIZE);
            const u32 row = least(first_row + entry % COUNT, tensor.rows - 1);
            const u32 k = least(first_k + GATHERERS * BLOCK_K + entry / COUNT * SPAN, tensor.cols - 1);
            prefetch(reinterpret_cast<const u8*>(block_entry<Of, TYPE>(plane, row, k)));
        }
        return loaded;
    }

    static DEVICE float value(const Codes& codes, u32 index) {
        const u32 code = unpack_code<TYPE>(codes.word, index);
        // A NaN may as well be infinity, since the epilogue recomputes a sum that is not finite.
        if constexpr (codec_of(TYPE) == Codec::Exponent) return as_float(greatest(code << 23, 1u << 22)) * LIFT<Of>;
        return decode_lifted<Of, TYPE>(code);
    }

    // With MERGED, the entries of each span of K are multiplied by the `factor` that the lane of that number gives.
    template <bool MERGED = false> DEVICE void fill(const Loaded& loaded, float factor = 1) {
        UNROLL
        for (u32 i = 0; i < LOADS; i++) {
            const u32 index = i * WARP_SIZE + lane_id();
            const float span_factor = MERGED ? shuffle(factor, index / COUNT % WARP_SIZE) : 1;
            Entries decoded;
            UNROLL
            for (u32 j = 0; j < VECTOR; j++) {
                const float scale = value(loaded.codes[i], j) * span_factor;
                decoded.entry[j] = AS_PAIR ? pack_pair<OPERAND>(scale, scale) : as_bits(scale);
            }
            if (index * VECTOR < ENTRIES) reinterpret_cast<Entries*>(entries)[index] = decoded;
        }
    }

    // Fills this table and that of the offsets with the two words of their centred form.
    DEVICE void fill_centred(const Loaded& scales, const Loaded& offsets, ScaleTable& of_offsets) {
        UNROLL
        for (u32 i = 0; i < LOADS; i++) {
            const u32 index = i * WARP_SIZE + lane_id();
            Entries scales_and_rests, centres;
            UNROLL
            for (u32 j = 0; j < VECTOR; j++) {
                const auto both =
                    Centred<Of::element, OPERAND>::of(value(scales.codes[i], j), value(offsets.codes[i], j));
                scales_and_rests.entry[j] = both.scale_and_rest;
                centres.entry[j] = both.centre;
            }
            if (index * VECTOR >= ENTRIES) continue;
            reinterpret_cast<Entries*>(entries)[index] = scales_and_rests;
            reinterpret_cast<Entries*>(of_offsets.entries)[index] = centres;
        }
    }

    // The entries of two rows, `first + apart * {0, 1} + within`, that lie among the ALIGNED rows from `first`.
    template <u32 ALIGNED> DEVICE TwoPairs two(u32 first, u32 within, u32 apart, u32 k) const {
        const u32* span = entries + k / SPAN * COUNT;
        if constexpr (ROW_SPAN % ALIGNED == 0) {
            return {span[first / ROW_SPAN], span[first / ROW_SPAN]};
        } else if constexpr (IS_INTERLEAVED) {
            const Words4 four = reinterpret_cast<const Words4*>(span)[first / 16 * 4 + within / 2];
            return {four.word[first % 16 / 4], four.word[first % 16 / 4 + 1]};
        } else {
            return {span[(first + within) / ROW_SPAN], span[(first + within + apart) / ROW_SPAN]};
        }
    }
};

// Stands in for a plane that the format lacks.
struct NoTable {
    static constexpr bool IS_PRESENT = false;
    static constexpr bool CHANGES_ALONG_K = false;
    static constexpr u32 SPAN = BLOCK_K;
    static constexpr u32 COUNT = 0;
    struct Loaded {};

    template <bool = false> static DEVICE Loaded load(const Plane&, const Tensor&, u32, u32) { return {}; }
    DEVICE void fill(const Loaded&) {}
    template <u32> DEVICE TwoPairs two(u32, u32, u32, u32) const { return {as_bits(1.0f), as_bits(1.0f)}; }
};

constexpr bool FOLDS = SCALES == Scales::Operand && IS_SCALED<StagedB>;
constexpr bool HAS_RECORDS = HAS_SUPER_BLOCKS<StagedB>;
// An offset can cancel the scaled code, so unless they are centred the two are added in f32. So is a weight that is
// then split.
constexpr bool FOLDS_IN_F32 = (FOLDS && StagedB::shift == Shift::Offset && !IS_CENTRED<StagedB>) || B_TERMS > 1;
// An offset that is not folded adds its product with the sum of the group's activations.
constexpr bool ADDS_OFFSETS = !FOLDS && StagedB::shift == Shift::Offset;
// The pass that splits A finds those sums. With no such pass, a band of weights that are all 1 does.
constexpr bool MULTIPLIES_ONES = ADDS_OFFSETS && A_TERMS == 1;

// The sums of that pass lie as if they were the scales of a transposed A.
struct ActivationSums : StagedA {
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = GROUP_K;
    static constexpr u32 transposed = true;
};

template <class Of, Element TYPE, u32 ROWS, bool AS_PAIR, bool IS_A = false>
using TableOf = Select<TYPE == Element::None, NoTable, ScaleTable<Of, TYPE, ROWS, AS_PAIR, IS_A>>;
using ScalesA = TableOf<StagedA, StagedA::scale, BLOCK_M, false, true>;
constexpr bool HAS_PAIRS = FOLDS && !FOLDS_IN_F32;
using ScalesB =
    Select<HAS_RECORDS, RecordTable<StagedB, HAS_PAIRS>, TableOf<StagedB, StagedB::scale, BLOCK_N, HAS_PAIRS>>;
constexpr Element SHIFTS_OF_B = StagedB::shift == Shift::None || HAS_RECORDS ? Element::None : SHIFT_TYPE<StagedB>;
using ShiftsB = TableOf<StagedB, SHIFTS_OF_B, BLOCK_N, !FOLDS_IN_F32 && !ADDS_OFFSETS>;
using SumsA =
    TableOf<ActivationSums, ADDS_OFFSETS && !MULTIPLIES_ONES ? Element::F32 : Element::None, BLOCK_M, false, true>;

constexpr bool HAS_TABLES = ScalesA::IS_PRESENT || ScalesB::IS_PRESENT;
// Where many rows of one operand share a scale, it goes into the other's scales here. A product of the two in a
// warp that multiplies would make its next `wgmma` wait for shared memory.
constexpr bool CHANGE_TOGETHER = ScalesA::CHANGES_ALONG_K && ScalesB::CHANGES_ALONG_K && ScalesA::SPAN == ScalesB::SPAN;
constexpr bool MERGES_INTO_A = CHANGE_TOGETHER && ScalesB::COUNT == 1;
constexpr bool MERGES_INTO_B = CHANGE_TOGETHER && SWAPPED && ScalesA::COUNT * 64 <= BLOCK_M && !MERGES_INTO_A;
// B then has a table for each of A's scales.
constexpr u32 TABLES_OF_B = MERGES_INTO_B ? ScalesA::COUNT : 1;

template <class OfA, class OfB>
DEVICE void fill_scales(OfA& of_a, const typename OfA::Loaded& a, OfB* of_b, const typename OfB::Loaded& b) {
    if constexpr (MERGES_INTO_A) {
        of_a.template fill<true>(a, OfB::value(b.codes[0], 0));
    } else if constexpr (MERGES_INTO_B) {
        UNROLL
        for (u32 i = 0; i < TABLES_OF_B; i++) {
            const float factor = shuffle(OfA::value(a.codes[0], 0), (lane_id() * TABLES_OF_B + i) % WARP_SIZE);
            of_b[i].template fill<true>(b, factor);
        }
    } else {
        of_a.fill(a);
        of_b->fill(b);
    }
}

struct Tables {
    ScalesA scales_a;
    ScalesB scales_b[TABLES_OF_B];
    ShiftsB shifts_b;
    SumsA sums_a;

    struct Loaded {
        ScalesA::Loaded scales_a;
        ScalesB::Loaded scales_b;
        ShiftsB::Loaded shifts_b;
        SumsA::Loaded sums_a;
    };

    // Scales that are the same all along K are applied when a run ends, so only each slice's last stage needs them.
    static DEVICE Loaded load(const MatmulParams& params, const Run& run, u32 stage, u32 part) {
        const Tensor a = activations_of(params, run.matrix, run.end_m);
        const Tensor b = weight_of(params, part).matrix(run.matrix);
        const u32 first_n = run.first_row_of(params, part);
        const bool is_last = run.is_last_of_slice(stage);
        const u32 k = stage * BLOCK_K;
        Loaded loaded;
        if (ScalesA::CHANGES_ALONG_K || is_last) loaded.scales_a = ScalesA::load(a.scale, a, run.first_m, k);
        if (ScalesB::CHANGES_ALONG_K || FOLDS || is_last) {
            loaded.scales_b = ScalesB::load(b.scale, b, first_n, k);
        }
        loaded.shifts_b = ShiftsB::load(b.shift, b, first_n, k);
        // No zero among the activations cancels these sums.
        loaded.sums_a = SumsA::load<true>(params.activation_sums.matrix(run.matrix), a, run.first_m, k);
        return loaded;
    }

    template <class OfB = ScalesB> DEVICE void fill(const Loaded& loaded) {
        if constexpr (IS_CENTRED<StagedB> && !HAS_RECORDS) {
            static_cast<OfB*>(scales_b)->fill_centred(loaded.scales_b, loaded.shifts_b, shifts_b);
        } else {
            fill_scales(scales_a, loaded.scales_a, scales_b, loaded.scales_b);
            shifts_b.fill(loaded.shifts_b);
        }
        sums_a.fill(loaded.sums_a);
    }

    // The zero points or the offsets of weight rows `first + within` and 8 after it.
    template <class OfB = ScalesB> DEVICE TwoPairs shifts_of_b(u32 first, u32 within, u32 k) const {
        if constexpr (HAS_RECORDS && StagedB::shift == Shift::Offset) {
            return static_cast<const OfB*>(scales_b)->template two<16, 1>(first, within, 8, k);
        } else {
            return shifts_b.two<16>(first, within, 8, k);
        }
    }
};
