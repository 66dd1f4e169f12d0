// Finds each span's highest score: a logit that takes part, plus noise. The noise repeats src/ops/sample/cpu.rs.

import package::lib::launch::Workgroup;
import package::lib::plane as positions;
import package::lib::rule::order_key;
import package::sample::row::{
    PEAKS, RUN, SCORES, STEPS, THREADS, best_of_spans, better, id_of, key_at, locate_span, log_odds, nominee_word,
    store_work, workgroup_best,
};
import package::sample::search::search_so_far;

@param const HAS_POSITIONS = true;
@param var<uniform> seed_low: u32;
@param var<uniform> seed_high: u32;

fn scramble(word: u32) -> u32 {
    let first = (word ^ (word >> 16u)) * 0x85EBCA6Bu;
    let second = (first ^ (first >> 13u)) * 0xC2B2AE35u;
    return second ^ (second >> 16u);
}

fn luck_of(words: vec4<u32>) -> vec2<u32> {
    let start = vec2(0x9E3779B9u, 0x7F4A7C15u);
    var luck = start;
    @unroll for (var i = 0u; i < 4u; i++) { luck = vec2(scramble(luck.x ^ words[i]), scramble(luck.y ^ words[i])) + start; }
    return luck;
}

// From the Gumbel distribution, in bits. The winners have tiny waits, which a logarithm near 1 would blur.
fn noise_of(luck: vec2<u32>, id: u32) -> f32 {
    let bits = scramble(scramble(id ^ luck.x) + luck.y);
    let u = (f32(bits) + 0.5) * 0x1p-32f;
    let short_wait = u * (1.0 + u * (1.0 / 2.0 + u * (1.0 / 3.0 + u * (1.0 / 4.0 + u * (1.0 / 5.0)))));
    let long_wait = -0.693147181 * log2((f32(~bits) + 0.5) * 0x1p-32f);
    return -log2(select(long_wait, short_wait, bits < (1u << 28u)));
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = locate_span(group, thread);
    if !span.is_real { return; }
    let peak = best_of_spans(PEAKS, span.row, thread).x;
    @if(STEPS != 0u) let least_key = max(search_so_far(span.row, thread).least_key, 1u);
    @else let least_key = 1u;
    @if(HAS_POSITIONS) let position = positions::load(vec3(0u, span.row, 0u));
    @else let position = 0u;
    let luck = luck_of(vec4(seed_low, seed_high, position, span.row));
    var best = vec2(0u);
    for (var i = 0u; i < RUN; i++) {
        let id = id_of(span, thread, i);
        let key = key_at(span.row, id);
        if key >= least_key { best = better(best, vec2(order_key(bitcast<u32>(log_odds(key, peak) + noise_of(luck, id))), id)); }
    }
    best = workgroup_best(SCORES, best);
    if thread == 0u { store_work(span.row, nominee_word(SCORES, span.index), best); }
}
