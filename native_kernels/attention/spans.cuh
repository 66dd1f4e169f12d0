// Which keys a token sees, and which of them a block takes.

#pragma once

#include "attention/layout.cuh"
#include "lib/lanes.cuh"

struct Span {
    u32 begin, end;

    DEVICE bool has(u32 key) const { return key >= begin && key < end; }
    DEVICE bool operator==(const Span& other) const { return begin == other.begin && end == other.end; }
};

// Volatile, since a block also looks at a position before the kernel that writes it has ended.
DEVICE u32 position_of(const AttentionParams& params, u32 token) {
    return *reinterpret_cast<const volatile u32*>(params.positions.row(token));
}

// A position outside the cache counts as the last. Its result is NaN anyway.
DEVICE Span seen_from(const AttentionParams& params, u32 position) {
    const u32 end = least(position, params.keys.rows - 1) + 1;
    return {end - least(end, params.window), end};
}

// The keys that any of a block's tokens sees, and those that all of them do.
struct Sight {
    Span any, all;
};

// Those of a block's rows, spread over each warp.
struct Positions {
    static constexpr u32 LANES = least(BLOCK_ROWS, WARP_SIZE);
    u32 of_rows[BLOCK_ROWS / LANES];

    DEVICE Positions(const AttentionParams& params, const Block& block) {
        UNROLL
        for (u32 turn = 0; turn < BLOCK_ROWS / LANES; turn++)
            of_rows[turn] = position_of(params, block.token(turn * LANES + lane_id() % LANES));
    }

    DEVICE Sight sight(const AttentionParams& params) const {
        const Span first = seen_from(params, pool([](u32 a, u32 b) { return least(a, b); }));
        const Span last = seen_from(params, pool([](u32 a, u32 b) { return greatest(a, b); }));
        return {{first.begin, last.end}, {last.begin, first.end}};
    }

  private:
    template <class Combine> DEVICE u32 pool(Combine combine) const {
        u32 pooled = of_rows[0];
        UNROLL
        for (const u32 position : of_rows)
            pooled = combine(pooled, position);
        return pool_lanes<LANES>(pooled, combine);
    }
};

// A block's keys. They follow from the positions, so a launch has blocks to spare, and those get no steps.
struct Share {
    Sight sight = {};
    u32 first_key = 0, steps = 0;
    // The blocks that have a share of these rows' keys.
    u32 splits = 1;

    static DEVICE Share of(const AttentionParams& params, const Block& block, const Sight& sight) {
        const u32 steps = ceil_div(sight.any.end - sight.any.begin, STAGE_KEYS);
        if (steps <= UNSPLIT_STEPS) return {sight, sight.any.begin, block.split == 0 ? steps : 0};
        const u32 each = ceil_div(steps, params.splits), before = least(block.split * each, steps);
        return {sight, sight.any.begin + before * STAGE_KEYS, least(each, steps - before), ceil_div(steps, each)};
    }

    DEVICE u32 key(u32 step) const { return first_key + step * STAGE_KEYS; }
    DEVICE bool needs_mask(u32 step) const { return key(step) < sight.all.begin || key(step + 1) > sight.all.end; }
    DEVICE bool is_seen_alike() const { return sight.any == sight.all; }
};
