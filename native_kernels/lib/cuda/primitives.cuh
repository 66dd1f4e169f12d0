// NVIDIA's instructions, under the names that the common code uses.

#pragma once

#include "lib/element.cuh"
#include "lib/register_copies.cuh"
#include "lib/soft_bf16.cuh"
#include "lib/types.cuh"

constexpr u32 WARP_SIZE = 32;

// Turing has no instruction for bf16, none that copies to shared memory, and smaller ones for matrices.
constexpr bool IS_TURING = __CUDA_ARCH__ < 800;

template <class Value, u32 COUNT> struct alignas(sizeof(Value) * COUNT) Packed {
    Value values[COUNT];

    DEVICE Value& operator[](u32 i) { return values[i]; }
};

DEVICE u32 lane_id() { return threadIdx.x % WARP_SIZE; }
DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
template <class Value> DEVICE Value shuffle(Value value, u32 lane) { return __shfl_sync(~0u, value, lane); }
template <class Value> DEVICE Value shuffle_xor(Value value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }

// `value`, in a register of its own. The compiler may otherwise work it out again in every turn of a loop.
// Every lane calls this together.
DEVICE u32 held(u32 value) { return shuffle(value, lane_id()); }
DEVICE const u8* held(const u8* address) {
    // Its plain loads must be seen to be from global memory.
    if constexpr (IS_TURING) return address;
    return reinterpret_cast<const u8*>(u64(held(u32(u64(address) >> 32))) << 32 | held(u32(u64(address))));
}

// Each nibble of `selector` picks one of the eight bytes of `low` and `high`.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

// The same, with a byte for each index.
DEVICE u32 look_up_bytes(u32 low, u32 high, u32 indices) { return permute_bytes(low, high, permute_bytes(indices | indices >> 4, 0, 0x4420)); }

// (x & mask) ^ flip, in one instruction.
DEVICE u32 mask_and_flip(u32 x, u32 mask, u32 flip) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(x), "r"(mask), "r"(flip));
    return result;
}

// Correctly rounded, and never contracted into a fused multiply-add.
DEVICE float exact_add(float a, float b) { return __fadd_rn(a, b); }
DEVICE float exact_multiply(float a, float b) { return __fmul_rn(a, b); }
DEVICE float exact_divide(float a, float b) { return __fdiv_rn(a, b); }

// Within two units in the last place, with subnormals taken as 0.
DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Near 1, the error is instead up to 2^-22.
DEVICE float quick_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float f16_to_float(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
    return value;
}

DEVICE u32 round_to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Two f16 or two bf16 in a word, rounded to nearest even. NaN becomes 0x7FFF.
template <Element TYPE> DEVICE u32 pack_pair(float low, float high) {
    u32 pair;
    if constexpr (IS_TURING && TYPE == Element::F16) pair = permute_bytes(round_to_f16(low), round_to_f16(high), 0x5410);
    else if constexpr (IS_TURING) pair = high_halves(round_to_bf16(low), round_to_bf16(high));
    else if constexpr (TYPE == Element::F16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

template <Element TYPE> DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
    u32 pair;
    if constexpr (TYPE == Element::F16) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    else if constexpr (IS_TURING) pair = pack_pair<TYPE>(fmaf(low_bf16(a), low_bf16(b), low_bf16(c)), fmaf(high_bf16(a), high_bf16(b), high_bf16(c)));
    else asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

// One half of a pair, twice. Written so, the instruction that uses it selects the half itself.
template <u32 HALF> DEVICE u32 both_halves(u32 pair) {
    u16 halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[HALF]));
    return pair;
}

// sm_80 has no other bf16 arithmetic than the fused multiply-add.
template <Element TYPE> DEVICE u32 pair_multiply(u32 a, u32 b) { return pair_fma<TYPE>(a, b, 0x80008000); }
template <Element TYPE> DEVICE u32 pair_subtract(u32 a, u32 b) {
    return pair_fma<TYPE>(b, TYPE == Element::F16 ? 0xBC00BC00 : 0xBF80BF80, a);
}

// In each half, the value of greater magnitude, ignoring NaN. Its sign means nothing.
template <Element TYPE> DEVICE u32 pair_peak(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 860
    if constexpr (TYPE == Element::F16) asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#elif __CUDA_ARCH__ >= 800
    a &= 0x7FFF7FFF, b &= 0x7FFF7FFF;
    if constexpr (TYPE == Element::F16) asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
    // As signed integers, this offset keeps the magnitudes in order and wraps NaN round to below them all.
    constexpr u32 OFFSET = TYPE == Element::F16 ? 0x03FF03FF : 0x007F007F;
    a = (a & 0x7FFF7FFF) + OFFSET, b = (b & 0x7FFF7FFF) + OFFSET;
    a = high_halves(greatest(int(a << 16), int(b << 16)), greatest(int(a), int(b))) - OFFSET;
#endif
    return a;
}

constexpr bool HAS_FP8_CONVERSION = __CUDA_ARCH__ >= 890;
constexpr bool FP8_IS_FNUZ = false;

