// Which part of the output a tile is.
//
// If ROUTED, the rows are the places of routes that are sorted by expert. A list on the device divides them into tiles,
// each with its expert's matrix of B, and a table gives each place its row of A and of the output.
// One token's routes need no sort: each is its own tile, and reads its id.

#pragma once

#include "constants.cuh"
#include "lib/primitives.cuh"
#include "lib/route_table.cuh"
#include "params.cuh"

// The weights that a tile takes BLOCK_N rows from: B, and for a gate whose factors lie apart, the up projection.
constexpr u32 PARTS = PAIRING == Pairing::Apart ? 2 : 1;

DEVICE const Tensor& weight_of(const MatmulParams& params, u32 part) { return part == 0 ? params.b : params.up; }

DEVICE bool is_sorted(const MatmulParams& params) { return params.table.base; }

DEVICE long long unsorted_id(const MatmulParams& params, u32 route) {
    if (params.id_bits == 64) return params.unsorted_ids.as<long long>()[route];
    const u32 word = params.unsorted_ids.as<u32>()[route];
    return params.ids_are_signed ? (long long)int(word) : word;
}

// Its tile takes the first expert, and turns the sums to NaN.
DEVICE bool is_unsorted_stray(const MatmulParams& params, u32 route) {
    return ROUTED && !is_sorted(params) && u64(unsorted_id(params, route)) >= params.b.batch;
}

// A block that walks many tiles keeps their list at the end of its shared memory, if it fits.
DEVICE u32* kept_list() { return reinterpret_cast<u32*>(shared_memory() + SHARED_BYTES) - KEPT_LIST_WORDS; }
DEVICE bool keeps_list(const MatmulParams& params) {
    return KEPT_LIST_WORDS > 0 && params.most_tiles + 2 <= KEPT_LIST_WORDS;
}

// The whole block calls this, before anything asks for a tile.
DEVICE void keep_list(const MatmulParams& params) {
    if (!is_sorted(params) || !keeps_list(params)) return;
    for (u32 word = threadIdx.x; word < params.most_tiles + 2; word += blockDim.x) {
        kept_list()[word] = RouteTable{params.table}.row(params.tiles_row)[word];
    }
    __syncthreads();
}

DEVICE TileList tile_list(const MatmulParams& params) {
    return {keeps_list(params) ? kept_list() : RouteTable{params.table}.row(params.tiles_row)};
}

DEVICE u32 tiles_along_m(const MatmulParams& params) {
    return ROUTED && is_sorted(params) ? tile_list(params).length() : params.tiles_m;
}

// Counted in tiles. A routed matmul's are all of one matrix.
struct TileIndex {
    u32 matrix, row, col;

    // Tiles are numbered down `tile_order` tiles of M before they move along N.
    static DEVICE TileIndex of(const MatmulParams& params, u32 tile) {
        const u32 tiles_m = tiles_along_m(params);
        const u32 matrix = ROUTED ? 0 : tile / (tiles_m * params.tiles_n);
        const u32 in_matrix = ROUTED ? tile : tile % (tiles_m * params.tiles_n);
        const u32 strip_tiles = params.tile_order * params.tiles_n;
        const u32 strip_top = in_matrix / strip_tiles * params.tile_order;
        const u32 in_strip = in_matrix % strip_tiles;
        const u32 height = least(params.tile_order, tiles_m - strip_top);
        return {matrix, strip_top + in_strip % height, in_strip / height};
    }
};

struct TilePlace {
    // Of B.
    u32 matrix;
    u32 first_m, col;
    // Where A ends, or the tile does.
    u32 end_m;

    DEVICE TilePlace(const MatmulParams& params, TileIndex index) : matrix(index.matrix), col(index.col) {
        const u32 row = index.row;
        if constexpr (!ROUTED) {
            first_m = row * BLOCK_M;
            end_m = params.a.rows;
        } else if (is_sorted(params)) {
            matrix = tile_list(params).expert(row);
            first_m = tile_list(params).start(row);
            end_m = tile_list(params).start(row + 1);
        } else {
            matrix = is_unsorted_stray(params, row) ? 0 : unsorted_id(params, row);
            first_m = row;
            end_m = row + 1;
        }
    }
};

// A, as a tile sees it.
DEVICE Tensor activations_of(const MatmulParams& params, u32 matrix, u32 end_m) {
    Tensor a = params.a.matrix(matrix);
    a.row_step = a.rows > 1;
    a.rows = end_m;
    a.row_map = !is_sorted(params) ? nullptr : RouteTable{params.table}.row(params.sources_row);
    return a;
}

template <class Of> constexpr bool IS_GATHERED = ROUTED && IS_SAME<Of, A>;

template <bool GATHERED> DEVICE u32 stored_row(const Tensor& tensor, u32 row) {
    return !GATHERED ? row : tensor.row_map ? tensor.row_map[row] : row * tensor.row_step;
}

DEVICE u32 output_row(const MatmulParams& params, u32 m) {
    return ROUTED && is_sorted(params) ? RouteTable{params.table}.routes()[m] : m;
}
