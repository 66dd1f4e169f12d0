// RMS norm. A workgroup takes one row, in sweeps in which each invocation holds four neighbouring values.
// The loads of a few sweeps, a lap, are issued together: a decoder's one row waits for memory and little else.

import package::lib::blocks::{BLOCK_COLS, ELEMENT, FORMAT, IS_SCALED};
import package::lib::element::{Element, F16, code_mask};
import package::lib::floats as weight;
import package::lib::floats as x;
import package::lib::launch::{Workgroup, locate_tile, params, quad_within, workgroup_index};
import package::lib::opaque::{as_written, settled};
import package::lib::plane as scale;
import package::lib::quads::from_float;
import package::lib::rule::{Range, choose_block, decode_block, quantize};
import package::lib::soft_float::{INFINITY, ONE, is_nan, magnitude};
import package::lib::store as out;
import package::rms_norm::residual as residual;

@param const THREADS = 256u;
@param const USES_SUBGROUPS = true;
@param const WIDTH = 4096u;
@param const ROUNDING: Element = F16;
@param const HAS_RESIDUAL = true;
@param var<uniform> epsilon: f32;

const SWEEP = 4u * THREADS;
const SCALES_ROWS = BLOCK_COLS > SWEEP;
const TURNS = min(WIDTH / SWEEP, 4u);
const LAP = TURNS * SWEEP;
const HAS_ONE_LAP = LAP == WIDTH;

// Squares are summed twice, once of values times this, so that one of the two sums is within f32's range.
const SHRINK = 0x1p-80f;

const TEAMS = 16u;

var<workgroup> sums: array<vec2<f32>, THREADS>;
var<workgroup> team_sums: array<vec2<f32>, TEAMS>;
var<workgroup> peaks: array<u32, THREADS>;

// A quad from each sweep of a lap.
struct Lap { quads: array<vec4<f32>, TURNS> }

fn place_of(first: vec3<u32>, turn: u32) -> vec3<u32> { return first + vec3(0u, 0u, turn * SWEEP); }

// Values past the row's end are zeros.
fn inside(first: vec3<u32>, values: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(select(vec4(0u), bitcast<vec4<u32>>(values), quad_within(first.z, 0u, params.end.col)));
}

// The input, once it has been added to any residual.
fn add_lap(first: vec3<u32>) -> Lap {
    var lap: Lap;
    @if(HAS_RESIDUAL) var earlier: Lap;
    @unroll for (var turn = 0u; turn < TURNS; turn++) {
        lap.quads[turn] = inside(place_of(first, turn), x::load_quad(place_of(first, turn)));
        @if(HAS_RESIDUAL) earlier.quads[turn] = inside(place_of(first, turn), residual::load_sums(place_of(first, turn)));
    }
    @if(HAS_RESIDUAL) @unroll for (var turn = 0u; turn < TURNS; turn++) {
        lap.quads[turn] = residual::store_sums(place_of(first, turn), lap.quads[turn], earlier.quads[turn]);
    }
    return lap;
}

// A quad of that again. An invocation reads back only the sums that it stored itself.
fn added_quad(first: vec3<u32>) -> vec4<f32> {
    @if(HAS_RESIDUAL) return residual::load_sums(first);
    @else return x::load_quad(first);
}

fn gains_at(col: u32) -> vec4<f32> { return weight::load_quad(vec3(0u, 0u, col)); }

fn squares_of(lap: Lap) -> vec2<f32> {
    var squares = vec4(0.0);
    var shrunk_squares = vec4(0.0);
    @unroll for (var turn = 0u; turn < TURNS; turn++) {
        let shrunk = as_written(lap.quads[turn] * SHRINK);
        squares += lap.quads[turn] * lap.quads[turn];
        shrunk_squares += shrunk * shrunk;
    }
    return vec2(dot(squares, vec4(1.0)), dot(shrunk_squares, vec4(1.0)));
}

// The sum of all invocations' squares.
@if(USES_SUBGROUPS)
fn total_of(squares: vec2<f32>, subgroup: u32, subgroups: u32, lane: u32, lanes: u32) -> vec2<f32> {
    let share = subgroupAdd(squares);
    if lane == 0u { sums[subgroup] = share; }
    workgroupBarrier();
    var total = vec2(0.0);
    for (var first = 0u; first < subgroups; first += lanes) {
        total += select(vec2(0.0), sums[min(first + lane, subgroups - 1u)], first + lane < subgroups);
    }
    return subgroupAdd(total);
}

@else
fn total_of(squares: vec2<f32>, thread: u32) -> vec2<f32> {
    sums[thread] = squares;
    workgroupBarrier();
    if thread < TEAMS {
        var total = vec2(0.0);
        for (var member = 0u; member < THREADS; member += TEAMS) { total += sums[member + thread]; }
        team_sums[thread] = total;
    }
    workgroupBarrier();
    var total = vec2(0.0);
    for (var team = 0u; team < TEAMS; team++) { total += team_sums[team]; }
    return total;
}

// The two numbers that each value is multiplied by in turn.
fn factors_of(total: vec2<f32>) -> vec2<f32> {
    let is_huge = total.y > 0x1p-40f;
    let shrink = select(1.0, SHRINK, is_huge);
    let mean = select(total.x, total.y, is_huge) / f32(params.end.col);
    return vec2(shrink, inverseSqrt(mean + epsilon * shrink * shrink));
}

