// The workgroup memory that matrix.wesl's fragments load from. Lines are padded by 16 bytes, so that they start in
// different banks.

import package::attention::options::{HEAD_DIM, KEYS, ROWS};
import package::lib::halves::as_halves;

enable f16;
enable wgpu_cooperative_matrix;

// A fragment's side.
@param const SIDE = 16u;
// The values in one element of an array that fragments load from: 1 or 4.
@param const K1 = 4u;

@if(SIDE == 16u) alias Left = coop_mat16x16<f16, A>;
@else alias Left = coop_mat8x8<f16, A>;

@if(SIDE == 16u) alias Right = coop_mat16x16<f16, B>;
@else alias Right = coop_mat8x8<f16, B>;

@if(SIDE == 16u) alias Sums = coop_mat16x16<f32, C>;
@else alias Sums = coop_mat8x8<f32, C>;

// `halves` has a line for each key of a step, one for each value, and one of weights for each row. Before the first
// step, the queries lie where the keys and values will.
const HEAD_PITCH = HEAD_DIM + 8u;
const WEIGHT_PITCH = KEYS + 8u;
const FIRST_WEIGHT = 2u * KEYS * HEAD_PITCH;
const_assert ROWS <= 2u * KEYS;

// `floats` has KEYS for each row: its scores, or some of its sums.
const FLOAT_PITCH = KEYS + 4u;

@if(K1 == 4u) var<workgroup> halves: array<vec4<f16>, (FIRST_WEIGHT + ROWS * WEIGHT_PITCH) / 4u>;
@else var<workgroup> halves: array<f16, FIRST_WEIGHT + ROWS * WEIGHT_PITCH>;

@if(K1 == 4u) var<workgroup> floats: array<vec4<f32>, ROWS * FLOAT_PITCH / 4u>;
@else var<workgroup> floats: array<f32, ROWS * FLOAT_PITCH>;

fn rounded(quad: vec4<f32>) -> vec2<u32> { return vec2(pack2x16float(quad.xy), pack2x16float(quad.zw)); }

// An index that is plainly even lets the compiler join the two stores.
fn put_octet(octet: u32, words: vec4<u32>) {
    let quads = array(as_halves(words.xy), as_halves(words.zw));
    @if(K1 == 4u) @unroll for (var i = 0u; i < 2u; i++) { halves[2u * octet + i] = quads[i]; }
    @else @unroll for (var i = 0u; i < 8u; i++) { halves[8u * octet + i] = quads[i / 4u][i % 4u]; }
}

fn put_in_line(line: u32, octet: u32, words: vec4<u32>) { put_octet(line * (HEAD_PITCH / 8u) + octet, words); }

fn put_weights(row: u32, octet: u32, words: vec4<u32>) {
    put_octet(FIRST_WEIGHT / 8u + row * (WEIGHT_PITCH / 8u) + octet, words);
}

// The forms with a T are row-major.
fn query_fragment(row: u32, col: u32) -> Left {
    return coopLoadT<Left>(&halves[(row * HEAD_PITCH + col) / K1], HEAD_PITCH / K1);
}

fn key_fragment(key: u32, col: u32) -> Right {
    return coopLoad<Right>(&halves[(key * HEAD_PITCH + col) / K1], HEAD_PITCH / K1);
}

fn weight_fragment(row: u32, key: u32) -> Left {
    return coopLoadT<Left>(&halves[(FIRST_WEIGHT + row * WEIGHT_PITCH + key) / K1], WEIGHT_PITCH / K1);
}

fn value_fragment(key: u32, col: u32) -> Right {
    return coopLoadT<Right>(&halves[((KEYS + key) * HEAD_PITCH + col) / K1], HEAD_PITCH / K1);
}

fn load_sums(row: u32, col: u32) -> Sums {
    return coopLoadT<Sums>(&floats[(row * FLOAT_PITCH + col) / K1], FLOAT_PITCH / K1);
}

fn store_sums(row: u32, col: u32, sums: Sums) {
    coopStoreT(sums, &floats[(row * FLOAT_PITCH + col) / K1], FLOAT_PITCH / K1);
}

fn float_quad(row: u32, quad: u32) -> vec4<f32> {
    let index = row * (FLOAT_PITCH / 4u) + quad;
    @if(K1 == 4u) return floats[index];
    @else return vec4(floats[4u * index], floats[4u * index + 1u], floats[4u * index + 2u], floats[4u * index + 3u]);
}

fn put_float_quad(row: u32, quad: u32, numbers: vec4<f32>) {
    let index = row * (FLOAT_PITCH / 4u) + quad;
    @if(K1 == 4u) floats[index] = numbers;
    @else @unroll for (var i = 0u; i < 4u; i++) { floats[4u * index + i] = numbers[i]; }
}
