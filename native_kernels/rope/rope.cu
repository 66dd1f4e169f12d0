// Normalizes and rotates queries and keys, and stores keys and values in a cache. A warp holds one head, as pairs.

#include "constants.cuh"
#include "lib/faults.cuh"
#include "lib/lanes.cuh"
#include "lib/rule.cuh"
#include "params.cuh"

constexpr u32 LANE_VALUES = 2 * ceil_div(HEAD_DIM / 2, WARP_SIZE);

// As in rms_norm.cu: squares of values times this are within f32's range where the plain ones are not.
constexpr float SHRINK = 0x1p-80f;

struct Angle {
    float cos, sin;
};

// `phase` is in 2^-32 of a turn. What is left after whole quarters is small enough for a short series.
DEVICE Angle angle_of(u32 phase) {
    const u32 quarters = (phase + (1 << 29)) >> 30;
    const float x = int(phase - (quarters << 30)) * 1.46291808e-9f;
    const float square = x * x;
    const float sin = x + x * square * (-1.f / 6 + square * (1.f / 120 + square * (-1.f / 5040 + square / 362880)));
    const float cos = 1 + square * (-0.5f + square * (1.f / 24 + square * (-1.f / 720 + square * (1.f / 40320))));
    const Angle turned = quarters & 1 ? Angle{-sin, cos} : Angle{cos, sin};
    return quarters & 2 ? Angle{-turned.cos, -turned.sin} : turned;
}

// A lane's share of a head. Values 2i and 2i + 1 turn together, and those past the head's end are zeros.
struct Head {
    float values[LANE_VALUES];

    static DEVICE u32 pair_of(u32 index) { return index / 2 * WARP_SIZE + lane_id(); }
    static DEVICE bool is_inside(u32 index) { return HEAD_DIM % (2 * WARP_SIZE) == 0 || pair_of(index) < HEAD_DIM / 2; }

    static DEVICE u32 column_of(u32 index) {
        const u32 pair = pair_of(index);
        return int(pair) < int(HALF) ? pair + index % 2 * HALF : 2 * pair + index % 2;
    }

    template <Element TYPE> static DEVICE Head load(const u8* row, u32 head) {
        Head loaded;
        UNROLL
        for (u32 i = 0; i < LANE_VALUES; i++)
            loaded.values[i] = is_inside(i) ? decode<TYPE>(load_code<TYPE>(row, head * HEAD_DIM + column_of(i))) : 0;
        return loaded;
    }

    template <Element TYPE, class Encode> DEVICE void store(u8* row, u32 head, Encode code_of) const {
        UNROLL
        for (u32 i = 0; i < LANE_VALUES; i++) {
            if (is_inside(i)) store_code<TYPE>(row, head * HEAD_DIM + column_of(i), code_of(values[i]));
        }
    }

    DEVICE float squares(float shrink) const {
        float sum = 0;
        UNROLL
        for (const float value : values)
            sum += (value * shrink) * (value * shrink);
        return warp_sum(sum);
    }

    DEVICE void normalize(const Head& weights, float epsilon) {
        float sum = squares(1);
        const float shrink = sum < 0x1p120f ? 1 : SHRINK;
        if (shrink != 1) sum = squares(SHRINK);
        const float factor = 1 / sqrtf(sum / HEAD_DIM + epsilon * shrink * shrink);
        UNROLL
        for (u32 i = 0; i < LANE_VALUES; i++)
            values[i] = values[i] * shrink * factor * weights.values[i];
    }

    DEVICE void rotate(const u64 (&turns)[LANE_VALUES / 2], u32 position, float gain) {
        UNROLL
        for (u32 i = 0; i < LANE_VALUES; i += 2) {
            if (int(pair_of(i)) >= int(ROTATED / 2)) continue;
            const Angle angle = angle_of(turns[i / 2] * position >> 32);
            const float cos = angle.cos * gain, sin = angle.sin * gain, x = values[i], y = values[i + 1];
            values[i] = x * cos - y * sin;
            values[i + 1] = x * sin + y * cos;
        }
    }
};

template <class Of> DEVICE void store_in_cache(const Head& head, const Tensor& cache, u32 position) {
    u8* const codes = cache.codes.row(position);
    if constexpr (Of::scale == Element::None) {
        head.store<Of::element>(codes, 0, [](float value) { return encode<Of::element>(value); });
    } else {
        const u32 peak = warp_greatest(peak_of<Of::element>(head.values));
        const u32 scale = Rule<Of>::choose_block(0, as_float(peak), 1).scale;
        const BlockScale<Of> block = {decode<Of::scale>(scale)};
        if (lane_id() == 0) store_code<Of::scale>(cache.scale.row(position), 0, scale);
        head.store<Of::element>(codes, 0, [&](float value) { return Rule<Of>::code(value, block, 1); });
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) rope(const RopeCall params) {
    const u32 heads = params.query_heads + 2 * params.kv_heads;
    const u64 warp = u64(blockIdx.x) * (THREADS / WARP_SIZE) + threadIdx.x / WARP_SIZE;
    const u32 token = warp / heads, slot = warp % heads;
    const bool is_query = !APPENDS || slot < params.query_heads;
    const bool is_value = APPENDS && slot >= params.query_heads + params.kv_heads;
    const u32 index = is_query ? slot : slot - params.query_heads - is_value * params.kv_heads;
    const u8* const row = is_query   ? params.queries.row(token)
                          : is_value ? params.values.row(token)
                                     : params.keys.row(token);
    let_next_kernel_launch();
    wait_for_previous_kernel();
    if (token >= params.tokens) return;

    // Every load starts before any is used, so that a head waits for memory only once.
    const u32 position = load_code<Element::I32>(params.positions.row(token), 0);
    Head head = Head::load<INPUT>(row, index), weights;
    if (NORMALIZES) weights = Head::load<WEIGHT>(is_query ? params.query_weight.base : params.key_weight.base, 0);
    u64 turns[LANE_VALUES / 2];
    UNROLL
    for (u32 i = 0; i < LANE_VALUES; i += 2)
        turns[i / 2] = int(Head::pair_of(i)) < int(ROTATED / 2) ? params.turns.as<const u64>()[Head::pair_of(i)] : 0;

    if (!is_value) {
        if (NORMALIZES) head.normalize(weights, params.epsilon);
        head.rotate(turns, position, params.gain);
    }
    const bool is_stray = position >= params.capacity;
    if (is_stray && slot == 0 && lane_id() == 0)
        BadIndex{Fault::Position, int(position), params.capacity}.report(params.fault_record);
    if (is_query) {
        const auto code_of = [&](float value) { return encode<INPUT>(is_stray ? not_a_number() : value); };
        head.store<INPUT>(params.out.row(token), index, code_of);
    } else if (!is_stray) {
        store_in_cache<Cache>(head, is_value ? params.value_cache.matrix(index) : params.key_cache.matrix(index),
                              position);
    }
}
