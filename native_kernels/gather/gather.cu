// Brings a matrix to another type and another order of columns: activations, so that they meet an act-order weight.

#include "constants.cuh"
#include "lib/convert.cuh"
#include "lib/operand.cuh"
#include "lib/widen.cuh"
#include "params.cuh"

using Code = Unsigned<bits_of(TARGET)>;
constexpr bool KEEPS_CODES = Source::element == TARGET && Source::scale == Element::None;

// A thread's share of a row of the target.
constexpr u32 RUN = 16 / sizeof(Code);
struct alignas(16) Run {
    Code code[RUN];
};

DEVICE Code converted(const Tensor& source, u32 row, u32 col) {
    return KEEPS_CODES ? code_at<Source>(source, row, col) : encode<TARGET>(value_at<Source>(source, row, col));
}

// Some chips convert 8-bit floats in pairs, which is several times as quick as one by one.
template <class Stored> DEVICE float decoded(const Stored (&codes)[RUN], u32 index) {
    if constexpr (is_fp8(Source::element) && HAS_FP8_CONVERSION) {
        const Stored* const four = codes + index / 4 * 4;
        const TwoPairs halves = fp8_to_f16<Source::element>(four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24);
        return f16_to_float((index % 4 < 2 ? halves.low : halves.high) >> index % 2 * 16);
    } else {
        return decode<Source::element>(codes[index]);
    }
}

// Those past the end of the row repeat the last.
DEVICE Run convert_run(const Tensor& source, u32 row, u32 first) {
    Run run;
    constexpr bool IS_REGULAR = bits_of(Source::element) >= 8 && Source::alignment == 16 && !Source::transposed &&
                                Source::block_cols % RUN == 0;
    if constexpr (IS_REGULAR) {
        using Stored = Unsigned<bits_of(Source::element)>;
        struct alignas(least<u32>(RUN * sizeof(Stored), 16)) StoredRun {
            Stored code[RUN];
        };
        if (first + RUN <= source.cols) {
            const StoredRun stored = reinterpret_cast<const StoredRun*>(source.codes.row(row))[first / RUN];
            const auto block = BlockScale<Source>::at(source, row, first);
            const auto value = [&](u32 i) {
                return exact_multiply(block.apply(decoded(stored.code, i)), tensor_scale_of<Source>(source));
            };
            UNROLL
            for (u32 i = 0; i < RUN; i++) {
                if constexpr (KEEPS_CODES) {
                    run.code[i] = stored.code[i];
                } else if constexpr (bits_of(TARGET) == 16) {
                    run.code[i] = pack_pair<TARGET>(value(i & ~1), value(i | 1)) >> i % 2 * 16;
                } else {
                    run.code[i] = encode<TARGET>(value(i));
                }
            }
            return run;
        }
    }
    UNROLL
    for (u32 i = 0; i < RUN; i++) {
        run.code[i] = converted(source, row, least(first + i, source.cols - 1));
    }
    return run;
}

DEVICE u32 source_row(const GatherCall& params, u32 row) { return IS_ROUTED ? row / params.repeats : row; }

// The order of columns for a row of the target.
DEVICE Plane order_of(const GatherCall& params, u32 matrix, u32 row) {
    return params.columns.matrix(IS_ROUTED ? u32(greatest(params.experts.as<const int>()[row], 0)) : matrix);
}

// The columns that a run of the target takes. Its padding takes column 0.
struct Columns {
    Words4 quads[RUN / 4];

    DEVICE Columns(const GatherCall& params, Plane order, u32 run) {
        UNROLL
        for (u32 quad = 0; quad < RUN / 4; quad++) {
            const bool is_inside = u64(run) * RUN + 4 * quad < params.target.cols;
            quads[quad] = load_or_zero(order.as<const Words4>() + run * (RUN / 4) + quad, is_inside);
        }
    }

    // The codes that `take(column)` gives.
    template <class Take> DEVICE Run gather(Take take) const {
        Run run;
        UNROLL
        for (u32 i = 0; i < RUN; i++) {
            run.code[i] = take(quads[i / 4].word[i % 4]);
        }
        return run;
    }
};

// Each thread makes a run from wherever its values lie, which needs no shared memory.
extern "C" __global__ void gather(const GatherCall params) {
    let_next_kernel_launch();
    wait_for_previous_kernel();
    const Tensor& target = params.target;
    for_each_item(target.batch, target.rows, ceil_div(target.cols, RUN), [&](u32 matrix, u32 row, u32 run) {
        const Tensor source = params.source.matrix(matrix);
        const auto take = [&](u32 col) { return converted(source, source_row(params, row), col); };
        reinterpret_cast<Run*>(target.codes.matrix(matrix).row(row))[run] =
            REORDERS ? Columns(params, order_of(params, matrix, row), run).gather(take)
                     : convert_run(source, row, run * RUN);
    });
}

// A block converts a whole row into shared memory, where scattered reads are far cheaper. If rows are few, several
// blocks each do that, and then share the scattered reads.
extern "C" __global__ void __launch_bounds__(1024) gather_rows(const GatherCall params) {
    let_next_kernel_launch();
    const u32 shares = gridDim.x / (params.target.batch * params.target.rows);
    const u32 matrix = blockIdx.x / shares / params.target.rows;
    const u32 row = blockIdx.x / shares % params.target.rows;
    const u32 runs = ceil_div(params.target.cols, RUN);
    const u32 share_runs = ceil_div(runs, shares);
    const u32 first = blockIdx.x % shares * share_runs + threadIdx.x;
    const u32 end = least(first - threadIdx.x + share_runs, runs);
    if (!IS_ROUTED && first < end) prefetch(order_of(params, matrix, row).base + first * RUN * sizeof(u32));
    wait_for_previous_kernel();

    const Plane order = order_of(params, matrix, row);
    Columns columns(params, order, first);
    for (u32 run = threadIdx.x; run < runs; run += blockDim.x) {
        reinterpret_cast<Run*>(shared_memory())[run] =
            convert_run(params.source.matrix(matrix), source_row(params, row), run * RUN);
    }
    __syncthreads();

    const auto take = [](u32 col) { return reinterpret_cast<const Code*>(shared_memory())[col]; };
    for (u32 run = first; run < end; run += blockDim.x) {
        reinterpret_cast<Run*>(params.target.codes.matrix(matrix).row(row))[run] = columns.gather(take);
        if (run + blockDim.x < end) columns = Columns(params, order, run + blockDim.x);
    }
}
