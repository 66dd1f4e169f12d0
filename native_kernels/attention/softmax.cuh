// A warp's running softmax: its rows' sums so far, which it rescales whenever it meets a larger logit.

#pragma once

#include "attention/queries.cuh"
#include "attention/spans.cuh"
#include "lib/faults.cuh"

// The largest weight is about 2^LIFT, so that f16 keeps far smaller ones.
constexpr float LIFT = has_f32_range(OPERAND) ? 0 : 14;

// A row's base until it has a key. Unlike -Inf, it can be subtracted from itself.
constexpr float LOWEST = -properties_of(Element::F32).max;

// A weight takes in its value's scale before it is rounded, so the base follows that product. This power of two is
// above the scale, and not so small that the weight alone overflows.
DEVICE float exponent_above(float scale) {
    return HAS_SCALES ? greatest(int(as_bits(scale) >> 23 & 0xFF) - 126, -64) : 0;
}

// Where f32 is too coarse for the lift, there is none.
DEVICE float base_for(float peak) { return peak - (peak - LIFT) > LIFT + 1 ? peak : peak - LIFT; }

DEVICE float minus_infinity() { return as_float(0xFF800000); }

template <class Combine> DEVICE float pool_row(float value, Combine combine) {
    UNROLL
    for (u32 apart = 1; apart < Tile::ROW_MATES; apart *= 2)
        value = combine(value, shuffle_xor(value, apart * Tile::MATE_STEP));
    return value;
}

DEVICE bool leads_row() { return lane_id() / Tile::MATE_STEP % Tile::ROW_MATES == 0; }

struct Softmax {
    struct Row {
        u32 position;
        // As in a `Partial`, but the total is only that of this lane's keys.
        float base, total;
    };

    const u32 key_warp = threadIdx.x / WARP_SIZE % KEY_WARPS;
    const u32 first_row = threadIdx.x / WARP_SIZE / KEY_WARPS * ROW_TILES * TILE;
    Row rows[ROW_TILES][OWN_ROWS];
    Tile mixed[ROW_TILES][DIM_TILES];

    // Starts its loads. A sink waits in the base.
    DEVICE Softmax(const AttentionParams& params, const Block& block) {
        for_each_row([&](Row& row, u32 index) {
            row = {position_of(params, block.token(index)), 0, 0};
            if constexpr (SINK != Element::None)
                row.base = decode<SINK>(load_code<SINK>(params.sinks.base, block.head(index)));
        });
    }

    // One lane of all that share a row takes its sink, as a key whose value is 0.
    DEVICE void start(const AttentionParams& params, const Block& block) {
        for_each_row([&](Row& row, u32) {
            const float sink = row.base * LOG2_E;
            row.base = LOWEST;
            if (SINK != Element::None && block.split == 0 && key_warp == 0) {
                row.base = fmaxf(row.base, base_for(sink + exponent_above(0)));
                if (leads_row()) row.total = quick_exp2(sink - row.base);
            }
            if (row.position >= params.keys.rows) {
                row.total = not_a_number();
                BadIndex{Fault::Position, int(row.position), params.keys.rows}.report(params.fault_record);
            }
        });
    }

    DEVICE void add(const AttentionParams& params, const Share& share, u32 step) {
        const Stage& stage = shared_inputs().stages[step % STAGES];
        const u32 first_key = key_warp * KEY_TILES * TILE;
        Tile scores[ROW_TILES][KEY_TILES];
        multiply_keys(scores, stage, first_key);
        UNROLL
        for (u32 band = 0; band < ROW_TILES; band++) {
            UNROLL
            for (u32 own_row = 0; own_row < OWN_ROWS; own_row++) {
                const float factor = shared_inputs().factors[row_index(band, own_row)];
                for_each_sum(scores[band], own_row, [&](float product, u32 key) {
                    return exact_multiply(product, HAS_SCALES ? factor * stage.key_scales[first_key + key] : factor);
                });
            }
        }
        const Keys keys = {share.key(step) + first_key, stage.value_scales + first_key};
        if (share.needs_mask(step)) hide_unseen(scores, params, keys);
        UNROLL
        for (u32 band = 0; band < ROW_TILES; band++) {
            UNROLL
            for (u32 own_row = 0; own_row < OWN_ROWS; own_row++)
                weigh(scores[band], band, own_row, keys);
        }
        multiply_values(scores, stage, first_key);
    }

    DEVICE void store(const Block& block) {
        UNROLL
        for (u32 band = 0; band < ROW_TILES; band++) {
            UNROLL
            for (u32 own_row = 0; own_row < OWN_ROWS; own_row++) {
                const float total = pool_row(rows[band][own_row].total, [](float a, float b) { return a + b; });
                if (row_index(band, own_row) >= block.rows) continue;
                Partial& partial = shared_partials()[key_warp][row_index(band, own_row)];
                for_each_sum(mixed[band], own_row, [&](float sum, u32 dim) { return partial.sums[dim] = sum; });
                if (!leads_row()) continue;
                partial.base = rows[band][own_row].base;
                partial.total = total;
            }
        }
    }

