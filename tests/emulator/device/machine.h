// What the emulator gives a kernel that was compiled for the host. It includes nothing, so that kernels compile fast.
#pragma once

namespace emulator {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Index {
    u32 x, y;
};

extern Index thread_index, block_index, block_size, grid_size;
extern u8* shared_memory;

// Ends the launch with an error.
[[noreturn]] void fault(const char* what);

u32 shared_address(const void* pointer);
// The same place in the shared memory of another block of the cluster.
u32 address_in_block(u32 address, u32 rank);

// Waits until `threads` have reached this barrier, or with 0 all that are left. Tells whether any voted yes.
bool barrier(u32 id, u32 threads, bool vote = false);

void arrive_in_cluster();
void wait_for_cluster();

void init_mbarrier(u32 address, u32 arrivals);
void arrive_at_mbarrier(u32 address, u32 expected_bytes);
// Whether the phase of this parity is complete, after waiting for the current one if it is not.
bool try_wait_for_mbarrier(u32 address, u32 parity);

// Every lane of a wave makes these calls together.
void sync_wave();
u32 shuffle(u32 value, u32 lane);
void load_matrices(u32* registers, u32 row_address, bool transposed);
void store_matrices(u32* registers, u32 row_address, bool transposed);
void set_registers(u32 count, bool grows);

void start_copy(u32 address, u64 source, u32 bytes, u32 valid);
void commit_copies();
void wait_for_copies(u32 pending);

// The address of a tensor map, and where in its tensor a TMA copy starts.
struct BoxPlace {
    u64 map;
    u32 axes, corner[5];
};

void load_box(u32 address, const BoxPlace& place, u32 mbarrier);
void multicast_box(u32 address, const BoxPlace& place, u32 mbarrier, u32 block_mask);
void store_box(const BoxPlace& place, u32 address);
void commit_stores();
void wait_for_stores(u32 pending);

enum class Type { F32, F16, Bf16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E2M1, Int8, I32 };

double decode(Type type, u32 code);
// To a float of at most 16 bits, to nearest even. Smaller floats saturate, and NaN becomes all ones but the sign.
u32 encode(Type type, double value);
// a * b + c, rounded once, on each half of words that hold two f16 or two bf16.
u32 pair_fma(Type type, u32 a, u32 b, u32 c);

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
    // NVIDIA's block scales for each row of an operand, if it has any. Four are ue4m3, and fewer are ue8m0.
    u32 scale_count;
};

// One lane's registers. Scales start in the low byte, and NVIDIA selects the threads of a quad that give them.
struct MatrixOperands {
    const void *a, *b;
    void* sums;
    u32 scale_a, scale_b, thread_id_a, thread_id_b;
};

void multiply(const MatrixInstruction& instruction, const MatrixOperands& operands);

// sums[64][n] = sign * a[64][k] * b[n][k] + (keeps_sums ? sums : 0), for 32 bytes of K.
struct GroupInstruction {
    Type a, b;
    u64 a_descriptor, b_descriptor;
    bool transposes_a, transposes_b, keeps_sums;
    int sign;
};

// One lane's part in a `wgmma`. It has four registers of A, or else none.
struct GroupMultiply {
    GroupInstruction instruction;
    const u32* a_registers;
    const void* const* sums;
    u32 sum_count;
};

void start_multiply(const GroupMultiply& call);
void fence_multiplies();
void commit_multiplies();
void wait_for_multiplies(u32 pending);

// How the runtime calls a kernel.
struct Entry {
    u64 params_bytes;
    void (*run)(const void* params);
    u32 shared_alignment, cluster_blocks;
};

template <class Params> constexpr Entry entry_of(void (*)(Params), void (*run)(const void*), u32 shared_alignment, u32 cluster_blocks) {
    return {sizeof(Params), run, shared_alignment, cluster_blocks};
}

template <class Params> void call(void (*kernel)(Params), const void* bytes) {
    Params params;
    __builtin_memcpy(&params, bytes, sizeof params);
    kernel(params);
}

}  // namespace emulator
