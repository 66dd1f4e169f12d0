// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef PARAMS_CUH
#define PARAMS_CUH

#include "lib/types.cuh"

struct RopeCall {
    Plane queries;
    Plane out;
    Plane keys;
    Plane values;
    Tensor key_cache;
    Tensor value_cache;
    Plane positions;
    Plane turns;
    Plane query_weight;
    Plane key_weight;
    Plane fault_record;
    u32 tokens;
    u32 query_heads;
    u32 kv_heads;
    u32 capacity;
    float gain;
    float epsilon;
};
static_assert(sizeof(RopeCall) == 480);

#endif
