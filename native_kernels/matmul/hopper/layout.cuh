// Which thread holds which sums.
//
// CONSUMERS warpgroups share a stage's rows of weights, and there are SLICES such sets, which take the stages in turn.
// A warpgroup has BANDS bands of 64 rows, by all of the block's activations, and each of its warps 16 rows of a band.
// For each octet of activations a lane has four sums: those of weight rows `quad` and `quad + 8`, by activation rows
// `2 * quad_lane + {0, 1}`.

#pragma once

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "matmul/tile_place.cuh"

constexpr u32 GROUP_WARPS = GROUP_THREADS / WARP_SIZE;
// The producer's warps that gather what TMA can't bring.
constexpr u32 GATHERERS = GROUP_WARPS - 1;
constexpr u32 WARP_ROWS = 16;
constexpr u32 BAND_ROWS = GROUP_WARPS * WARP_ROWS;
constexpr u32 PART_BANDS = WARP_N / WARP_ROWS;
constexpr u32 BANDS = PARTS * PART_BANDS;
constexpr u32 CONSUMERS = BLOCK_N / (PART_BANDS * BAND_ROWS);

// Where a gate's factors lie apart, a warpgroup has a band of each at the same rows.
CONSTEXPR u32 part_of(u32 band) { return PARTS == 1 ? 0 : band; }

// A lane's sums in one band, and in all.
constexpr u32 LANE_SUMS = BLOCK_M / 2;
constexpr u32 LANE_TOTALS = BANDS * LANE_SUMS;

DEVICE u32 thread_in_group() { return threadIdx.x % GROUP_THREADS; }

// The first row of a band within the block, of this warp within any band, and of the two together.
DEVICE u32 band_row(u32 consumer, u32 band) { return (consumer * PART_BANDS + (PARTS == 1 ? band : 0)) * BAND_ROWS; }
DEVICE u32 warp_row() { return thread_in_group() / WARP_SIZE * WARP_ROWS; }
DEVICE u32 warp_row(u32 consumer, u32 band) { return band_row(consumer, band) + warp_row(); }

// The row of activations and the row of weights of a lane's sum, where its warp's start at `first_m` and `first_n`.
DEVICE u32 sum_m(u32 first_m, u32 index) { return first_m + index / 4 * 8 + 2 * quad_lane() + index % 2; }
DEVICE u32 sum_n(u32 first_n, u32 index) { return first_n + quad() + index / 2 % 2 * 8; }
