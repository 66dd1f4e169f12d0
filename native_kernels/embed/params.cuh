// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct EmbedCall {
    Tensor table;
    Plane places;
    Plane ids;
    Tensor out;
    Plane fault_record;
};
static_assert(sizeof(EmbedCall) == 312);

#endif
