// Hopper's asynchronous machinery: barriers in shared memory, the tensor memory accelerator (TMA) and clusters.

#pragma once

#include "lib/primitives.cuh"

constexpr u32 GROUP_THREADS = 4 * WARP_SIZE;

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A value that every lane shares, in a way that lets the compiler keep it in a uniform register.
DEVICE u32 uniform(u32 value) { return shuffle(value, 0); }
DEVICE u32 warp_id() { return uniform(threadIdx.x / WARP_SIZE); }

// True in one lane. The compiler then knows that it is alone, and starts its copies with no loop over the lanes.
DEVICE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// Completes a phase once it has had all its arrivals, and all the bytes that it was told to expect.
struct Barrier {
    u64 state;

    DEVICE void init(u32 arrivals) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)); }

#define ARRIVE_IF(INSTRUCTIONS, BLOCK) \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; " INSTRUCTIONS " }" ::"r"(address()), "r"(BLOCK), "r"(u32(if_so)) : "memory")

    // A branch around an arrival would make the compiler serialize wgmma.
    DEVICE void arrive(bool if_so = true) { ARRIVE_IF("@p mbarrier.arrive.shared::cta.b64 _, [%0];", 0); }

    // Arrives at this barrier's twin in another block of the cluster.
    DEVICE void arrive_in(u32 block, bool if_so) {
        ARRIVE_IF(".reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; @p mbarrier.arrive.shared::cluster.b64 _, [twin];", block);
    }

    DEVICE void arrive_expecting(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
    }

    DEVICE void wait(u32 parity) {
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
                     ::"r"(address()), "r"(parity) : "memory");
    }

    DEVICE u32 address() const { return shared_address(this); }
};

// Where a box starts in a tensor.
struct Corner {
    u32 col, row, matrix;
};

// The driver's description of a stack of matrices, and of the box that one copy moves.
// A load fills what lies outside the tensor with zeros, and a store skips it.
struct alignas(64) TensorMap {
    u64 opaque[16];

    DEVICE void warm() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }

    // With several BLOCKS, the box lands at the same place in each block of the cluster. L2 gives up what is read
    // `once` first. Other loads name no policy: even the normal one takes up to twice as long where many blocks share them.
    template <u32 BLOCKS> DEVICE void load(u8* target, Corner at, Barrier& barrier, bool once) const {
#define TMA_LOAD(QUALIFIERS, MORE)                                                                                   \
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"                           \
                 "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" QUALIFIERS            \
                 " [%0], [%1, {%2, %3, %4}], [%5]" MORE "; }" ::"r"(shared_address(target)), "l"(this), "r"(at.col), \
                 "r"(at.row), "r"(at.matrix), "r"(barrier.address()), "h"(u16((1 << BLOCKS) - 1)) : "memory")
        if (BLOCKS == 1 && once) TMA_LOAD(".L2::cache_hint", ", policy");
        else if (BLOCKS == 1) TMA_LOAD("", "");
        else if (once) TMA_LOAD(".multicast::cluster.L2::cache_hint", ", %6, policy");
        else TMA_LOAD(".multicast::cluster", ", %6");
    }

    DEVICE void store(const u8* source, Corner at) const {
        asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                     ::"l"(this), "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(shared_address(source)) : "memory");
    }
};

DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;"); }

// Waits until at most PENDING of this thread's committed stores have yet to read their source.
template <u32 PENDING> DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// Makes this thread's writes to shared memory visible to TMA.
DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <u32 BLOCKS> DEVICE void sync_cluster() {
    if constexpr (BLOCKS == 1) __syncthreads();
    else asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// A barrier among GROUPS warpgroups, which agree on its name.
template <u32 GROUPS = 1> DEVICE void sync_group(u32 name) {
    asm volatile("bar.sync %0, %1;" ::"r"(name + 1), "n"(GROUPS * GROUP_THREADS) : "memory");
}

// A barrier that also tells whether any thread of the warpgroup said yes.
DEVICE bool any_in_group(u32 group, bool yes) {
    u32 any = yes;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
                 : "+r"(any) : "r"(group + 1), "n"(GROUP_THREADS) : "memory");
    return uniform(any);
}

// After this, reads see all that earlier kernels wrote. It takes one trip to L2, which is less than a fence does.
DEVICE void acquire(const u8* address) {
    u32 unused;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(unused) : "l"(address) : "memory");
}

// A warpgroup hands registers to the block's pool, or takes them from it. 0 leaves it as it is.
template <u32 REGISTERS> DEVICE void shrink_registers() {
    if constexpr (REGISTERS != 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <u32 REGISTERS> DEVICE void grow_registers() {
    if constexpr (REGISTERS != 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Four 8 x 8 matrices of 16-bit values. Each lane gives the address of one row of the result.
template <bool TRANSPOSES> DEVICE void store_matrices(u8* row, const u32 (&pairs)[4]) {
#define STORE_MATRICES(QUALIFIER)                                                                   \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" QUALIFIER ".shared.b16 [%0], {%1, %2, %3, %4};"    \
                 ::"r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory")
    if constexpr (TRANSPOSES) STORE_MATRICES(".trans");
    else STORE_MATRICES("");
}
