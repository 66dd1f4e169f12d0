// A block's view of one row of logits, and of what the passes hand on. src/ops/sample/kernel.rs lays that out.

#pragma once

#include "constants.cuh"
#include "lib/codecs.cuh"
#include "lib/lanes.cuh"
#include "params.cuh"

constexpr u32 WARPS = THREADS / WARP_SIZE;
constexpr u32 RUN = SPAN / THREADS;

// A key sorts as its number does. Both zeros have one, a NaN's is above all, and 0 is no number's.
constexpr u32 NAN_KEY = ~0u;
constexpr u32 INFINITY_KEY = 0xFF800000;
constexpr u32 MINUS_INFINITY_KEY = ~INFINITY_KEY;

DEVICE u32 key_of(float value) {
    const u32 bits = as_bits(value);
    return value != value ? NAN_KEY : bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

DEVICE float value_of(u32 key) { return as_float(key >= 0x80000000 ? key ^ 0x80000000 : ~key); }

// The greater has the higher key, or else the lower id.
using Nominee = u64;
DEVICE Nominee nominee(u32 key, u32 id) { return u64(key) << 32 | ~id; }
DEVICE u32 key_in(Nominee nominee) { return nominee >> 32; }
DEVICE u32 id_in(Nominee nominee) { return ~u32(nominee); }

struct Shared {
    u64 last_bins[THREADS];
    u64 groups[16];
    Nominee of_warps[2][WARPS];
    u32 next_bins[THREADS][2];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

// The best of the whole block's. Each use takes a `slot` of shared memory for itself.
DEVICE Nominee block_best(u32 slot, Nominee own) {
    const u32 key = warp_greatest(key_in(own));
    const u32 low = warp_greatest(key_in(own) == key ? u32(own) : 0);
    if (lane_id() == 0) shared().of_warps[slot][threadIdx.x / WARP_SIZE] = u64(key) << 32 | low;
    __syncthreads();
    UNROLL
    for (const Nominee other : shared().of_warps[slot])
        own = greatest(own, other);
    return own;
}

enum List : u32 { PEAKS, SCORES };

struct Row {
    u32 index, span, spans;
    u32* work;
    // Those of this thread's logits. Past the vocabulary they are 0.
    u32 keys[RUN];

    // Waits for the pass before.
    static DEVICE Row of_block(const SamplePass& params, bool has_span = true) {
        const u32 spans = ceil_div(params.vocabulary, SPAN);
        const u32 index = has_span ? blockIdx.x / spans : blockIdx.x;
        Row row = {index, blockIdx.x % spans, spans, reinterpret_cast<u32*>(params.work.row(index))};
        let_next_kernel_launch();
        wait_for_previous_kernel();
        if (!has_span) return row;
        UNROLL
        for (u32 i = 0; i < RUN; i++) {
            const u32 code = load_code<LOGITS>(params.logits.row(index), least(row.id(i), params.vocabulary - 1));
            row.keys[i] = row.id(i) < params.vocabulary ? key_of(decode<LOGITS>(code)) : 0;
        }
        return row;
    }

    DEVICE u32 id(u32 i) const { return span * SPAN + i * THREADS + threadIdx.x; }
    DEVICE Nominee* nominees(List list) const {
        return reinterpret_cast<Nominee*>(work + STEPS * STEP_WORDS) + list * spans;
    }

    // The best of all spans. This takes the slot of the list's number.
    DEVICE Nominee best(List list) const {
        Nominee own = 0;
        for (u32 other = threadIdx.x; other < spans; other += THREADS)
            own = greatest(own, nominees(list)[other]);
        return block_best(list, own);
    }
};

// The base-2 logarithm of a logit's probability over the peak's. One that can't matter gets a finite stand-in.
DEVICE float log_odds(u32 key, u32 peak, float temperature) {
    constexpr float HOPELESS = -128;
    if (key == peak) return 0;
    if (key <= MINUS_INFINITY_KEY || peak >= INFINITY_KEY) return HOPELESS;
    const float half_gap = 0.5f * value_of(key) - 0.5f * value_of(peak);
    return fmaxf(half_gap * (2.88539008f / temperature), HOPELESS);
}