// In the type ROUNDING.
fn result_codes(values: vec4<f32>, gains: vec4<f32>, factors: vec2<f32>) -> vec4<u32> {
    // The product of the two factors can underflow, and even a careful driver may multiply them first.
    let normalized = as_written(settled(values * factors.x) * factors.y);
    var codes: vec4<u32>;
    @unroll for (var i = 0u; i < 4u; i++) { codes[i] = from_float(ROUNDING, normalized[i] * gains[i]); }
    return codes;
}

// The same for a quad of the row, as the bits of f32.
fn result_bits(first: vec3<u32>, factors: vec2<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(inside(first, x::from_codes(result_codes(added_quad(first), gains_at(first.z), factors))));
}

// The largest magnitude. A NaN is above all, unless the output has a code for it.
fn peak_of(bits: vec4<u32>) -> u32 {
    var peak = 0u;
    @unroll for (var i = 0u; i < 4u; i++) {
        peak = max(peak, select(magnitude(bits[i]), 0u, is_nan(bits[i]) && ELEMENT.nan != 0u));
    }
    return peak;
}

// Gives each of `lanes` neighbouring invocations the highest of their peaks.
fn pool_peaks(thread: u32, lanes: u32, own: u32) -> u32 {
    workgroupBarrier();
    peaks[thread] = own;
    workgroupBarrier();
    var peak = 0u;
    for (var lane = 0u; lane < lanes; lane++) { peak = max(peak, peaks[thread / lanes * lanes + lane]); }
    return peak;
}

@if(IS_SCALED)
fn store_quantized(row: vec2<u32>, thread: u32, factors: vec2<f32>) {
    var peak = 0u;
    @if(SCALES_ROWS) {
        for (var col = 4u * thread; col < params.end.col; col += SWEEP) {
            peak = max(peak, peak_of(result_bits(vec3(row, col), factors)));
        }
        peak = pool_peaks(thread, THREADS, peak);
    }
    // Every invocation takes every sweep, since those of a group pool their peaks.
    for (var sweep = 0u; sweep < params.end.col; sweep += SWEEP) {
        let first = vec3(row, sweep + 4u * thread);
        let bits = result_bits(first, factors);
        @if(!SCALES_ROWS) peak = pool_peaks(thread, BLOCK_COLS / 4u, peak_of(bits));

        let chosen = choose_block(FORMAT, Range(0u, min(peak, INFINITY), peak > INFINITY), ONE);
        if first.z < params.end.col && first.z % BLOCK_COLS == 0u {
            let at = vec3(row, first.z / BLOCK_COLS);
            atomicAnd(&scale::units[scale::index_at(at)], ~(code_mask(scale::ELEMENT) << scale::bit(at)));
            scale::set_bits(at, chosen.scale);
        }
        let block = decode_block(FORMAT, chosen, ONE);
        var codes: vec4<u32>;
        for (var i = 0u; i < 4u; i++) { codes[i] = quantize(FORMAT, block, bits[i]); }
        out::store_quad(first, codes);
    }
}

@compute @workgroup_size(THREADS)
fn main(
    group: Workgroup,
    @builtin(local_invocation_index) thread: u32,
    @if(USES_SUBGROUPS) @builtin(subgroup_id) subgroup: u32,
    @if(USES_SUBGROUPS) @builtin(num_subgroups) subgroups: u32,
    @if(USES_SUBGROUPS) @builtin(subgroup_invocation_id) lane: u32,
    @if(USES_SUBGROUPS) @builtin(subgroup_size) lanes: u32,
) {
    let row = locate_tile(workgroup_index(group), vec2(1u, WIDTH), 1u).xy;
    if row.x >= params.end.batch { return; }
    let start = vec3(row, 4u * thread);
    var gains: Lap;
    @if(!IS_SCALED) @unroll for (var turn = 0u; turn < TURNS; turn++) { gains.quads[turn] = gains_at(place_of(start, turn).z); }

    // The laps go backwards, so that the first stays in registers.
    var lap: Lap;
    var squares = vec2(0.0);
    for (var laps = select((params.end.col + LAP - 1u) / LAP, 1u, HAS_ONE_LAP); laps > 0u; laps--) {
        lap = add_lap(place_of(start, (laps - 1u) * TURNS));
        squares += squares_of(lap);
    }
    @if(USES_SUBGROUPS) let factors = factors_of(total_of(squares, subgroup, subgroups, lane, lanes));
    @else let factors = factors_of(total_of(squares, thread));

    @if(IS_SCALED) store_quantized(row, thread, factors);
    @else for (var first = start; first.z < params.end.col; first.z += LAP) {
        @if(!HAS_ONE_LAP) if first.z >= LAP {
            @unroll for (var turn = 0u; turn < TURNS; turn++) {
                lap.quads[turn] = added_quad(place_of(first, turn));
                gains.quads[turn] = gains_at(place_of(first, turn).z);
            }
        }
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            out::store_quad(place_of(first, turn), result_codes(lap.quads[turn], gains.quads[turn], factors));
        }
    }
}
