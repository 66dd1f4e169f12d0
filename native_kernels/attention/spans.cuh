// Which keys a token sees, and which of them a block takes.

#pragma once

#include "attention/layout.cuh"
#include "lib/lanes.cuh"

struct Span {
    u32 begin, end;

    DEVICE bool has(u32 key) const { return key >= begin && key < end; }
};

constexpr u32 NO_KEY = ~0u;

// Volatile, since a block also looks at a position before the kernel that writes it has ended.
DEVICE u32 position_of(const AttentionParams& params, u32 token) {
    return *reinterpret_cast<const volatile u32*>(params.positions.row(token));
}

// A position outside the cache sees nothing.
DEVICE Span seen_from(const AttentionParams& params, u32 position) {
    if (position >= params.keys.rows) return {NO_KEY, 0};
    return {position + 1 - least(position + 1, params.window), position + 1};
}

// A block's keys. They follow from the positions, so a launch has blocks to spare, and those get no steps.
struct Share {
    // What any of its tokens sees, and what all of them do.
    Span any = {NO_KEY, 0}, all = {0, NO_KEY};
    u32 first_key, steps;
    // The blocks that have a share of these rows' keys.
    u32 splits = 1;

    DEVICE Share(const AttentionParams& params, const Block& block) {
        // A few tokens are quicker to read than to pool.
        constexpr u32 LANES = BLOCK_ROWS > TILE ? WARP_SIZE : 1;
        NO_UNROLL
        for (u32 token = block.token(0) + lane_id() % LANES; token <= block.token(BLOCK_ROWS); token += LANES) {
            const Span seen = seen_from(params, position_of(params, token));
            any = {least(any.begin, seen.begin), greatest(any.end, seen.end)};
            all = {greatest(all.begin, seen.begin), least(all.end, seen.end)};
        }
        const auto lowest = [](u32 key) { return pool_lanes<LANES>(key, [](u32 a, u32 b) { return least(a, b); }); };
        any = {lowest(any.begin), ~lowest(~any.end)};
        all = {~lowest(~all.begin), lowest(all.end)};

        first_key = any.begin;
        steps = any.begin < any.end ? ceil_div(any.end - any.begin, STAGE_KEYS) : 0;
        if (steps > UNSPLIT_STEPS && params.splits > 1) {
            const u32 each = ceil_div(steps, params.splits), before = least(block.split * each, steps);
            splits = ceil_div(steps, each);
            first_key += before * STAGE_KEYS;
            steps = least(each, steps - before);
        }
    }

    DEVICE u32 key(u32 step) const { return first_key + step * STAGE_KEYS; }
    DEVICE bool needs_mask(u32 step) const { return key(step) < all.begin || key(step + 1) > all.end; }
    DEVICE bool is_seen_alike() const { return any.begin == all.begin && any.end == all.end; }
};
