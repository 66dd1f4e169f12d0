// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct SamplePass {
    Plane logits;
    Plane positions;
    Plane advanced;
    Plane ids;
    Plane fault_record;
    u32 vocabulary;
    float temperature;
    u32 top_k;
    float top_p;
    u32 seed_low;
    u32 seed_high;
    Plane work;
    u32 step;
};
static_assert(sizeof(SamplePass) == 176);

#endif
