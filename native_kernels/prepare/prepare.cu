// A weight into its prepared order, with any scales turned so that those of one K are neighbours. Or back again.

#include "constants.cuh"
#include "lib/convert.cuh"
#include "lib/operand.cuh"
#include "params.cuh"

template <Element TYPE> DEVICE void turn_blocks(const PrepareCall& params, Plane Tensor::*plane) {
    const u32 down = ceil_div(params.source.rows, Source::block_rows), across = ceil_div(params.source.cols, Source::block_cols);
    for_each_item(params.source.batch, across, down, [&](u32 matrix, u32 j, u32 i) {
        const u32 row = i * Source::block_rows, col = j * Source::block_cols;
        *block_entry<Target, TYPE>((params.target.*plane).matrix(matrix), row, col) =
            *block_entry<Source, TYPE>((params.source.*plane).matrix(matrix), row, col);
    });
}

template <class From, class To> DEVICE void turn_records(const PrepareCall& params) {
    const u32 across = ceil_div(params.source.cols, SUPER_BLOCK);
    for_each_item(params.source.batch, across, params.source.rows, [&](u32 matrix, u32 j, u32 row) {
        const u32* from = Record<From>::of(params.source.scale.matrix(matrix), row, j * SUPER_BLOCK);
        u32* to = Record<To>::of(params.target.scale.matrix(matrix), row, j * SUPER_BLOCK);
        UNROLL for (u32 word = 0; word < Record<From>::WORDS; word++) to[word] = from[word];
    });
}

template <u32 WIDTH> DEVICE void write_fragments(const PrepareCall& params) {
    using Order = FragmentOrder<Source::element, WIDTH>;
    const u32 n = params.source.rows, k = params.source.cols;

    const u64 lanes = u64(ceil_div(k, Order::UNIT_K)) * WARP_SIZE;
    for_each_item(params.source.batch, ceil_div(n, 16), lanes, [&](u32 matrix, u32 band, u64 lane) {
        const Tensor source = params.source.matrix(matrix);
        const u32 unit = lane / WARP_SIZE;
        const auto code = [&](u32 row_in_unit, u32 k_in_unit) {
            const u32 row = band * 16 + row_in_unit, col = unit * Order::UNIT_K + k_in_unit;
            return row < n && col < k ? code_at<Source>(source, row, col) : 0;
        };
        Order::store(params.target.codes.matrix(matrix).row(band) + u64(unit) * Order::UNIT_BYTES, lane % WARP_SIZE, code);
    });
}

DEVICE void write_stored(const PrepareCall& params) {
    const u32 rows = Target::transposed ? params.source.cols : params.source.rows;
    const u32 cols = Target::transposed ? params.source.rows : params.source.cols;

    for_each_item(params.source.batch, rows, words_in_row<Source::element>(cols), [&](u32 matrix, u32 row, u32 word) {
        const Tensor source = params.source.matrix(matrix);
        const auto code = [&](u32 col) {
            return col < cols ? code_at<Source>(source, Target::transposed ? col : row, Target::transposed ? row : col) : 0;
        };
        reinterpret_cast<u32*>(params.target.codes.matrix(matrix).row(row))[word] = pack_word<Source::element>(word, code);
    });
}

extern "C" __global__ void prepare(const PrepareCall params) {
    if constexpr (Target::fragment_bits != 0) write_fragments<Target::fragment_bits>(params);
    else write_stored(params);

    if constexpr (HAS_SUPER_BLOCKS<Source>) {
        turn_records<Source, Target>(params);
    } else {
        if constexpr (Source::scale != Element::None) turn_blocks<Source::scale>(params, &Tensor::scale);
        if constexpr (Source::shift != Shift::None) turn_blocks<SHIFT_TYPE<Source>>(params, &Tensor::shift);
    }
    if constexpr (is_fp8(Source::scale))
        for_each_item(params.source.batch, 1, 1, [&](u32 matrix, u32, u32) {
            const float scale = tensor_scale_of<Source>(params.source.matrix(matrix));
            *reinterpret_cast<float*>(params.target.tensor_scale.matrix(matrix).base) = scale;
        });
}

// It starts only once `prepare` has ended. So whatever follows may read the weight before it waits for anything.
extern "C" __global__ void settle(const PrepareCall) {}
