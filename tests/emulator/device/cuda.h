// CUDA's built-in names, and the PTX instructions that the kernels' inline assembly is translated to.

#include "machine.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define copysignf __builtin_copysignf
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define blockDim emulator::block_size
#define gridDim emulator::grid_size
#define expf __builtin_expf
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define rintf __builtin_rintf
#define sqrtf __builtin_sqrtf
#define __uint_as_float(BITS) __builtin_bit_cast(float, unsigned(BITS))
#define __float_as_uint(VALUE) __builtin_bit_cast(unsigned, float(VALUE))

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const emulator::u64 bytes = emulator::u64(high) << 32 | low;
    unsigned result = 0;
    for (unsigned i = 0; i < 4; i++) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}

inline void __syncthreads() { emulator::barrier(0, 0); }
inline void __syncwarp() { emulator::sync_wave(); }

template <class Value> Value __shfl_sync(unsigned, Value value, unsigned lane) {
    return __builtin_bit_cast(Value, emulator::shuffle(__builtin_bit_cast(unsigned, value), lane));
}

template <class Value> Value __shfl_xor_sync(unsigned mask, Value value, unsigned bits) {
    return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

inline unsigned __cvta_generic_to_shared(const void* pointer) { return emulator::shared_address(pointer); }

// One thread runs at a time, so every access is atomic and ordered.
inline void __threadfence() {}
inline unsigned atomicAdd(unsigned* at, unsigned value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
inline unsigned atomicMax(unsigned* at, unsigned value) { return __atomic_fetch_max(at, value, __ATOMIC_RELAXED); }
inline unsigned atomicInc(unsigned* at, unsigned last) { return emulator::count_round(at, last); }

// An instruction's name has underscores for its dots. Using one that is missing here is a fault.
namespace ptx {

using namespace emulator;

// A list in braces.
struct Registers {
    const void* const* at;
    u32 count;

    template <u32 COUNT> Registers(const void* const (&list)[COUNT]) : at(list), count(COUNT) {}

    u16& half(u32 i) const { return *static_cast<u16*>(const_cast<void*>(at[i])); }
    void read(u32* words) const {
        for (u32 i = 0; i < count; i++) __builtin_memcpy(words + i, at[i], 4);
    }
    void write(const u32* words) const {
        for (u32 i = 0; i < count; i++) __builtin_memcpy(const_cast<void*>(at[i]), words + i, 4);
    }
};

inline void mov_b32(Registers halves, u32 word) {
    for (u32 i = 0; i < 2; i++) halves.half(i) = word >> 16 * i;
}
inline void mov_b32(u32& word, Registers halves) { word = halves.half(0) | halves.half(1) << 16; }

inline void lop3_b32(u32& result, u32 a, u32 b, u32 c, u32 table) {
    result = 0;
    for (u32 row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
}

// A selector with its top bit set fills its byte with the sign of the one that it picks.
inline void prmt_b32(u32& result, u32 low, u32 high, u32 selector) {
    result = __byte_perm(low, high, selector);
    for (u32 i = 0; i < 4; i++)
        if (selector >> 4 * i & 8) result = result >> 8 * i & 0x80 ? result | 0xFFu << 8 * i : result & ~(0xFFu << 8 * i);
}

inline void setp_ne_u32(u32& predicate, u32 a, u32 b) { predicate = a != b; }
inline void selp_u32(u32& result, u32 yes, u32 no, u32 predicate) { result = predicate ? yes : no; }

inline double low(Type type, u32 pair) { return decode(type, pair & 0xFFFF); }
inline double high(Type type, u32 pair) { return decode(type, pair >> 16); }
inline u32 pair(Type type, double high, double low) { return encode(type, high) << 16 | encode(type, low); }

inline void fma_rn_f16x2(u32& result, u32 a, u32 b, u32 c) { result = pair_fma(Type::F16, a, b, c); }
inline void cvt_f32_f16(float& result, u16 bits) { result = decode(Type::F16, bits); }
inline void cvt_rn_f16_f32(u16& result, float value) { result = encode(Type::F16, value); }
inline void lg2_approx_ftz_f32(float& result, float x) { result = __builtin_log2f(flushed(x)); }
inline void ex2_approx_ftz_f32(float& result, float x) { result = flushed(__builtin_exp2f(flushed(x))); }
inline void rcp_approx_ftz_f32(float& result, float x) { result = flushed(1 / flushed(x)); }

#if __CUDA_ARCH__ >= 800
inline void fma_rn_bf16x2(u32& result, u32 a, u32 b, u32 c) { result = pair_fma(Type::Bf16, a, b, c); }

inline u32 pair_max(Type t, u32 a, u32 b) { return pair(t, __builtin_fmax(high(t, a), high(t, b)), __builtin_fmax(low(t, a), low(t, b))); }
inline u32 pair_max_abs(Type t, u32 a, u32 b) { return pair_max(t, a & 0x7FFF7FFF, b & 0x7FFF7FFF) | ((a ^ b) & 0x80008000); }

inline void max_f16x2(u32& result, u32 a, u32 b) { result = pair_max(Type::F16, a, b); }
inline void max_bf16x2(u32& result, u32 a, u32 b) { result = pair_max(Type::Bf16, a, b); }
inline void max_xorsign_abs_f16x2(u32& result, u32 a, u32 b) { result = pair_max_abs(Type::F16, a, b); }
inline void max_xorsign_abs_bf16x2(u32& result, u32 a, u32 b) { result = pair_max_abs(Type::Bf16, a, b); }

inline void cvt_rn_f16x2_f32(u32& result, float high, float low) { result = pair(Type::F16, high, low); }
inline void cvt_rn_bf16x2_f32(u32& result, float high, float low) { result = pair(Type::Bf16, high, low); }
#endif

#if defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL) || defined(__CUDA_ARCH_FEAT_SM121_ALL)
inline void cvt_rn_satfinite_e2m1x2_f32(u32& byte, float high, float low) { byte = encode(Type::E2M1, high) << 4 | encode(Type::E2M1, low); }
inline void cvt_u32_u8(u32& word, u32 byte) { word = byte & 0xFF; }
#endif

#if __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && NVRTC_VERSION >= 12010)
inline void cvt_rn_satfinite_e4m3x2_f32(u16& result, float high, float low) { result = encode(Type::E4M3, high) << 8 | encode(Type::E4M3, low); }
inline void cvt_rn_satfinite_e5m2x2_f32(u16& result, float high, float low) { result = encode(Type::E5M2, high) << 8 | encode(Type::E5M2, low); }
inline void cvt_rn_f16x2_e4m3x2(u32& result, u16 codes) {
    result = pair(Type::F16, decode(Type::E4M3, codes >> 8), decode(Type::E4M3, codes & 0xFF));
}
#endif

inline void bar_sync(u32 id, u32 threads) { barrier(id, threads); }
inline void bar_red_or_pred(u32& any, u32 id, u32 threads, u32 vote) { any = barrier(id, threads, vote); }
inline void prefetch_global_L2(u64) {}
inline void atom_acq_rel_gpu_global_add_u32(u32& before, u64 at, u32 value) { before = atomicAdd(reinterpret_cast<u32*>(at), value); }

inline void ld_global_cg_v4_u32(Registers result, u64 address) {
    if (address % 16 != 0) fault("a misaligned load");
    result.write(reinterpret_cast<const u32*>(address));
}

inline void ld_global_cs_v4_u32(Registers result, u64 address) { ld_global_cg_v4_u32(result, address); }

#if __CUDA_ARCH__ >= 800
inline void cp_async_ca_shared_global(u32 to, u64 from, u32 bytes, u32 valid) { start_copy(to, from, bytes, valid); }
inline void cp_async_cg_shared_global_L2__128B(u32 to, u64 from, u32 bytes, u32 valid) { start_copy(to, from, bytes, valid); }
inline void cp_async_commit_group() { commit_copies(); }
inline void cp_async_wait_group(u32 pending) { wait_for_copies(pending); }
#endif

inline void ldmatrix(const Registers& result, u32 address, bool transposed) {
    u32 words[4];
    load_matrices(words, address, transposed);
    result.write(words);
}

inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Registers result, u32 address) { ldmatrix(result, address, false); }
inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(Registers result, u32 address) { ldmatrix(result, address, true); }

inline void mma(const MatrixInstruction& instruction, const Registers& d, const Registers& a, const Registers& b, const Registers& c,
                MatrixOperands operands = {}) {
    u32 rows[4], cols[4], sums[4];
    a.read(rows), b.read(cols), c.read(sums);
    operands.a = rows, operands.b = cols, operands.sums = sums;
    multiply(instruction, operands);
    d.write(sums);
}

#define EMULATED_MMA(M, K, TYPES, SUMS, A, B)                                                                           \
    inline void mma_sync_aligned_m##M##n8k##K##_row_col_##TYPES(Registers d, Registers a, Registers b, Registers c) { \
        mma({Layout::Nvidia, M, 8, K, Type::A, Type::B, Type::SUMS}, d, a, b, c);                                     \
    }

EMULATED_MMA(16, 8, f16_f16_f16_f16, F16, F16, F16)
EMULATED_MMA(16, 8, f32_f16_f16_f32, F32, F16, F16)
EMULATED_MMA(8, 16, s32_s8_s8_s32, I32, Int8, Int8)
#if __CUDA_ARCH__ >= 800
EMULATED_MMA(16, 16, f16_f16_f16_f16, F16, F16, F16)
EMULATED_MMA(16, 16, f32_f16_f16_f32, F32, F16, F16)
EMULATED_MMA(16, 16, f32_bf16_bf16_f32, F32, Bf16, Bf16)
EMULATED_MMA(16, 32, s32_s8_s8_s32, I32, Int8, Int8)
#endif
#if __CUDA_ARCH__ >= 890 && NVRTC_VERSION >= 12040
EMULATED_MMA(16, 32, f32_e4m3_e4m3_f32, F32, E4M3, E4M3)
EMULATED_MMA(16, 32, f32_e4m3_e5m2_f32, F32, E4M3, E5M2)
EMULATED_MMA(16, 32, f32_e5m2_e4m3_f32, F32, E5M2, E4M3)
EMULATED_MMA(16, 32, f32_e5m2_e5m2_f32, F32, E5M2, E5M2)
#endif

// Each operand's scales come with a selector: their first byte, and their thread.
#define EMULATED_SCALED_MMA(K, KIND, COUNT, TYPES, A, B)                                                                      \
    inline void mma_sync_aligned_m16n8k##K##_row_col_kind__##KIND##_block_scale_scale_vec__##COUNT##X_f32_##TYPES(           \
        Registers d, Registers a, Registers b, Registers c, u32 scales_a, Registers of_a, u32 scales_b, Registers of_b) {    \
        mma({Layout::Nvidia, 16, 8, K, Type::A, Type::B, Type::F32, false, COUNT}, d, a, b, c,                               \
            {0, 0, 0, scales_a >> 8 * of_a.half(0), scales_b >> 8 * of_b.half(0), of_a.half(1), of_b.half(1)});              \
    }

#if defined(__CUDA_ARCH_FEAT_SM120_ALL) || defined(__CUDA_ARCH_FEAT_SM121_ALL)
EMULATED_SCALED_MMA(32, mxf8f6f4, 1, e4m3_e4m3_f32_ue8m0, E4M3, E4M3)
EMULATED_SCALED_MMA(32, mxf8f6f4, 1, e4m3_e5m2_f32_ue8m0, E4M3, E5M2)
EMULATED_SCALED_MMA(32, mxf8f6f4, 1, e5m2_e4m3_f32_ue8m0, E5M2, E4M3)
EMULATED_SCALED_MMA(32, mxf8f6f4, 1, e5m2_e5m2_f32_ue8m0, E5M2, E5M2)
EMULATED_SCALED_MMA(64, mxf4, 2, e2m1_e2m1_f32_ue8m0, E2M1, E2M1)
EMULATED_SCALED_MMA(64, mxf4nvf4, 4, e2m1_e2m1_f32_ue4m3, E2M1, E2M1)
#endif

}  // namespace ptx

#if __CUDA_ARCH__ >= 900
#include "hopper.h"
#endif
