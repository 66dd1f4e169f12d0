// Keys and values, from the cache to a stage. Those that none of a block's tokens see come as zeros, and are not read.

#pragma once

#include "attention/spans.cuh"
#include "lib/widen.cuh"

struct Head {
    using Rows = Sweep<STAGE_KEYS>;
    static constexpr u32 RUN_BYTES = RUN * bits_of(CACHE) / 8;

    Tensor keys, values;

    DEVICE Head(const AttentionParams& params, const Block& block)
        : keys(params.keys.matrix(block.kv_head)), values(params.values.matrix(block.kv_head)) {}

    // Asks L2 for a step's keys and values.
    DEVICE void warm(const Share& share, u32 step) const {
        constexpr u32 LINE_BYTES = 128, LINES = ceil_div(HEAD_DIM / RUN * RUN_BYTES, LINE_BYTES);
        NO_UNROLL
        for (u32 line = threadIdx.x; line < STAGE_KEYS * LINES; line += THREADS) {
            const u32 key = share.key(step) + line / LINES;
            if (key >= share.sight.any.end) break;
            prefetch(keys.codes.row(key) + line % LINES * LINE_BYTES);
            prefetch(values.codes.row(key) + line % LINES * LINE_BYTES);
            if constexpr (HAS_SCALES) {
                prefetch(keys.scale.row(key));
                prefetch(values.scale.row(key));
            }
        }
    }

    // Commits one group of copies, which is empty past the last step.
    DEVICE void request(const Share& share, u32 step) const {
        if (step < share.steps) {
            Stage& stage = shared_inputs().stages[step % STAGES];
            const u32 first = share.key(step), count = share.sight.any.end - first;
            copy(stage.keys, stage.key_scales, keys, first, count);
            copy(stage.values, stage.value_scales, values, first, count);
        }
        commit_copies();
    }

    // All that can be in flight before the first step.
    DEVICE void request_first(const Share& share) const {
        NO_UNROLL
        for (u32 step = 0; step < greatest(STAGES - 1, 1u); step++)
            request(share, step);
    }

    // Makes the runs that this thread has copied ready to multiply.
    static DEVICE void finish(const Share& share, u32 step) {
        if (!Rows::has_place()) return;
        Stage& stage = shared_inputs().stages[step % STAGES];
        if constexpr (HAS_SCALES) {
            UNROLL
            for (u32 turn = 0; turn < Rows::COUNT; turn++) {
                widen_in_place(stage.keys.run(Rows::row(turn), Rows::run()));
                widen_in_place(stage.values.run(Rows::row(turn), Rows::run()));
            }
        } else if (share.needs_mask(step) && !share.is_seen_alike()) {
            // A weight of 0 does not hide an Inf or a NaN, but a mask hides a key. So such a value spoils its key.
            NO_UNROLL
            for (u32 turn = 0; turn < Rows::COUNT; turn++) {
                Words4& run = stage.values.run(Rows::row(turn), Rows::run());
                if (are_finite(run)) continue;
                run = {};
                stage.keys.run(Rows::row(turn), Rows::run()).word[0] = properties_of(OPERAND).nan;
            }
        }
    }

  private:
    // Each run goes to the start of its 16 bytes.
    static DEVICE void copy(Operands<STAGE_KEYS>& codes, float* scales, const Tensor& source, u32 first, u32 count) {
        // With one stage, the chip's copies wait in registers, which have room for only a few.
        constexpr u32 BATCH = STAGES > 1 ? Rows::COUNT : least(Rows::COUNT, DIM_TILES > 8 ? 4u : 8u);
        NO_UNROLL
        for (u32 turn = 0; turn < Rows::COUNT && Rows::has_place(); turn += BATCH) {
            const u8* from = source.codes.row(first + Rows::row(turn)) + Rows::run() * RUN_BYTES;
            Copies<RUN_BYTES, BATCH> copies;
            UNROLL
            for (u32 i = 0; i < BATCH; i++) {
                const u32 row = Rows::row(turn + i);
                u8* const to = reinterpret_cast<u8*>(&codes.run(row, Rows::run()));
                copies.start(i, to, from, row < count && Rows::has_values(), RUN_BYTES);
                from += THREADS / Rows::LANES * source.codes.row_stride;
            }
            copies.land();
        }
        static_assert(STAGE_KEYS <= THREADS);
        if (HAS_SCALES && threadIdx.x < STAGE_KEYS) {
            u8* const to = reinterpret_cast<u8*>(scales + threadIdx.x);
            copy_async<4>(to, source.scale.row(first + threadIdx.x), threadIdx.x < count ? 4 : 0);
        }
    }

    template <Element FROM = CACHE> static DEVICE void widen_in_place(Words4& run) {
        Packed<u32, 2> codes = reinterpret_cast<const Packed<u32, 2>&>(run);
        Words4 pairs;
        UNROLL
        for (u32 i = 0; i < 4; i++)
            pairs.word[i] = widen<FROM, OPERAND>(permute_bytes(codes[i / 2], 0, i % 2 ? 0x4342 : 0x4140));
        run = pairs;
    }

    // Adding 1 to an exponent field of all ones carries into the sign.
    static DEVICE bool are_finite(Words4 run) {
        constexpr u32 ONE = 0x10001 << properties_of(OPERAND).mantissa_bits;
        u32 carries = 0;
        UNROLL
        for (const u32 pair : run.word)
            carries |= (pair & 0x7FFF7FFF) + ONE;
        return (carries & 0x80008000) == 0;
    }
};
