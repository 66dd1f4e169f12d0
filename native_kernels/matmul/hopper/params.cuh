// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct WidenParams {
    Tensor a;
    Tensor b;
    Plane wide_a;
    Plane wide_b;
};
static_assert(sizeof(WidenParams) == 288);
#include "lib/types.cuh"

struct SplitParams {
    Tensor a;
    Plane terms;
    Plane sums;
};
static_assert(sizeof(SplitParams) == 168);
#include "lib/cuda/async.cuh"

struct MatmulParams {
    TensorMap activations;
    TensorMap last_activations;
    TensorMap weights;
    TensorMap last_weights;
    TensorMap up_weights;
    TensorMap out_map;
    TensorMap short_out_map;
    Tensor a;
    Tensor b;
    Plane out;
    Plane bias;
    Plane addend;
    float alpha;
    Tensor up;
    Plane out_scale;
    u32 first_up_row;
    float swiglu_limit;
    float swiglu_alpha;
    Plane table;
    Plane unsorted_ids;
    Plane fault_record;
    u32 id_bits;
    u32 ids_are_signed;
    u32 follows_matmul;
    Plane route_weights;
    u32 sources_row;
    u32 tiles_row;
    u32 most_tiles;
    u32 tokens;
    u32 top;
    u32 tiles_m;
    u32 tiles_n;
    u32 tile_order;
    Plane partial_sums;
    Plane arrivals;
    Plane activation_sums;
    Plane total;
    Plane column_arrivals;
    Plane staged_a;
    u32 staged_row_bytes;
    u32 tile_m;
    u32 tile_stages;
    u32 whole_tiles;
    u32 cut_stages;
    u32 cutting_clusters;
    u32 most_cuts;
    u32 out_is_aligned;
    u32 evicts_weights;
};
static_assert(sizeof(MatmulParams) == 1728);

#endif