  private:
    using Scores = Tile[ROW_TILES][KEY_TILES];

    // A warp's keys in one step.
    struct Keys {
        u32 first;
        const float* value_scales;
    };

    DEVICE u32 row_index(u32 band, u32 own_row) const { return first_row + band * TILE + Tile::row(own_row); }

    template <class Visit> DEVICE void for_each_row(Visit visit) {
        UNROLL
        for (u32 i = 0; i < ROW_TILES * OWN_ROWS; i++)
            visit(rows[i / OWN_ROWS][i % OWN_ROWS], row_index(i / OWN_ROWS, i % OWN_ROWS));
    }

    // Replaces each of a lane's sums in one row with `update(sum, column)`.
    template <u32 COUNT, class Update>
    static DEVICE void for_each_sum(Tile (&tiles)[COUNT], u32 own_row, Update update) {
        UNROLL
        for (u32 i = 0; i < COUNT * Tile::COUNT; i++) {
            const u32 tile = i / Tile::COUNT, sum = i % Tile::COUNT;
            if (Tile::own_row(sum) == own_row)
                tiles[tile].sums[sum] = update(tiles[tile].sums[sum], tile * TILE + Tile::col(sum));
        }
    }

    DEVICE void multiply_keys(Scores& scores, const Stage& stage, u32 first_key) const {
        UNROLL
        for (u32 dims = 0; dims < DIM_TILES; dims++) {
            Fragment queries[ROW_TILES];
            UNROLL
            for (u32 band = 0; band < ROW_TILES; band++)
                queries[band] = Tile::queries<ROW_BYTES>(shared_inputs().queries.corner(first_row + band * TILE, dims));
            UNROLL
            for (u32 tile = 0; tile < KEY_TILES; tile++) {
                const Fragment keys = Tile::keys<ROW_BYTES>(stage.keys.corner(first_key + tile * TILE, dims));
                UNROLL
                for (u32 band = 0; band < ROW_TILES; band++)
                    scores[band][tile].multiply_add(queries[band], keys);
            }
        }
    }

    DEVICE void hide_unseen(Scores& logits, const AttentionParams& params, const Keys& keys) const {
        UNROLL
        for (u32 i = 0; i < ROW_TILES * OWN_ROWS; i++) {
            const Span seen = seen_from(params, rows[i / OWN_ROWS][i % OWN_ROWS].position);
            for_each_sum(logits[i / OWN_ROWS], i % OWN_ROWS,
                         [&](float logit, u32 key) { return seen.has(keys.first + key) ? logit : minus_infinity(); });
        }
    }

    // Turns a row's logits into weights.
    DEVICE void weigh(Tile (&logits)[KEY_TILES], u32 band, u32 own_row, const Keys& keys) {
        Row& row = rows[band][own_row];
        const auto scale_of = [&](u32 key) { return HAS_SCALES ? keys.value_scales[key] : 1; };
        float peak = minus_infinity();
        for_each_sum(logits, own_row, [&](float logit, u32 key) {
            peak = fmaxf(peak, HAS_SCALES ? logit + exponent_above(scale_of(key)) : logit);
            return logit;
        });
        const float base = fmaxf(row.base, base_for(pool_row(peak, [](float a, float b) { return fmaxf(a, b); })));
        const float shrink = quick_exp2(row.base - base);
        row.base = base;
        row.total *= shrink;
        for_each_sum(mixed[band], own_row, [&](float sum, u32) { return sum * shrink; });
        for_each_sum(logits, own_row, [&](float logit, u32 key) {
            const float weight = quick_exp2(logit - base), scaled = weight * scale_of(key);
            row.total += weight;
            return HAS_SCALES && logit != minus_infinity() ? scaled : weight;
        });
    }

    DEVICE void multiply_values(const Scores& scores, const Stage& stage, u32 first_key) {
        UNROLL
        for (u32 tile = 0; tile < KEY_TILES; tile++) {
            Fragment weights[ROW_TILES];
            UNROLL
            for (u32 band = 0; band < ROW_TILES; band++)
                weights[band] = scores[band][tile].weights();
            UNROLL
            for (u32 dims = 0; dims < DIM_TILES; dims++) {
                const Fragment values = Tile::values<ROW_BYTES>(stage.values.corner(first_key + tile * TILE, dims));
                UNROLL
                for (u32 band = 0; band < ROW_TILES; band++)
                    mixed[band][dims].multiply_add(weights[band], values);
            }
        }
    }
};
