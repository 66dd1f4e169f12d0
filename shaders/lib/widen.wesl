// Four packed codes of a plane as numbers, by the fast codec that its element's properties call for.
// An element that has none does not compile.

import package::lib::element::{
    BOOK, HALF, INTEGER, SINGLE, SMALL_FLOAT, TOP_OF_HALF, TOP_OF_SINGLE, code_mask, one_of_sixteen,
};
import package::lib::halves::{as_halves, halves_e2m1, halves_int4, halves_int8};
import package::lib::plane::{BITS, CODE_BOOK, ELEMENT, IS_BASE3};
import package::lib::quads::{
    bytes_fields, bytes_int4, quad_bf16, quad_e2m1, quad_e4m3, quad_e5m2, quad_f16, quad_f32, quad_fields, quad_int4,
    quad_int8,
};
import package::lib::soft_float::{ONE, SIGN};

// Four codes, from bit 0.
@if(BITS == 32u) alias Packed = vec4<u32>;
@elif(BITS == 16u) alias Packed = vec2<u32>;
@else alias Packed = u32;

const IS_SINGLE = ELEMENT.codec == SINGLE;
const IS_HALF = ELEMENT.codec == HALF;
const IS_TOP_OF_SINGLE = ELEMENT.codec == TOP_OF_SINGLE && BITS == 16u;
const IS_TOP_OF_HALF = ELEMENT.codec == TOP_OF_HALF && BITS == 8u;
const IS_INTEGER = ELEMENT.codec == INTEGER && BITS <= 8u;
const IS_BYTE_INTEGER = IS_INTEGER && ELEMENT.is_signed && BITS == 8u;
const IS_NIBBLE_INTEGER = IS_INTEGER && ELEMENT.is_signed && BITS == 4u;
const IS_BINARY_BOOK = ELEMENT.codec == BOOK && BITS == 1u;
const IS_TERNARY_BOOK = ELEMENT.codec == BOOK && BITS == 2u;
const IS_LONG_BOOK = ELEMENT.codec == BOOK && BITS > 2u;
const IS_BYTE_FLOAT = ELEMENT.codec == SMALL_FLOAT && BITS == 8u && ELEMENT.mantissa_bits == 3u && ELEMENT.nan != 0u;
const IS_NIBBLE_FLOAT = ELEMENT.codec == SMALL_FLOAT && BITS == 4u && ELEMENT.mantissa_bits == 1u && ELEMENT.nan == 0u;

fn to_fields(codes: u32) -> vec4<u32> { return (vec4(codes) >> (vec4(0u, 1u, 2u, 3u) * BITS)) & vec4(code_mask(ELEMENT)); }

fn value_in_book(code: u32) -> f32 {
    return bitcast<f32>(one_of_sixteen(CODE_BOOK.first, CODE_BOOK.second, CODE_BOOK.third, CODE_BOOK.fourth, code));
}

fn look_up(codes: u32) -> vec4<f32> {
    let fields = to_fields(codes);
    return vec4(value_in_book(fields.x), value_in_book(fields.y), value_in_book(fields.z), value_in_book(fields.w));
}

fn to_floats(codes: Packed) -> vec4<f32> {
    @if(IS_SINGLE) return quad_f32(codes);
    @elif(IS_HALF) return quad_f16(codes);
    @elif(IS_TOP_OF_SINGLE) return quad_bf16(codes);
    @elif(IS_TOP_OF_HALF) return quad_e5m2(codes);
    @elif(IS_BYTE_FLOAT) return quad_e4m3(codes);
    @elif(IS_NIBBLE_FLOAT) return quad_e2m1(codes);
    @elif(IS_BYTE_INTEGER) return quad_int8(codes);
    @elif(IS_NIBBLE_INTEGER) return quad_int4(codes);
    @elif(IS_LONG_BOOK) return look_up(codes);
    @elif(IS_BINARY_BOOK) {
        let entries = CODE_BOOK.first;
        return bitcast<vec4<f32>>(select(entries.xxxx, entries.yyyy, (vec4(codes) & vec4(1u, 2u, 4u, 8u)) != vec4(0u)));
    }
    @elif(IS_TERNARY_BOOK) {
        // Its values count up from -1.
        const_assert CODE_BOOK.first.x == (SIGN | ONE) && CODE_BOOK.first.y == 0u && CODE_BOOK.first.z == ONE;
        const_assert IS_BASE3 || CODE_BOOK.first.w == 0x40000000u;
        return quad_fields(codes, BITS, 0u, 1u, 1.0);
    }
    @else return to_multiples(codes, 1.0);
}

// Integers, times a power of two.
fn to_multiples(codes: Packed, unit: f32) -> vec4<f32> {
    const_assert IS_INTEGER;
    const SIGN_BIT = select(0u, 1u << (BITS - 1u), ELEMENT.is_signed);
    return quad_fields(codes, BITS, SIGN_BIT, SIGN_BIT, unit);
}

// As four int8, for packed dot products.
fn to_bytes(codes: Packed) -> u32 {
    const_assert IS_INTEGER && ELEMENT.is_signed;
    @if(IS_BYTE_INTEGER) return codes;
    @elif(IS_NIBBLE_INTEGER) return bytes_int4(codes);
    @else return bytes_fields(codes, BITS);
}

fn to_halves(codes: Packed) -> vec4<f16> {
    const_assert IS_HALF || IS_BYTE_INTEGER || IS_NIBBLE_INTEGER;
    @if(IS_HALF) return as_halves(codes);
    @elif(IS_BYTE_INTEGER) return halves_int8(codes);
    @else return halves_int4(codes);
}

// This codec takes the scales in, which saves it a product.
fn to_scaled_halves(codes: Packed, scales: vec4<f16>) -> vec4<f16> {
    const_assert IS_NIBBLE_FLOAT;
    return halves_e2m1(codes, scales);
}
