// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

struct Source {
    static constexpr Element element = Element::E4M3;
    static constexpr Element scale = Element::E8M0;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 32;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr Element TARGET = Element::Bf16;
constexpr u32 REORDERS = true;
constexpr u32 IS_ROUTED = false;

#endif
