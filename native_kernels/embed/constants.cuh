// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

struct Table {
    static constexpr Element element = Element::Int4;
    static constexpr Element scale = Element::Bf16;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 128;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr Element OUTPUT = Element::Bf16;
constexpr u32 REORDERS = false;

#endif
