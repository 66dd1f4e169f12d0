// What the emulator gives a kernel that was compiled for the host. It includes nothing, so that kernels compile fast.
#pragma once

namespace emulator {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Index {
    u32 x;
};

extern Index thread_index, block_index, block_size, grid_size;
extern u8* shared_memory;

// Ends the launch with an error.
[[noreturn]] void fault(const char* what);

// Waits until `threads` have reached this barrier, or with 0 all that are left.
void barrier(u32 id, u32 threads);

// Every lane of a wave makes these calls together.
void sync_wave();
u32 shuffle(u32 value, u32 lane);
void load_matrices(u32* registers, u32 row_address, bool transposed);

// A copy spoils its target as it starts, and lands only when it is waited for.
void start_copy(u32 address, u64 source, u32 bytes, u32 valid);
void commit_copies();
void wait_for_copies(u32 pending);

enum class Type { F32, F16, Bf16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, Int8, I32 };

double decode(Type type, u32 code);
// To a float of at most 16 bits, to nearest even. 8-bit floats saturate, and NaN becomes all ones but the sign.
u32 encode(Type type, double value);

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

// Adds 1, or after `last` goes back to 0. Gives the count before.
inline u32 count_round(u32* count, u32 last) { return __atomic_exchange_n(count, *count >= last ? 0 : *count + 1, __ATOMIC_RELAXED); }

// Which lane holds which element.
enum class Layout { Nvidia, Cdna, CdnaScaled, Rdna3, Rdna4 };

// sums[m][n] += a[m][k] * b[k][n]
struct MatrixInstruction {
    Layout layout;
    u32 m, n, k;
    Type a, b, sums;
    bool flushes_subnormals;
};

// One lane's registers. The scales are e8m0.
struct MatrixOperands {
    const void *a, *b;
    void* sums;
    u32 scale_a, scale_b;
};

void multiply(const MatrixInstruction& instruction, const MatrixOperands& operands);

// How the runtime calls a kernel.
struct Entry {
    u64 params_bytes;
    void (*run)(const void* params);
};

template <class Params> constexpr Entry entry_of(void (*)(Params), void (*run)(const void*)) { return {sizeof(Params), run}; }

template <class Params> void call(void (*kernel)(Params), const void* bytes) {
    Params params;
    __builtin_memcpy(&params, bytes, sizeof params);
    kernel(params);
}

}  // namespace emulator
