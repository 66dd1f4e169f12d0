// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

constexpr Element QUERY = Element::Bf16;
constexpr Element CACHE = Element::Bf16;
constexpr Element OPERAND = Element::Bf16;
constexpr Element OUTPUT = Element::Bf16;
constexpr Element SINK = Element::None;
constexpr u32 HEAD_DIM = 128;
constexpr u32 GROUP = 4;
constexpr u32 ALIGNED = true;
constexpr u32 BLOCK_ROWS = 8;
constexpr u32 ROW_WARPS = 1;
constexpr u32 ROW_TILES = 1;
constexpr u32 KEY_WARPS = 4;
constexpr u32 KEY_TILES = 1;
constexpr u32 STAGES = 3;
constexpr u32 UNSPLIT_STEPS = 4;
constexpr u32 SHARED_BYTES = 110400;

#endif
