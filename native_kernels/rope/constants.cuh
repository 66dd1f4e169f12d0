// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

constexpr Element INPUT = Element::Bf16;
constexpr Element WEIGHT = Element::Bf16;
struct Cache {
    static constexpr Element element = Element::Int8;
    static constexpr Element scale = Element::F32;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 2147483648;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr u32 NORMALIZES = true;
constexpr u32 APPENDS = true;
constexpr u32 HEAD_DIM = 128;
constexpr u32 ROTATED = 128;
constexpr u32 HALF = 64;
constexpr u32 THREADS = 128;

#endif
