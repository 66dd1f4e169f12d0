// Normalizes and rotates queries and keys, and stores keys and values in a cache. A workgroup takes one head.

import package::lib::blocks::{ELEMENT, FORMAT, IS_SCALED};
import package::lib::element::{Element, F16};
import package::lib::faults::{POSITION_FAULT, report_fault, widened};
import package::lib::launch::{Workgroup, locate_tile, params, workgroup_index};
import package::lib::lookup::{has_table_row, is_in_table, table_rows};
import package::lib::opaque::{as_written, settled};
import package::lib::plane as key_cache;
import package::lib::plane as key_scale;
import package::lib::plane as key_weight;
import package::lib::plane as keys;
import package::lib::plane as out;
import package::lib::plane as positions;
import package::lib::plane as queries;
import package::lib::plane as query_weight;
import package::lib::plane as value_cache;
import package::lib::plane as value_scale;
import package::lib::plane as values;
import package::lib::quads::to_float;
import package::lib::rule::{BlockCodes, Range, choose_block, decode_block, quantize};
import package::lib::soft_float::{INFINITY, ONE};
import package::rope::head::{HEAD_DIM, ROTATED, THREADS, float_word, head, head_peak, norm_factors, rotate};

const ABSENT = 0u;
const IN_OUTPUT = 1u;
const APART = 2u;

@param const INPUT: Element = F16;
@param const NORMALIZES = true;
@param const QUERIES_PLACE = IN_OUTPUT;
@param const KEYS_PLACE = APART;
@param const VALUES_PLACE = APART;
@param var<uniform> query_slots: u32;
@param var<uniform> query_start: u32;
@param var<uniform> key_start: u32;
@param var<uniform> value_start: u32;

const HAS_QUERIES = QUERIES_PLACE != ABSENT;
const HAS_KEYS = KEYS_PLACE != ABSENT;
const HAS_VALUES = VALUES_PLACE != ABSENT;

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;

// `at` is within the part.
fn input_code(part: u32, at: vec3<u32>) -> u32 {
    @if(QUERIES_PLACE == APART) if part == QUERY { return queries::code(at); }
    @if(KEYS_PLACE == APART) if part == KEY { return keys::code(at); }
    @if(VALUES_PLACE == APART) if part == VALUE { return values::code(at); }
    @if(HAS_QUERIES) return out::code(at + vec3(0u, 0u, vec3(query_start, key_start, value_start)[part]));
    @else return 0u;
}

fn weight_of(part: u32, col: u32) -> f32 {
    @if(HAS_QUERIES) if part == QUERY { return to_float(query_weight::ELEMENT, query_weight::code(vec3(0u, 0u, col))); }
    @if(HAS_KEYS) return to_float(key_weight::ELEMENT, key_weight::code(vec3(0u, 0u, col)));
    @else return 0.0;
}

fn normalize_head(thread: u32, part: u32) {
    let factors = norm_factors(thread);
    // The product of the two factors can underflow, and even a careful driver may multiply them first.
    for (var col = thread; col < HEAD_DIM; col += THREADS) {
        head[col] = as_written(settled(vec4(head[col] * factors.x)) * factors.y).x * weight_of(part, col);
    }
    workgroupBarrier();
}

fn store_query(thread: u32, first: vec3<u32>, is_stray: bool) {
    let run = 32u / INPUT.bits;
    let nans = select(INPUT.nan * 0x10001u, INPUT.nan, run == 1u);
    for (var col = run * thread; col < HEAD_DIM; col += run * THREADS) {
        out::store(first + vec3(0u, 0u, query_start + col), select(float_word(INPUT, col), nans, is_stray));
    }
}

@if(IS_SCALED)
fn cache_word(col: u32, scaling: BlockCodes) -> u32 {
    let block = decode_block(FORMAT, scaling, ONE);
    var word = 0u;
    for (var i = 0u; i < 4u; i++) { word |= quantize(FORMAT, block, bitcast<u32>(head[col + i])) << (8u * i); }
    return word;
}

@else
fn cache_word(col: u32, scaling: BlockCodes) -> u32 { return float_word(ELEMENT, col); }

fn store_in_cache(thread: u32, part: u32, row: vec2<u32>, is_wanted: bool) {
    var scaling = BlockCodes(0u, 0u);
    @if(IS_SCALED) {
        let peak = head_peak(thread);
        scaling = choose_block(FORMAT, Range(0u, min(peak, INFINITY), peak > INFINITY), ONE);
    }
    if !is_wanted { return; }
    let run = 32u / ELEMENT.bits;
    for (var col = run * thread; col < HEAD_DIM; col += run * THREADS) {
        let word = cache_word(col, scaling);
        @if(HAS_KEYS) if part == KEY { key_cache::store(vec3(row, col), word); }
        @if(HAS_VALUES) if part == VALUE { value_cache::store(vec3(row, col), word); }
    }
    @if(IS_SCALED && HAS_KEYS) if thread == 0u && part == KEY { key_scale::store(vec3(row, 0u), scaling.scale); }
    @if(IS_SCALED && HAS_VALUES) if thread == 0u && part == VALUE { value_scale::store(vec3(row, 0u), scaling.scale); }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    // A head of the cache, a token and a slot.
    let job = locate_tile(workgroup_index(group), vec2(1u), 1u);
    if job.x >= params.end.batch { return; }
    let part = select(select(VALUE, KEY, HAS_KEYS && job.z == query_slots), QUERY, job.z < query_slots);
    let first = vec3(0u, job.y, HEAD_DIM * select(job.x, job.x * query_slots + job.z, part == QUERY));
    let position = positions::load(vec3(0u, job.y, 0u));
    for (var col = thread; col < HEAD_DIM; col += THREADS) {
        head[col] = to_float(INPUT, input_code(part, first + vec3(0u, 0u, col)));
    }
    workgroupBarrier();
    @if(NORMALIZES) if part != VALUE { normalize_head(thread, part); }
    @if(ROTATED != 0u) if part != VALUE { rotate(thread, position); }

    let is_ours = has_table_row(position);
    let is_stray = !is_in_table(position);
    @if(HAS_KEYS || HAS_VALUES) if part != QUERY { store_in_cache(thread, part, vec2(job.x, position), is_ours && !is_stray); }
    @if(HAS_QUERIES) if part == QUERY && is_ours { store_query(thread, first, is_stray); }
    if is_stray && thread == 0u { report_fault(POSITION_FAULT, widened(position), table_rows); }
}
