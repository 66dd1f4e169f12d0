// Finds the highest floor that leaves enough logits, or enough probability, a byte of its key in each step.
// A sum has 64 bits: a low word and a high one.

import package::sample::row::{STEP_WORDS, THREADS, load_work};

@param const DIGITS = 4u;
@param const COUNTING_STEPS = 4u;
@param var<uniform> top_k: u32;
@param var<uniform> top_p: f32;
@param var<uniform> search_step: u32;

// What an earlier search has found, the bytes so far, and what the keys that begin with them have yet to give.
struct Search { least_key: u32, prefix: u32, needed: vec2<u32> }

// The last step's bins, and then the sum of each sixteen.
var<workgroup> last_bins: array<vec2<u32>, THREADS + 16u>;

fn counts(step: u32) -> bool { return step < COUNTING_STEPS; }
fn bin_word(step: u32, bin: u32) -> u32 { return step * STEP_WORDS + 2u * bin; }

fn wide_sum(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }
fn wide_difference(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a - b - vec2(0u, u32(a.x < b.x)); }
fn is_less(a: vec2<u32>, b: vec2<u32>) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

// `value` is in units of the high word.
fn wide_from(value: f32) -> vec2<u32> { return vec2(u32((value - floor(value)) * 0x1p32f), u32(value)); }

fn sum_of_sixteen(first: u32) -> vec2<u32> {
    var sum = vec2(0u);
    for (var i = 0u; i < 16u; i++) { sum = wide_sum(sum, last_bins[first + i]); }
    return sum;
}

// Takes whole bins from the top of sixteen. Gives what is then still needed, and the bin that holds it.
fn descend(first: u32, needed: vec2<u32>) -> vec3<u32> {
    var left = needed;
    var bin = 15u;
    for (; bin > 0u && is_less(last_bins[first + bin], left); bin--) { left = wide_difference(left, last_bins[first + bin]); }
    return vec3(left, bin);
}

fn needed_at_first(step: u32) -> vec2<u32> {
    if counts(step) { return vec2(top_k, 0u); }
    let total = sum_of_sixteen(THREADS);
    let share = wide_sum(wide_from((f32(total.y) + f32(total.x) * 0x1p-32f) * top_p), vec2(1u, 0u));
    return select(total, share, is_less(share, total));
}

// The whole workgroup settles the byte of the step before.
fn search_so_far(row: u32, thread: u32) -> Search {
    if search_step == 0u { return Search(0u, 0u, vec2(0u)); }
    let step = search_step - 1u;
    let keys = load_work(row, bin_word(step, THREADS));
    var needed = load_work(row, bin_word(step, THREADS + 1u));
    last_bins[thread] = load_work(row, bin_word(step, thread));
    workgroupBarrier();
    if thread < 16u { last_bins[THREADS + thread] = sum_of_sixteen(16u * thread); }
    workgroupBarrier();
    if step % DIGITS == 0u { needed = needed_at_first(step); }
    let coarse = descend(THREADS, needed);
    let fine = descend(16u * coarse.z, coarse.xy);
    let prefix = (keys.y << 8u) | (coarse.z << 4u) | fine.z;
    if step % DIGITS < DIGITS - 1u { return Search(keys.x, prefix, fine.xy); }
    return Search(max(keys.x, prefix << (32u - 8u * DIGITS)), 0u, vec2(0u));
}
