// The matmul for the one row of a decode step. A block takes 16 rows of weights, and its warps share out K.
//
// Weights go straight to registers, and blocks are small. So the next kernel's blocks start as this one's end, and have
// their first weights by the time that their activations are written.

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "matmul/combine.cuh"
#include "params.cuh"

#if IN_FRAGMENTS
#include "matmul/vector/prepared.cuh"
#elif BY_FMA
#include "matmul/vector/plain.cuh"
#else
#include "matmul/vector/rows.cuh"
#endif

constexpr u32 SLICES = BLOCK_K / CHUNK_K;
// Where a gate's factors lie apart, each has warps of its own.
constexpr u32 THREADS = PARTS * SLICES * WARP_SIZE;

// A tile's sums, with those of a gate's factors side by side.
constexpr u32 TILE_WIDTH = PARTS * BLOCK_N;
constexpr u32 STORED_SUMS = 4;
struct alignas(16) SliceSums {
    float at[TILE_WIDTH];
};

DEVICE SliceSums* slice_sums() { return reinterpret_cast<SliceSums*>(shared_memory()); }
static_assert(SLICES * sizeof(SliceSums) <= SHARED_BYTES);

// A decode step has one row of tiles, whose blocks divide nothing.
DEVICE TileIndex own_tile(const MatmulParams& params) {
    if (blockIdx.x < params.tiles_n) return {0, 0, blockIdx.x};
    const u32 line = blockIdx.x / params.tiles_n, col = blockIdx.x % params.tiles_n;
    return ROUTED ? TileIndex{0, line, col} : TileIndex{line / params.tiles_m, line % params.tiles_m, col};
}

DEVICE void multiply(const MatmulParams& params, const TilePlace& place, u32 part, u32 slice) {
    const Tensor a = activations_of(params, place.matrix, place.end_m);
    const Tensor b = weight_of(params, part).matrix(place.matrix);
    const u32 first_n = place.col * BLOCK_N + part * params.first_up_row;
    const auto hand_over = [&](u32 row, float sum) { slice_sums()[slice].at[row * PARTS + part] = sum; };
    multiply_slice(a, stored_row<ROUTED>(a, place.first_m), b, params.weights_are_settled, first_n, slice, hand_over);
}

// The sums from number `first` of the tile on.
DEVICE void store_sums(const MatmulParams& params, const TilePlace& place, u32 first) {
    float sums[STORED_SUMS] = {};
    UNROLL
    for (u32 slice = 0; slice < SLICES; slice++) {
        const Words4 words = *reinterpret_cast<const Words4*>(slice_sums()[slice].at + first);
        UNROLL
        for (u32 i = 0; i < STORED_SUMS; i++) {
            sums[i] += as_float(words.word[i]);
        }
    }
    const RowEpilogue epilogue(params, place.matrix, place.end_m);
    epilogue.settle_and_store(place.first_m, output_row(params, place.first_m), place.col * TILE_WIDTH + first, sums);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    matmul(const __grid_constant__ MatmulParams params) {
    if (ROUTED && threadIdx.x == 0) announce_routes(params);

    // The routes and the weights are read early only if they are older than the kernel before this one.
    if (ROUTED && params.follows_matmul) {
        acquire(is_sorted(params) ? params.table.base : params.unsorted_ids.base);
    } else if (ROUTED || (IN_FRAGMENTS && !params.weights_are_settled)) {
        wait_for_previous_kernel();
    }
    let_next_kernel_launch();

    // A routed matmul has blocks for the most tiles that there could be.
    const TileIndex index = own_tile(params);
    const bool has_tile = !ROUTED || index.row < tiles_along_m(params);
    if (has_tile) multiply(params, TilePlace(params, index), warp_id() / SLICES, warp_id() % SLICES);
    if constexpr (ROUTED) {
        wait_for_previous_kernel();
        store_untaken(params, threadIdx.x, THREADS);
    }
    __syncthreads();
    if (!has_tile || threadIdx.x >= WARP_SIZE) return;
    if (lane_id() * STORED_SUMS < TILE_WIDTH) store_sums(params, TilePlace(params, index), lane_id() * STORED_SUMS);

    // The last block of a column adds up each token's terms.
    if (!combines_as_it_ends(params)) return;
    __syncwarp();
    u32* const count = params.column_arrivals.as<u32>() + index.col;
    const bool is_last = lane_id() == 0 && arrives_last(count, tiles_along_m(params));
    if (uniform(is_last)) combine_columns<BLOCK_N>(params, index.col * BLOCK_N, lane_id(), WARP_SIZE);
}
