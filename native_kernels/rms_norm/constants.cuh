// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"

constexpr Element INPUT = Element::Bf16;
constexpr Element WEIGHT = Element::Bf16;
constexpr Element ROUNDING = Element::Bf16;
struct Output {
    static constexpr Element element = Element::E4M3;
    static constexpr Element scale = Element::E8M0;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 32;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr u32 HAS_RESIDUAL = true;
constexpr u32 ALIGNED = true;
constexpr u32 RUN = 8;
constexpr u32 MOST_THREADS = 1024;

#endif
