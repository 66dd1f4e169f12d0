// Finds the highest floor that leaves enough logits, or enough probability, a byte of its key in each step.

#pragma once

#include "sample/row.cuh"

struct Search {
    // What an earlier search has found.
    u32 floor;
    // The bytes so far.
    u32 prefix;
    // What the keys that begin with them have yet to give.
    u64 needed;

    static DEVICE bool counts(u32 step) { return int(step) < int(COUNTING_STEPS); }
    static DEVICE u32* bins(const Row& row, u32 step) { return row.work + step * STEP_WORDS; }
    static DEVICE Search* stored(const Row& row, u32 step) {
        return reinterpret_cast<Search*>(bins(row, step) + 2 * THREADS);
    }

    // The whole block settles the byte of the step before.
    static DEVICE Search before(const SamplePass& params, const Row& row) {
        if (STEPS == 0 || params.step == 0) return {};
        const u32 step = params.step - 1;
        Search search = *stored(row, step);
        Shared& room = shared();
        room.last_bins[threadIdx.x] = reinterpret_cast<const u64*>(bins(row, step))[threadIdx.x];
        __syncthreads();
        if (threadIdx.x < 16) room.groups[threadIdx.x] = sum_of(room.last_bins + 16 * threadIdx.x);
        __syncthreads();
        if (step % DIGITS == 0) {
            const u64 total = sum_of(room.groups);
            search.needed = counts(step) ? params.top_k : least(greatest<u64>(float(total) * params.top_p, 1), total);
        }
        const u32 group = search.descend(room.groups);
        search.prefix = search.prefix << 8 | group << 4 | search.descend(room.last_bins + 16 * group);
        if (step % DIGITS < DIGITS - 1) return search;
        return {greatest(search.floor, search.prefix << (32 - 8 * DIGITS))};
    }

  private:
    static DEVICE u64 sum_of(const u64* sixteen) {
        u64 sum = 0;
        UNROLL
        for (u32 i = 0; i < 16; i++)
            sum += sixteen[i];
        return sum;
    }

    // Takes whole bins from the top, and gives the first that holds all that is still needed.
    DEVICE u32 descend(const u64* sixteen) {
        u32 found = 15;
        UNROLL
        for (u32 bin = 15; bin > 0; bin--) {
            const bool passes = found == bin && sixteen[bin] < needed;
            needed -= passes ? sixteen[bin] : 0;
            found -= passes;
        }
        return found;
    }
};

// Adds to a sum of two words, which is right once every thread has done so.
DEVICE void add_wide(u32* sum, u64 amount) {
    const u32 low = amount, earlier = low == 0 ? 0 : atomicAdd(sum, low);
    const u32 high = u32(amount >> 32) + (earlier + low < earlier);
    if (high != 0) atomicAdd(sum + 1, high);
}
