// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

constexpr Element LOGITS = Element::F32;
constexpr u32 DRAWS = true;
constexpr u32 HAS_POSITIONS = true;
constexpr u32 ADVANCES = true;
constexpr u32 DIGITS = 4;
constexpr u32 COUNTING_STEPS = 4;
constexpr u32 STEPS = 8;
constexpr u32 STEP_WORDS = 516;
constexpr u32 SPAN = 2048;
constexpr u32 THREADS = 256;
constexpr u32 SHARED_BYTES = 4352;

#endif
