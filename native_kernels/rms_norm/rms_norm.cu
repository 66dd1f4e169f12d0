// RMS norm. A block takes one row, in sweeps in which each thread holds RUN neighbouring values.

#include "constants.cuh"
#include "lib/lanes.cuh"
#include "lib/rule.cuh"
#include "params.cuh"

constexpr u32 MOST_WARPS = MOST_THREADS / WARP_SIZE;
constexpr bool SCALES_ROWS = Output::block_cols == WHOLE_AXIS;

// Squares are summed twice, once of values times this, so that one of the two sums is within f32's range.
constexpr float SHRINK = 0x1p-80f;

DEVICE u32 sweep() { return blockDim.x * RUN; }

struct Run {
    float values[RUN];
};

template <Element TYPE> struct alignas(least(bits_of(TYPE), 16u)) PackedRun {
    Unsigned<bits_of(TYPE)> codes[RUN];

    DEVICE float operator[](u32 i) const { return decode<TYPE>(codes[i]); }
};

// Values past the row's end are zeros.
template <Element TYPE, bool IS_ALIGNED> DEVICE PackedRun<TYPE> load_run(const u8* row, u32 first, u32 cols) {
    if (IS_ALIGNED && first + RUN <= cols) return reinterpret_cast<const PackedRun<TYPE>*>(row)[first / RUN];
    PackedRun<TYPE> packed;
    UNROLL
    for (u32 i = 0; i < RUN; i++)
        packed.codes[i] = first + i < cols ? load_code<TYPE>(row, first + i) : 0;
    return packed;
}

template <Element TYPE> DEVICE void store_run(u8* row, u32 first, u32 cols, const PackedRun<TYPE>& packed) {
    if (first + RUN <= cols) {
        reinterpret_cast<PackedRun<TYPE>*>(row)[first / RUN] = packed;
    } else {
        UNROLL
        for (u32 i = 0; i < RUN; i++) {
            if (first + i < cols) store_code<TYPE>(row, first + i, packed.codes[i]);
        }
    }
}

template <Element TYPE, class Encode> DEVICE PackedRun<TYPE> pack(const Run& run, Encode code_of) {
    PackedRun<TYPE> packed;
    UNROLL
    for (u32 i = 0; i < RUN; i++)
        packed.codes[i] = code_of(run.values[i]);
    return packed;
}

template <Element TYPE> DEVICE float rounded(float value) { return decode<TYPE>(encode<TYPE>(value)); }

