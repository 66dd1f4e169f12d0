// The codecs of quads.wesl for codes of a narrow range, to f16. They work on two values at once.

import package::lib::opaque::{FAST_MATH, in_registers};

fn as_halves(words: vec2<u32>) -> vec4<f16> { return bitcast<vec4<f16>>(words); }

fn halves_as_written(values: vec4<f16>) -> vec4<f16> {
    @if(FAST_MATH) return as_halves(in_registers(bitcast<vec2<u32>>(values).xyxy).xy);
    @else return values;
}

// Each byte at the bottom of a half.
fn spread_bytes(word: u32) -> vec2<u32> {
    let pairs = vec2(word, word >> 16u);
    return (pairs & vec2(0xFFu)) | ((pairs & vec2(0xFF00u)) << vec2(8u));
}

// The scale comes in here, since the one operation that gives it each code's sign saves a product.
fn halves_e2m1(word: u32, scales: vec4<f16>) -> vec4<f16> {
    // The product has a byte's nibbles at the tops of its halves.
    let spread = vec2(word & 0xFFu, word & 0xFF00u) * vec2(0x01001000u, 0x00010010u);
    // Read with a leading 1, the codes count up from 2 as four times their value, but the first two should be 0 and 2.
    let twos = in_registers(vec4(0x40004000u)).xy;
    let read = as_halves(((spread >> vec2(3u)) & vec2(0x0E000E00u)) | twos);
    let factors = as_halves((spread & vec2(0x80008000u)) ^ bitcast<vec2<u32>>(0.25 * scales));
    return min(read, as_halves(twos) * read - 4.0) * factors;
}

fn halves_int8(word: u32) -> vec4<f16> {
    return halves_as_written(as_halves(spread_bytes(word) ^ vec2(0x64806480u)) - 1152.0);
}

// In the order 0, 2, 1, 3, for which no byte has to move far.
fn swapped_halves_int8(word: u32) -> vec4<f16> {
    let codes = vec2(word, word >> 8u) & vec2(0x00FF00FFu);
    return halves_as_written(as_halves(codes ^ in_registers(vec4(0x64806480u)).xy) - 1152.0);
}

fn halves_int4(word: u32) -> vec4<f16> {
    let twice = (word & 0xFFFFu) * 0x10001u;
    let codes = vec2(twice, twice >> 8u) & vec2(0x00F0000Fu);
    let biased = as_halves(codes ^ in_registers(vec4(0x54806408u)).xy);
    return halves_as_written(biased - vec4<f16>(1032.0, 72.0, 1032.0, 72.0));
}
