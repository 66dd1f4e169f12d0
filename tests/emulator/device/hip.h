// The builtins of clang's AMD target that the kernels use. A chip has only its own matrix instructions.

#include "machine.h"

#define amdgpu_flat_work_group_size(...)
#define amdgpu_waves_per_eu(...)

#define __builtin_amdgcn_workitem_id_x() emulator::thread_index.x
#define __builtin_amdgcn_workgroup_id_x() emulator::block_index.x
#define __builtin_amdgcn_workgroup_size_x() emulator::block_size.x
#define __builtin_amdgcn_grid_size_x() (emulator::grid_size.x * emulator::block_size.x)
#define __builtin_amdgcn_s_barrier() emulator::barrier(0, 0)
#define __builtin_amdgcn_wave_barrier() emulator::sync_wave()
#define __builtin_amdgcn_ds_bpermute(ADDRESS, VALUE) emulator::shuffle(VALUE, (ADDRESS) / 4)
#define __builtin_amdgcn_logf(X) __builtin_log2f(emulator::flushed(X))
#define __builtin_amdgcn_exp2f(X) emulator::flushed(__builtin_exp2f(emulator::flushed(X)))
#define __builtin_amdgcn_rcpf(X) emulator::flushed(1 / emulator::flushed(X))

// One thread runs at a time, so every access is atomic and ordered.
#define __builtin_amdgcn_fence(ORDER, SCOPE)
#define __builtin_amdgcn_atomic_inc32(AT, LAST, ORDER, SCOPE) emulator::count_round(AT, LAST)
#define __hip_atomic_fetch_add(AT, VALUE, ORDER, SCOPE) __atomic_fetch_add(AT, VALUE, ORDER)
#define __hip_atomic_fetch_max(AT, VALUE, ORDER, SCOPE) __atomic_fetch_max(AT, VALUE, ORDER)

inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned indices) {
    if (indices & 0xF8F8F8F8) emulator::fault("v_perm_b32's sign and constant selectors are not emulated");
    const emulator::u64 bytes = emulator::u64(high) << 32 | low;
    unsigned result = 0;
    for (unsigned i = 0; i < 4; i++) result |= (bytes >> (indices >> 8 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}

namespace amd {

using namespace emulator;

#if defined(__GFX9__)
constexpr Layout LAYOUT = Layout::Cdna;
#elif defined(__GFX11__)
constexpr Layout LAYOUT = Layout::Rdna3;
#else
constexpr Layout LAYOUT = Layout::Rdna4;
#endif

#if defined(__gfx942__)
constexpr Type Fp8 = Type::E4M3Fnuz, Bf8 = Type::E5M2Fnuz;
#else
constexpr Type Fp8 = Type::E4M3, Bf8 = Type::E5M2;
#endif
constexpr Type F32 = Type::F32, F16 = Type::F16, Bf16 = Type::Bf16, Int8 = Type::Int8;

#if defined(__gfx90a__)
constexpr bool FLUSHES_16_BITS = true;
#else
constexpr bool FLUSHES_16_BITS = false;
#endif

// One lane's registers of an operand.
template <u32 ROWS, u32 K, Type TYPE> struct Registers {
    static constexpr u32 BYTES = TYPE == F32 ? 4 : TYPE == F16 || TYPE == Bf16 ? 2 : 1;
    static constexpr u32 LANES = LAYOUT == Layout::Cdna ? 64 : LAYOUT == Layout::Rdna3 ? 16 : 32;
    u32 word[ROWS * K * BYTES / LANES / 4];
};

template <u32 ROWS, u32 K, Type A, Type B, class Sums>
Sums issue(Registers<ROWS, K, A> a, Registers<ROWS, K, B> b, Sums sums, int = 0, int = 0, int = 0) {
    const bool flushes = FLUSHES_16_BITS && (A == F16 || A == Bf16);
    multiply({LAYOUT, ROWS, ROWS, K, A, B, A == Int8 ? Type::I32 : F32, flushes}, {&a, &b, &sums});
    return sums;
}

template <u32 ROWS, u32 K, class Sums>
Sums issue_scaled(Registers<ROWS, K, Fp8> a, Registers<ROWS, K, Fp8> b, Sums sums, u32 type_a, u32 type_b, u32 byte_a, u32 scales_a,
                  u32 byte_b, u32 scales_b) {
    if (type_a > 1 || type_b > 1) fault("6-bit and 4-bit operands are not emulated");
    const MatrixInstruction instruction = {Layout::CdnaScaled, ROWS, ROWS, K, type_a ? Bf8 : Fp8, type_b ? Bf8 : Fp8, F32};
    multiply(instruction, {&a, &b, &sums, scales_a >> 8 * byte_a, scales_b >> 8 * byte_b});
    return sums;
}

template <class Sums> Sums issue_integers(bool a_is_signed, Registers<16, 16, Int8> a, bool b_is_signed, Registers<16, 16, Int8> b, Sums sums, bool clamps) {
    if (!a_is_signed || !b_is_signed || clamps) fault("unsigned and clamped WMMA are not emulated");
    return issue(a, b, sums);
}

}  // namespace amd

#define EMULATED(NAME, ...) \
    template <class... Arguments> auto __builtin_amdgcn_##NAME(Arguments... arguments) { return amd::__VA_ARGS__(arguments...); }
#define EMULATED_PAIR(NAME, ROWS, K, A, B) EMULATED(NAME, issue<ROWS, K, amd::A, amd::B>)
#define EMULATED_ONE(NAME, ROWS, K, TYPE) EMULATED_PAIR(NAME, ROWS, K, TYPE, TYPE)
#define EMULATED_FP8(NAME, END, ROWS, K)                  \
    EMULATED_PAIR(NAME##_fp8_fp8##END, ROWS, K, Fp8, Fp8) \
    EMULATED_PAIR(NAME##_fp8_bf8##END, ROWS, K, Fp8, Bf8) \
    EMULATED_PAIR(NAME##_bf8_fp8##END, ROWS, K, Bf8, Fp8) \
    EMULATED_PAIR(NAME##_bf8_bf8##END, ROWS, K, Bf8, Bf8)

#if defined(__GFX9__)
EMULATED_ONE(mfma_f32_32x32x2f32, 32, 2, F32)
EMULATED_ONE(mfma_f32_16x16x4f32, 16, 4, F32)
EMULATED_ONE(mfma_f32_32x32x8f16, 32, 8, F16)
EMULATED_ONE(mfma_f32_16x16x16f16, 16, 16, F16)
#endif

#if defined(__gfx908__)
EMULATED_ONE(mfma_f32_32x32x4bf16, 32, 4, Bf16)
EMULATED_ONE(mfma_f32_16x16x8bf16, 16, 8, Bf16)
#elif defined(__GFX9__)
EMULATED_ONE(mfma_f32_32x32x8bf16_1k, 32, 8, Bf16)
EMULATED_ONE(mfma_f32_16x16x16bf16_1k, 16, 16, Bf16)
#endif

#if defined(__gfx908__) || defined(__gfx90a__)
EMULATED_ONE(mfma_i32_32x32x8i8, 32, 8, Int8)
EMULATED_ONE(mfma_i32_16x16x16i8, 16, 16, Int8)
#elif defined(__GFX9__)
EMULATED_ONE(mfma_i32_32x32x16_i8, 32, 16, Int8)
EMULATED_ONE(mfma_i32_16x16x32_i8, 16, 32, Int8)
EMULATED_FP8(mfma_f32_32x32x16, , 32, 16)
EMULATED_FP8(mfma_f32_16x16x32, , 16, 32)
#endif

#if defined(__gfx950__)
EMULATED_ONE(mfma_f32_32x32x16_f16, 32, 16, F16)
EMULATED_ONE(mfma_f32_16x16x32_f16, 16, 32, F16)
EMULATED_ONE(mfma_f32_32x32x16_bf16, 32, 16, Bf16)
EMULATED_ONE(mfma_f32_16x16x32_bf16, 16, 32, Bf16)
EMULATED_ONE(mfma_i32_32x32x32_i8, 32, 32, Int8)
EMULATED_ONE(mfma_i32_16x16x64_i8, 16, 64, Int8)
EMULATED(mfma_scale_f32_32x32x64_f8f6f4, issue_scaled<32, 64>)
EMULATED(mfma_scale_f32_16x16x128_f8f6f4, issue_scaled<16, 128>)
#elif defined(__GFX11__)
EMULATED_ONE(wmma_f32_16x16x16_f16_w32, 16, 16, F16)
EMULATED_ONE(wmma_f32_16x16x16_bf16_w32, 16, 16, Bf16)
EMULATED(wmma_i32_16x16x16_iu8_w32, issue_integers)
#elif defined(__GFX12__)
EMULATED_ONE(wmma_f32_16x16x16_f16_w32_gfx12, 16, 16, F16)
EMULATED_ONE(wmma_f32_16x16x16_bf16_w32_gfx12, 16, 16, Bf16)
EMULATED(wmma_i32_16x16x16_iu8_w32_gfx12, issue_integers)
EMULATED_FP8(wmma_f32_16x16x16, _w32_gfx12, 16, 16)
#endif