// Four 8-bit floats in a word, rounded to nearest even and saturated. NaN becomes 0x7F.
template <Element TYPE> DEVICE u32 pack_fp8(const float (&values)[4]) {
    u32 word = 0;
#if __CUDA_ARCH__ >= 890
    u16 pairs[2];
    UNROLL for (u32 i = 0; i < 2; i++) {
        const float low = values[2 * i], high = values[2 * i + 1];
        if constexpr (TYPE == Element::E4M3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pairs[i]) : "f"(low), "f"(high));
        else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pairs[i]) : "f"(low), "f"(high));
    }
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(pairs[0]), "h"(pairs[1]));
#endif
    return word;
}

#if defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL) || defined(__CUDA_ARCH_FEAT_SM121_ALL)
constexpr bool HAS_FP4_CONVERSION = true;
#else
constexpr bool HAS_FP4_CONVERSION = false;
#endif

// To the nearest even e2m1, saturated. NaN becomes 6.
DEVICE u32 round_to_fp4(float value) {
    u32 twice;
    asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %1; cvt.u32.u8 %0, pair; }" : "=r"(twice) : "f"(value));
    return twice & 0xF;
}

struct TwoPairs {
    u32 low, high;
};

DEVICE TwoPairs e4m3_to_f16(u32 codes) {
    TwoPairs pairs = {};
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
        : "=r"(pairs.low), "=r"(pairs.high)
        : "r"(codes));
#endif
    return pairs;
}

// In a unit of a prepared weight, which lane and which of its registers holds a register's worth of a row: a column.
struct Unit {
    static DEVICE u32 lane(u32 row, u32 column) { return row % 8 * 4 + column % 4; }
    static DEVICE u32 reg(u32 row, u32 column) { return column / 4 * 2 + row / 8; }
    static DEVICE u32 row(u32 lane, u32 reg) { return lane / 4 + reg % 2 * 8; }
    static DEVICE u32 column(u32 lane, u32 reg) { return reg / 2 * 4 + lane % 4; }
};

DEVICE u8* shared_memory() {
    extern __shared__ __align__(128) u8 dynamic_shared[];
    return dynamic_shared;
}

// A barrier among the THREADS consecutive threads of one team.
template <u32 THREADS> DEVICE void sync_team(u32 team) {
    if constexpr (THREADS == WARP_SIZE) __syncwarp();
    else asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "n"(THREADS) : "memory");
}

// Starts a copy of BYTES to shared memory. All but the first `valid` are written as zeros, and not read.
template <u32 BYTES> DEVICE void copy_async(u8* target, const u8* source, u32 valid) {
    const u32 address = __cvta_generic_to_shared(target);
    if constexpr (IS_TURING)
        copy_at_once<Packed<u32, BYTES / 4>>(target, source, valid);
    else if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(valid));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(source), "r"(valid), "n"(BYTES));
}

constexpr bool HAS_CHEAP_BRANCHES = true;
constexpr bool HAS_ASYNC_COPIES = !IS_TURING;

template <class Value> DEVICE Value load_or_zero(const Value* address, bool inside) { return inside ? *address : Value{}; }

// Replaces each value with `update(index, value)`, in a loop that is not unrolled. Meanwhile they wait on the stack,
// so that a rare `update` takes no registers from the rest of the kernel.
template <u32 COUNT, class Update> DEVICE void update_in_loop(float (&values)[COUNT], Update update) {
    float stacked[COUNT];
    UNROLL for (u32 i = 0; i < COUNT; i++) stacked[i] = values[i];
    NO_UNROLL for (u32 i = 0; i < COUNT; i++) stacked[i] = update(i, stacked[i]);
    UNROLL for (u32 i = 0; i < COUNT; i++) values[i] = stacked[i];
}

// A thread's copies for one stage. Here they need no more help once they have started.
template <u32 BYTES> struct AsyncCopies {
    DEVICE void start(u32, u8* target, const u8* source, bool inside, u32 valid) { copy_async<BYTES>(target, source, inside ? valid : 0); }
    DEVICE void land() const {}
};

template <u32 BYTES, u32 COUNT> using Copies = Select<IS_TURING, RegisterCopies<Packed<u32, BYTES / 4>, COUNT>, AsyncCopies<BYTES>>;

DEVICE void commit_copies() {
    if constexpr (!IS_TURING) asm volatile("cp.async.commit_group;");
}

// Waits until at most PENDING of this thread's committed groups are in flight.
template <u32 PENDING> DEVICE void wait_for_copies() {
    if constexpr (!IS_TURING) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void prefetch(const u8* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// `load_or_zero`, for what will not be read again. The caches give it up first, and so keep what will.
DEVICE Words4 load_once(const void* address, bool inside) {
    Words4 words = {};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(words.word[0]), "+r"(words.word[1]), "+r"(words.word[2]), "+r"(words.word[3])
                 : "l"(address), "r"(u32(inside)) : "memory");
    return words;
}

// Reads what another block wrote during this launch, which L1 may not have seen.
DEVICE Words4 load_coherent(const Words4* address) {
    Words4 words;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
                 : "l"(address)
                 : "memory");
    return words;
}

// Counts some of `total` arrivals, and orders memory around them. The last, which get true, leave the count at 0.
DEVICE bool arrives_last(u32* count, u32 total, u32 arrivals = 1) {
    u32 before;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(count), "r"(arrivals) : "memory");
    if (before + arrivals == total) *count = 0;
    return before + arrivals == total;
}

constexpr bool STARTS_EARLY = __CUDA_ARCH__ >= 900;

// A kernel may be launched while the one before it drains. It touches no memory until this returns.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_kernel_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