// As `pool_lanes`, for the whole block, of values that 0 leaves as they are. Each use takes a `slot` of shared memory.
template <class Value, class Combine> DEVICE Value pool_block(u32 slot, Value value, Combine combine) {
    Value* const of_warps = reinterpret_cast<Value*>(shared_memory()) + slot * MOST_WARPS;
    value = pool_lanes<WARP_SIZE>(value, combine);
    if (lane_id() == 0) of_warps[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    return pool_lanes<WARP_SIZE>(lane_id() < blockDim.x / WARP_SIZE ? of_warps[lane_id()] : 0, combine);
}

struct Row {
    const u8* x;
    const u8* weight;
    u8* residual;
    u32 cols;
    // A value is multiplied by these in turn, and then by its weight.
    float shrink = 1;
    float factor = 1;
    // The first sweep stays in registers, so a row that has no other waits for memory only once.
    PackedRun<INPUT> first_values = {};
    PackedRun<WEIGHT> first_weights = {};

    // Adds the residual, and finds the factors.
    DEVICE void measure(float epsilon) {
        float squares = 0;
        float shrunk_squares = 0;
        first_weights = load_run<WEIGHT, ALIGNED>(weight, threadIdx.x * RUN, cols);
        NO_UNROLL
        for (u32 first = threadIdx.x * RUN; first < cols; first += sweep()) {
            PackedRun<INPUT> values = load_run<INPUT, ALIGNED>(x, first, cols);
            if constexpr (HAS_RESIDUAL) {
                const PackedRun<INPUT> earlier = load_run<INPUT, true>(residual, first, cols);
                UNROLL
                for (u32 i = 0; i < RUN; i++)
                    values.codes[i] = encode<INPUT>(values[i] + earlier[i]);
                store_run(residual, first, cols, values);
            }
            if (first < sweep()) first_values = values;
            UNROLL
            for (u32 i = 0; i < RUN; i++) {
                squares += values[i] * values[i];
                shrunk_squares += (values[i] * SHRINK) * (values[i] * SHRINK);
            }
        }
        const auto add = [](float a, float b) { return a + b; };
        squares = pool_block(0, squares, add);
        if (!(squares < 0x1p120f)) {
            squares = pool_block(1, shrunk_squares, add);
            shrink = SHRINK;
        }
        factor = 1 / sqrtf(squares / cols + epsilon * shrink * shrink);
    }

    // A thread reads back only the sums that it stored itself.
    DEVICE Run result(u32 first) const {
        PackedRun<INPUT> values = first_values;
        PackedRun<WEIGHT> weights = first_weights;
        if (first >= sweep()) {
            constexpr bool IS_ALIGNED = HAS_RESIDUAL || ALIGNED;
            values = load_run<INPUT, IS_ALIGNED>(HAS_RESIDUAL ? residual : x, first, cols);
            weights = load_run<WEIGHT, ALIGNED>(weight, first, cols);
        }
        Run run;
        UNROLL
        for (u32 i = 0; i < RUN; i++)
            run.values[i] = first + i < cols ? rounded<ROUNDING>(values[i] * shrink * factor * weights[i]) : 0;
        return run;
    }
};

template <class Of> DEVICE void store_quantized(const Row& row, u8* codes, u8* scales) {
    const auto higher = [](u32 a, u32 b) { return greatest(a, b); };
    u32 peak = 0;
    if constexpr (SCALES_ROWS) {
        for (u32 first = threadIdx.x * RUN; first < row.cols; first += sweep())
            peak = higher(peak, peak_of<Of::element>(row.result(first).values));
        peak = pool_block(2, peak, higher);
    }
    // Every lane takes every sweep, since a group's lanes pool their peaks.
    NO_UNROLL
    for (u32 start = 0; start < row.cols; start += sweep()) {
        const u32 first = start + threadIdx.x * RUN;
        const Run run = row.result(first);
        if constexpr (!SCALES_ROWS) peak = pool_lanes<Of::block_cols / RUN>(peak_of<Of::element>(run.values), higher);

        const u32 scale = Rule<Of>::choose_block(0, as_float(peak), 1).scale;
        const BlockScale<Of> block = {decode<Of::scale>(scale)};
        if (first < row.cols && first % Of::block_cols == 0)
            store_code<Of::scale>(scales, first / Of::block_cols, scale);
        const auto code_of = [&](float value) { return Rule<Of>::code(value, block, 1); };
        store_run(codes, first, row.cols, pack<Of::element>(run, code_of));
    }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) rms_norm(const RmsNormCall params) {
    const u32 matrix = blockIdx.x / params.out.rows;
    const u32 index = blockIdx.x % params.out.rows;
    const auto row_of = [&](const Plane& plane) { return plane.matrix(matrix).row(index); };
    let_next_kernel_launch();
    // The weights that a model has read since their last use have pushed these out of L2.
    if (threadIdx.x * RUN < params.out.cols) {
        prefetch(params.weight.base + threadIdx.x * sizeof(PackedRun<WEIGHT>));
        if (HAS_RESIDUAL) prefetch(row_of(params.residual) + threadIdx.x * sizeof(PackedRun<INPUT>));
    }
    wait_for_previous_kernel();

    Row row = {row_of(params.x), params.weight.base, row_of(params.residual), params.out.cols};
    row.measure(params.epsilon);
    if constexpr (Output::scale != Element::None) {
        store_quantized<Output>(row, row_of(params.out.codes), row_of(params.out.scale));
    } else {
        NO_UNROLL
        for (u32 first = threadIdx.x * RUN; first < row.cols; first += sweep()) {
            const auto code_of = [](float value) { return encode<Output::element>(value); };
            store_run(row_of(params.out.codes), first, row.cols, pack<Output::element>(row.result(first), code_of));
        }
    }
}
