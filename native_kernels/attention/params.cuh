// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct AttentionParams {
    Plane queries;
    Tensor keys;
    Tensor values;
    Plane positions;
    Plane sinks;
    Plane out;
    Plane fault_record;
    float scale;
    u32 window;
    Plane partials;
    Plane arrivals;
    u32 tokens;
    u32 splits;
};
static_assert(sizeof(AttentionParams) == 424);

#endif
