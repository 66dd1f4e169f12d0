// A workgroup's view of one row of logits, and of what the passes hand on. src/ops/sample/kernel.rs lays that out.

import package::lib::element::decode;
import package::lib::launch::{Workgroup, locate_tile, params, workgroup_index};
import package::lib::plane as logits;
import package::lib::plane as work;
import package::lib::rule::{from_order_key, order_key};
import package::lib::soft_float::is_nan;

@param const THREADS = 256u;
@param const SPAN = 2048u;
@param const STEPS = 8u;
@param const STEP_WORDS = 516u;
@param var<uniform> vocabulary: u32;
@param var<uniform> temperature: f32;

const RUN = SPAN / THREADS;

// A key sorts as its number does, and 0 is no number's.
const NAN_KEY = 0xFFFFFFFFu;
const INFINITY_KEY = 0xFF800000u;
const MINUS_INFINITY_KEY = 0x007FFFFFu;

// The two lists of nominees. A nominee is a key and an id.
const PEAKS = 0u;
const SCORES = 1u;

struct Span { row: u32, index: u32, is_real: bool }

// For each list, the highest key and the complement of its lowest id.
var<workgroup> leaders: array<atomic<u32>, 4>;

// The whole workgroup calls this first.
fn locate_span(group: Workgroup, thread: u32) -> Span {
    if thread < 4u { atomicStore(&leaders[thread], 0u); }
    workgroupBarrier();
    let job = locate_tile(workgroup_index(group), vec2(1u), 1u);
    return Span(job.y, job.z, job.x < params.end.batch);
}

fn span_count() -> u32 { return (vocabulary + SPAN - 1u) / SPAN; }
fn id_of(span: Span, thread: u32, i: u32) -> u32 { return span.index * SPAN + i * THREADS + thread; }

fn key_at(row: u32, id: u32) -> u32 {
    let bits = decode(logits::ELEMENT, logits::code(vec3(0u, row, id)));
    return select(0u, select(order_key(bits), NAN_KEY, is_nan(bits)), id < vocabulary);
}

fn work_place(row: u32, word: u32) -> u32 { return work::index_at(vec3(0u, row, word)); }

fn load_work(row: u32, word: u32) -> vec2<u32> {
    return vec2(atomicLoad(&work::units[work_place(row, word)]), atomicLoad(&work::units[work_place(row, word + 1u)]));
}

fn store_work(row: u32, word: u32, pair: vec2<u32>) {
    atomicStore(&work::units[work_place(row, word)], pair.x);
    atomicStore(&work::units[work_place(row, word + 1u)], pair.y);
}

fn nominee_word(list: u32, span: u32) -> u32 { return STEPS * STEP_WORDS + 2u * (list * span_count() + span); }

// `later` has the higher id.
fn better(earlier: vec2<u32>, later: vec2<u32>) -> vec2<u32> { return select(earlier, later, later.x > earlier.x); }

// The best of the whole workgroup's. A shader calls it at most once for each list.
fn workgroup_best(list: u32, own: vec2<u32>) -> vec2<u32> {
    if own.x > atomicLoad(&leaders[2u * list]) { atomicMax(&leaders[2u * list], own.x); }
    workgroupBarrier();
    let key = atomicLoad(&leaders[2u * list]);
    if own.x == key { atomicMax(&leaders[2u * list + 1u], ~own.y); }
    workgroupBarrier();
    return vec2(key, ~atomicLoad(&leaders[2u * list + 1u]));
}

fn best_of_spans(list: u32, row: u32, thread: u32) -> vec2<u32> {
    var own = vec2(0u);
    for (var span = thread; span < span_count(); span += THREADS) {
        own = better(own, load_work(row, nominee_word(list, span)));
    }
    return workgroup_best(list, own);
}

// The base-2 logarithm of a logit's probability over the peak's. One that can't matter gets a finite stand-in.
fn log_odds(key: u32, peak: u32) -> f32 {
    const HOPELESS = -128.0;
    if key == peak { return 0.0; }
    if key <= MINUS_INFINITY_KEY || peak >= INFINITY_KEY { return HOPELESS; }
    let half_gap = 0.5 * bitcast<f32>(from_order_key(key)) - 0.5 * bitcast<f32>(from_order_key(peak));
    let half_bit = temperature * 0.34657359;
    return max(half_gap, HOPELESS * half_bit) / half_bit;
}
