// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct MatmulParams {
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
    Plane total;
    Plane column_arrivals;
    u32 weights_are_settled;
};
static_assert(sizeof(MatmulParams) == 728);

#endif
