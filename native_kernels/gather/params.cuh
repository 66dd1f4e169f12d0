// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct GatherCall {
    Tensor source;
    Plane columns;
    Tensor target;
    Plane experts;
    u32 repeats;
};
static_assert(sizeof(GatherCall) == 296);

#endif
