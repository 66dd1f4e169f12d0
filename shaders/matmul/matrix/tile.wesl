// One operand's stage in workgroup memory, as f16. A tile keeps its operand's own orientation. Its lines are padded by
// 16 bytes, so that they start in different banks.

import package::lib::halves::{as_halves, swapped_halves_int8};
import package::lib::opaque::in_registers;
import package::lib::rule::ZERO_POINT;
import package::lib::soft_float::INFINITY;
import package::lib::widen::{IS_HALF, IS_NIBBLE_FLOAT, to_halves, to_scaled_halves};
import package::matmul::codes::{RUN, RUN_QUADS, packed};
import package::matmul::matrix::boost::{SCALES_IN_F16, factors_of_run};
import package::matmul::matrix::fragments::{K1, Left, PARTS, Right};
import package::matmul::matrix::tiles::{RIGHT_START, put_quad, tiles};
import package::matmul::operand::{
    RUN_HAS_ITS_SCALING, Run, TERMS, TILE_ROWS, TRANSPOSED, TURNS, inside, quad_times, run_scaling,
};
import package::matmul::options::{BLOCK_K, RAGGED_K, THREADS};
import package::matmul::range::{LIFT, Scale, magnitudes};
import package::matmul::scaling::{IS_SCALED, SHIFT};

enable f16;
enable wgpu_cooperative_matrix;

@instance const IS_RIGHT = false;
// Both operands are plain int8 along K, so they can take each quad in the same other order.
@param const SWAPS_BYTES = false;

@if(IS_RIGHT) alias Fragment = Right;
@else alias Fragment = Left;

const LINES = select(TILE_ROWS, BLOCK_K, TRANSPOSED);
const WIDTH = select(BLOCK_K, TILE_ROWS, TRANSPOSED);
const PITCH = WIDTH / PARTS + 8u;
const TERM_VALUES = LINES * PITCH;
const TILE_VALUES = TERMS * TERM_VALUES;
const START = select(0u, RIGHT_START, IS_RIGHT);

// What the even and the odd quads of each of this invocation's runs are multiplied by.
var<private> factors: array<mat2x4<f32>, TURNS>;

// The row and the K, within a stage, at which run number `number` starts.
fn place_of(number: u32) -> vec2<u32> {
    var line = number * RUN / WIDTH;
    // Eight neighbours then write two short lines. Those that are four apart share no bank.
    @if(WIDTH / PARTS == 32u) line = (line & ~7u) | ((line & 1u) << 2u) | ((line >> 1u) & 3u);
    let along = number * RUN % WIDTH;
    return select(vec2(line, along), vec2(along, line), TRANSPOSED);
}

fn offset_of(place: vec2<u32>) -> u32 {
    let in_lines = select(place, place.yx, TRANSPOSED);
    return in_lines.x * PITCH + in_lines.y;
}

// `corner` is the batch and the row at which the tile starts.
fn find_factors(corner: vec2<u32>, thread: u32) {
    @unroll for (var turn = 0u; turn < TURNS; turn++) {
        factors[turn] = factors_of_run(corner.x, corner.y + place_of(thread + turn * THREADS).x);
    }
}

// A boost takes a finite scale to 2^15 or more only in a block of zeros, where an infinite one would give NaN.
fn boosted_scales(boosts: vec4<f32>, scale: Scale) -> vec4<f16> {
    const TOP = 0x47000000u;
    let scales = boosts * select(1.0, 1.0 / LIFT, scale.is_lifted) * scale.value;
    return vec4<f16>(select(scales, vec4(0.0), magnitudes(scales) - TOP < vec4(INFINITY - TOP)));
}

fn rounded(values: vec4<f32>) -> vec2<u32> { return vec2(pack2x16float(values.xy), pack2x16float(values.zw)); }

// Values 4q to 4q + 3 of a run, times `boosts`.
@if(TERMS == 1u)
fn halves(run: Run, q: u32, boosts: vec4<f32>) -> vec4<f16> {
    var values: vec4<f16>;
    @if(IS_HALF) values = to_halves(packed(run.codes, q));
    @elif(SWAPS_BYTES) values = swapped_halves_int8(packed(run.codes, q));
    @elif(SCALES_IN_F16 && RUN_HAS_ITS_SCALING) {
        let scaling = run_scaling(run, q);
        let scales = boosted_scales(boosts, scaling.scale);
        @if(IS_NIBBLE_FLOAT) values = to_scaled_halves(packed(run.codes, q), scales);
        @else {
            values = to_halves(packed(run.codes, q));
            @if(SHIFT == ZERO_POINT) values -= f16(scaling.zero);
            @if(IS_SCALED) values *= scales;
        }
    }
    @else values = as_halves(rounded(quad_times(run, q, boosts)));
    @if(RAGGED_K) values = select(vec4<f16>(), values, select(inside(run, q), inside(run, q).xzyw, SWAPS_BYTES));
    return values;
}

// Decodes one part of a run into the tile.
fn put(run: Run, turn: u32, thread: u32, part: u32) {
    const QUADS_PER_PART = RUN_QUADS / PARTS;
    let own = offset_of(place_of(thread) / vec2(1u, PARTS));
    let first = START + own + offset_of(place_of(turn * THREADS) / vec2(1u, PARTS));
    @unroll for (var q = 0u; q < QUADS_PER_PART; q++) {
        const ALIGNMENT = min(QUADS_PER_PART, 2u);
        @if(TERMS == 1u) put_quad(first, ALIGNMENT, q, halves(run, q * PARTS + part, factors[turn][q % 2u]));
        @else {
            let values = quad_times(run, q * PARTS + part, factors[turn][q % 2u]);
            // A compiler that sees the rounding undone may take the rest to be 0.
            let kept = in_registers(rounded(values).xyxy).xy;
            let rests = values - vec4(unpack2x16float(kept.x), unpack2x16float(kept.y));
            put_quad(first, ALIGNMENT, q, as_halves(kept));
            put_quad(first + TERM_VALUES, ALIGNMENT, q, as_halves(rounded(rests)));
        }
    }
}

fn fragment_at(row: u32, k: u32, term: u32) -> Fragment {
    let first = (START + term * TERM_VALUES + offset_of(vec2(row, k))) / K1;
    // The form with a T is row-major, and a right fragment's rows run along N.
    @if(TRANSPOSED == IS_RIGHT) return coopLoadT<Fragment>(&tiles[first], PITCH / K1);
    @else return coopLoad<Fragment>(&tiles[first], PITCH / K1);
}
