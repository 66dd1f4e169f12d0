// Joins the partials of a block's warps, and then those of the blocks that split its keys, always in the same order.

#pragma once

#include "attention/softmax.cuh"

// Four neighbouring values of a row's `Partial`.
struct Quad {
    static constexpr u32 IN_ROW = HEAD_DIM / 4;

    float sums[4] = {};
    float base = LOWEST, total = 0;

    template <class Load> static DEVICE Quad of(const Partial& partial, u32 index, Load load) {
        const Words4 sums = load(reinterpret_cast<const Words4*>(partial.sums) + index);
        const Words4 rest = load(reinterpret_cast<const Words4*>(&partial.base));
        return {{as_float(sums.word[0]), as_float(sums.word[1]), as_float(sums.word[2]), as_float(sums.word[3])},
                as_float(rest.word[0]),
                as_float(rest.word[1])};
    }

    template <u32 COUNT> DEVICE void absorb(const Quad (&others)[COUNT]) {
        float top = base;
        UNROLL
        for (const Quad& other : others)
            top = fmaxf(top, other.base);
        const Quad own = *this;
        *this = {{}, top, 0};
        add(own);
        UNROLL
        for (const Quad& other : others)
            add(other);
    }

    DEVICE void store(Partial& partial, u32 index) const {
        reinterpret_cast<Words4*>(partial.sums)[index] = {
            {as_bits(sums[0]), as_bits(sums[1]), as_bits(sums[2]), as_bits(sums[3])}};
        if (index == 0) reinterpret_cast<Words4&>(partial.base) = {{as_bits(base), as_bits(total)}};
    }

    DEVICE void store_result(const AttentionParams& params, const Block& block, u32 row, u32 index) const {
        struct alignas(bits_of(OUTPUT) / 2) Codes {
            Unsigned<bits_of(OUTPUT)> code[4];
        } codes;
        const float share = quick_reciprocal(total);
        UNROLL
        for (u32 i = 0; i < 4; i++)
            codes.code[i] = encode<OUTPUT>(sums[i] * share);
        reinterpret_cast<Codes*>(params.out.row(block.token(row)))[block.head(row) * IN_ROW + index] = codes;
    }

  private:
    DEVICE void add(const Quad& other) {
        const float shrink = quick_exp2(other.base - base);
        total = fmaf(other.total, shrink, total);
        UNROLL
        for (u32 i = 0; i < 4; i++)
            sums[i] = fmaf(other.sums[i], shrink, sums[i]);
    }
};

template <class Visit> DEVICE void for_each_quad(const Block& block, Visit visit) {
    NO_UNROLL
    for (u32 quad = threadIdx.x; quad < block.rows * Quad::IN_ROW; quad += THREADS)
        visit(quad / Quad::IN_ROW, quad % Quad::IN_ROW);
}

DEVICE Partial& partial_of_split(const AttentionParams& params, const Block& block, u32 split, u32 row) {
    return params.partials.as<Partial>()[(block.band * params.splits + split) * BLOCK_ROWS + row];
}

DEVICE void merge_warps(const AttentionParams& params, const Block& block, u32 splits) {
    for_each_quad(block, [&](u32 row, u32 index) {
        Quad of_warps[KEY_WARPS];
        UNROLL
        for (u32 warp = 0; warp < KEY_WARPS; warp++)
            of_warps[warp] = Quad::of(shared_partials()[warp][row], index, [](const Words4* at) { return *at; });
        Quad merged = KEY_WARPS == 1 ? of_warps[0] : Quad{};
        if constexpr (KEY_WARPS > 1) merged.absorb(of_warps);
        if (splits == 1) {
            merged.store_result(params, block, row, index);
        } else {
            merged.store(partial_of_split(params, block, block.split, row), index);
        }
    });
}

// The block that ends last does it.
DEVICE void merge_splits(const AttentionParams& params, const Block& block, u32 splits) {
    // So many loads are in flight at once.
    constexpr u32 BATCH = 8;
    u32& is_last = *reinterpret_cast<u32*>(shared_memory());
    __syncthreads();
    if (threadIdx.x == 0) is_last = arrives_last(params.arrivals.as<u32>() + block.band, splits);
    __syncthreads();
    if (!is_last) return;
    for_each_quad(block, [&](u32 row, u32 index) {
        Quad merged;
        NO_UNROLL
        for (u32 first = 0; first < splits; first += BATCH) {
            Quad of_splits[BATCH];
            UNROLL
            for (u32 i = 0; i < BATCH; i++) {
                const Partial& partial = partial_of_split(params, block, first + i, row);
                if (first + i < splits)
                    of_splits[i] = Quad::of(partial, index, [](const Words4* at) { return load_coherent(at); });
            }
            merged.absorb(of_splits);
        }
        merged.store_result(params, block, row, index);
    });
}
