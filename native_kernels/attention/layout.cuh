// A block's work, and its shared memory. src/ops/attention/plan.rs has the same sizes.
//
// A row is one head of one token. The rows of a head of keys go token by token, so a group shares each load.

#pragma once

#include "constants.cuh"
#include "lib/codecs.cuh"
#include "params.cuh"

#if defined(__CUDA_ARCH__)
#include "attention/cuda/tile.cuh"
#else
#include "attention/hip/tile.cuh"
#endif

constexpr u32 TILE = 16;
constexpr u32 THREADS = ROW_WARPS * KEY_WARPS * WARP_SIZE;
// A block may have only half a tile of rows. The other half then holds anything, and is never looked at.
constexpr u32 TILED_ROWS = ROW_WARPS * ROW_TILES * TILE;
constexpr u32 OWN_ROWS = BLOCK_ROWS < TILE ? 1 : Tile::ROWS;
constexpr u32 STAGE_KEYS = KEY_WARPS * KEY_TILES * TILE;
constexpr u32 DIM_TILES = ceil_div(HEAD_DIM, TILE);
constexpr bool HAS_SCALES = CACHE != OPERAND;

// A thread moves a run of so many values, which is 16 bytes once it is in shared memory.
constexpr u32 RUN = 8;
// The padding puts eight neighbouring rows in different banks.
constexpr u32 ROW_BYTES = 2 * DIM_TILES * TILE + 16;

template <u32 ROWS> struct Operands {
    alignas(16) u8 bytes[ROWS * ROW_BYTES];

    DEVICE Words4& run(u32 row, u32 index) { return reinterpret_cast<Words4*>(bytes + row * ROW_BYTES)[index]; }
    DEVICE const u8* corner(u32 row, u32 dim_tile) const { return bytes + row * ROW_BYTES + dim_tile * 2 * TILE; }
};

struct Stage {
    Operands<STAGE_KEYS> keys, values;
    float key_scales[STAGE_KEYS], value_scales[STAGE_KEYS];
};

struct Inputs {
    Operands<TILED_ROWS> queries;
    // What turns a row's products into logits in base 2.
    float factors[TILED_ROWS];
    Stage stages[STAGES];
};

// A row's softmax over some of its keys: Σ weight · value and Σ weight, where a weight is 2^(logit - base).
struct alignas(16) Partial {
    float sums[DIM_TILES * TILE];
    float base, total;
    float padding[6];
};

using Partials = Partial[KEY_WARPS][BLOCK_ROWS];
static_assert(greatest(sizeof(Inputs), sizeof(Partials)) == SHARED_BYTES);

// The partials take the inputs' place.
DEVICE Inputs& shared_inputs() { return *reinterpret_cast<Inputs*>(shared_memory()); }
DEVICE Partials& shared_partials() { return *reinterpret_cast<Partials*>(shared_memory()); }

CONSTEXPR u32 next_power_of_two(u32 least) { return least <= 1 ? 1 : 2 * next_power_of_two(ceil_div(least, 2)); }

// How a block's threads share the runs of ROWS rows: each takes the same run of COUNT of them.
template <u32 ROWS> struct Sweep {
    static constexpr u32 LANES = greatest(next_power_of_two(2 * DIM_TILES), THREADS / greatest(ROWS, TILE));
    static constexpr u32 COUNT = ceil_div(ROWS * LANES, THREADS);

    static DEVICE u32 row(u32 turn) { return threadIdx.x / LANES + turn * (THREADS / LANES); }
    static DEVICE u32 run() { return threadIdx.x % LANES; }
    // A run that has a place but no values is padding, and holds zeros.
    static DEVICE bool has_place() { return run() < 2 * DIM_TILES; }
    static DEVICE bool has_values() { return run() < HEAD_DIM / RUN; }
};

// Later rows see more keys, so their blocks start first.
struct Block {
    u32 kv_head, split;
    // Which rows it has, among those of all heads of keys. Blocks that differ only in their split share this.
    u32 band;
    u32 first_row, rows;

    DEVICE explicit Block(const AttentionParams& params) {
        const u32 kv_heads = params.keys.batch, all_rows = params.tokens * GROUP;
        const u32 bands = ceil_div(all_rows, BLOCK_ROWS) * kv_heads;
        band = bands - 1 - blockIdx.x % bands;
        split = blockIdx.x / bands;
        kv_head = band % kv_heads;
        first_row = band / kv_heads * BLOCK_ROWS;
        rows = least(all_rows - first_row, BLOCK_ROWS);
    }

    // Rows past the last repeat its token.
    DEVICE u32 token(u32 row) const { return (first_row + least(row, rows - 1)) / GROUP; }
    DEVICE u32 head(u32 row) const { return kv_head * GROUP + (first_row + row) % GROUP; }
};
