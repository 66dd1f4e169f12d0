// A copy for editors, which `tests/run update` writes. No kernel is compiled with it.

#ifndef CONSTANTS_CUH
#define CONSTANTS_CUH

#include "lib/element_table.cuh"
#include "lib/types.cuh"
#include "matmul/types.cuh"

struct A {
    static constexpr Element element = Element::E4M3;
    static constexpr Element scale = Element::E8M0;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 32;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
struct B {
    static constexpr Element element = Element::E4M3;
    static constexpr Element scale = Element::E8M0;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 1;
    static constexpr u32 block_cols = 32;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 16;
};
constexpr u32 A_TERMS = 1;
constexpr u32 B_TERMS = 1;
struct Result {
    static constexpr Element element = Element::Bf16;
    static constexpr Element scale = Element::None;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 2147483648;
    static constexpr u32 block_cols = 2147483648;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr Element OUTPUT = Element::Bf16;
constexpr Element BIAS = Element::None;
constexpr Element ADDEND = Element::None;
constexpr Pairing PAIRING = Pairing::None;
constexpr Activation GATE = Activation::None;
constexpr u32 CLAMPS = false;
constexpr u32 ROUTED = false;
constexpr Element ROUTE_WEIGHT = Element::None;
constexpr u32 TALLEST_COMBINING_TILE = 64;
constexpr Element TOTAL_ADDEND = Element::None;
#define HAS_COMBINE_KERNEL 0
constexpr Activation ACTIVATION = Activation::None;
constexpr u32 BLOCK_M = 256;
constexpr u32 BLOCK_N = 128;
constexpr u32 BLOCK_K = 64;
constexpr u32 WARP_N = 16;
constexpr Scales SCALES = Scales::Operand;
constexpr Store STORE = Store::Shuffle;
constexpr u32 STAGES = 4;
struct StagedA {
    static constexpr Element element = Element::Bf16;
    static constexpr Element scale = Element::None;
    static constexpr Shift shift = Shift::None;
    static constexpr u32 block_rows = 2147483648;
    static constexpr u32 block_cols = 2147483648;
    static constexpr u32 transposed = false;
    static constexpr u32 alignment = 16;
    static constexpr u32 fragment_bits = 0;
};
constexpr Element OPERAND = Element::Bf16;
constexpr u32 CLUSTER = 2;
constexpr u32 GROUP_K = 64;
constexpr u32 STEP_K = 32;
constexpr u32 STAGING_BYTES = 16384;
constexpr u32 KEPT_LIST_WORDS = 0;
constexpr u32 SHARED_BYTES = 201728;
constexpr u32 SLICES = 1;
constexpr u32 LEAST_TILE_M = 256;
constexpr u32 TILE_M_STEP = 16;
constexpr u32 PIECE_M = 256;
constexpr u32 PIECES_IN_FLIGHT = 2;
constexpr u32 LAP_STAGES = 1;
constexpr u32 PRODUCER_REGISTERS = 40;
constexpr u32 CONSUMER_REGISTERS = 232;
constexpr u32 BY_WARPS = 0;
constexpr u32 TRIMS_ACTIVATIONS = 0;
constexpr u32 TRIMS_WEIGHTS = 0;
constexpr u32 SWAPPED = 0;
#define SPLITS_A 0
#define WIDENS_A 1
#define WIDENS_B 0
#define IN_CLUSTERS 1
#define FOR_EACH_WIDTH(DO, ...) DO(256, __VA_ARGS__)
#define WGMMA_TYPES "k16.f32.bf16.bf16"
using StagedB = B;

#endif
