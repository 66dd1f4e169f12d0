// The matmuls' fast codecs: four packed codes to four floats, with no branch. Narrow codes start at bit 0.
// WGSL may flush a subnormal f16, so only f16 and e5m2 pass through one, and only where the adapter keeps it.

import package::lib::element::{Element, F16, HALF, SMALL_FLOAT, TOP_OF_HALF, decode, encode};
import package::lib::opaque::{add_rounder, as_written, bits_as_written, in_registers};
import package::lib::soft_float::{SIGN, Unpacked, is_nan, magnitude, round_to_steps};

@param const FLUSHES_HALVES = false;

fn quad_f32(words: vec4<u32>) -> vec4<f32> { return bitcast<vec4<f32>>(words); }

fn unpack_halves(words: vec2<u32>) -> vec4<f32> { return vec4(unpack2x16float(words.x), unpack2x16float(words.y)); }

@if(!FLUSHES_HALVES)
fn quad_f16(words: vec2<u32>) -> vec4<f32> { return unpack_halves(words); }

// A subnormal code is given a leading 1, which is then taken off.
@else
fn quad_f16(words: vec2<u32>) -> vec4<f32> {
    let signs = words & vec2(0x80008000u);
    let raised = (~((words & vec2(0x7C007C00u)) + 0x7C007C00u) & vec2(0x80008000u)) >> vec2(5u);
    return as_written(unpack_halves(words | raised) - unpack_halves(signs | raised));
}

fn quad_bf16(words: vec2<u32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xFFFF0000u, words.y << 16u, words.y & 0xFFFF0000u));
}

// As the f16 pairs (0, 2) and (1, 3).
fn quad_e5m2(word: u32) -> vec4<f32> { return quad_f16(vec2(word << 8u, word) & vec2(0xFF00FF00u)).xzyw; }

// Bytes 1 and 3. Subnormal codes are raised as above. Only NaN carries past the exponent.
fn pair_e4m3(word: u32) -> vec2<f32> {
    let signs = word & 0x80008000u;
    let rest = (word >> 1u) & 0x3F803F80u;
    let raised = (~(rest + 0x3C003C00u) & 0x40004000u) >> 4u;
    let nan = ((rest + 0x00800080u) & 0x40004000u) >> 1u;
    return unpack2x16float(signs | nan | (rest + raised + 0x20002000u)) - unpack2x16float(signs | (raised * 9u));
}

fn quad_e4m3(word: u32) -> vec4<f32> { return as_written(vec4(pair_e4m3(word << 8u), pair_e4m3(word)).xzyw); }

// The top nibble of each half as f16, 2^13 times too small: every code but 0 moves up an exponent.
fn e2m1_halves(word: u32) -> u32 {
    let size = (word >> 3u) & 0x0E000E00u;
    let normal = (size | (size >> 1u)) & 0x04000400u;
    return (word & 0x80008000u) | (size + normal + (size & 0x02000200u & ~(normal >> 1u)));
}

fn quad_e2m1(word: u32) -> vec4<f32> {
    let spread = (word & 0xFFu) | ((word & 0xFF00u) << 8u);
    return unpack_halves(vec2(e2m1_halves(spread << 12u), e2m1_halves(spread << 8u))).xzyw * 8192.0;
}

// An integer is left where it lies, in the mantissa of a float whose exponent gives its lowest bit the value 1.
// That takes one logic operation and one subtraction, where a conversion runs at a fraction of their rate.
fn quad_int8(word: u32) -> vec4<f32> {
    let biased = in_registers(vec4(0x4B000080u, 0x47008000u, 0x4B000080u, 0x47008000u));
    let codes = vec2(word, word >> 16u).xxyy & vec4(0xFFu, 0xFF00u, 0xFFu, 0xFF00u);
    return as_written(bitcast<vec4<f32>>(codes ^ biased) - vec4(8388736.0, 32896.0, 8388736.0, 32896.0));
}

fn quad_int4(word: u32) -> vec4<f32> {
    let biased = in_registers(vec4(0x4B000008u, 0x49000080u, 0x47000800u, 0x45008000u));
    let codes = vec4(word) & vec4(0xFu, 0xF0u, 0xF00u, 0xF000u);
    return as_written(bitcast<vec4<f32>>(codes ^ biased) - vec4(8388616.0, 524296.0, 32776.0, 2056.0));
}

// The same for any other four codes. Each is flipped by `flip`, read as unsigned, and lessened by `bias`.
// Its lowest bit is then worth `unit`, a power of two.
fn quad_fields(word: u32, bits: u32, flip: u32, bias: u32, unit: f32) -> vec4<f32> {
    // A mantissa holds four codes only if they have at most five bits.
    let in_pairs = bits > 5u;
    let words = vec2(word, select(word, word >> (2u * bits), in_pairs)).xxyy;
    let starts = select(vec4(0u, 1u, 2u, 3u), vec4(0u, 1u, 0u, 1u), in_pairs) * bits;
    let exponents = bitcast<u32>(unit) + ((23u - starts) << vec4(23u));
    let biased = (words & (vec4((1u << bits) - 1u) << starts)) ^ in_registers(exponents | (vec4(flip) << starts));
    return as_written(bitcast<vec4<f32>>(biased) - bitcast<vec4<f32>>(exponents | (vec4(bias) << starts)));
}

// Four int4 as four int8, for packed dot products.
fn bytes_int4(word: u32) -> u32 {
    let pairs = (word & 0xFFu) | ((word & 0xFF00u) << 8u);
    let nibbles = (pairs | (pairs << 4u)) & 0x0F0F0F0Fu;
    return nibbles | ((nibbles & 0x08080808u) * 0x1Eu);
}

// The same for signed codes of another width.
fn bytes_fields(word: u32, bits: u32) -> u32 {
    let mask = (1u << bits) - 1u;
    let pair_mask = (1u << (2u * bits)) - 1u;
    let pairs = (word & pair_mask) | ((word << (16u - 2u * bits)) & (pair_mask << 16u));
    let bytes = (pairs & (mask * 0x00010001u)) | ((pairs << (8u - bits)) & (mask * 0x01000100u));
    return bytes | ((bytes & (0x01010101u << (bits - 1u))) * ((0xFFu - mask) >> (bits - 1u)));
}

// `encode`, in fewer steps for f16.
fn from_float(element: Element, value: f32) -> u32 {
    let bits = bits_as_written(value);
    if element.codec != HALF { return encode(element, bits); }
    let size = magnitude(bits);
    let normal = min(round_to_steps(Unpacked(size - 0x38000000u, 0), 13), F16.infinity);
    // The last bit of a float just above a half is worth 2^-24, as that of a subnormal f16 is.
    let subnormal = add_rounder(vec4(size), vec4(0x3F000000u)).x - 0x3F000000u;
    return select(select(normal, subnormal, size < 0x38800000u) | ((bits & SIGN) >> 16u), F16.nan, is_nan(bits));
}

// `decode`, in fewer steps for the usual types of a scale, an offset, a bias or an addend.
fn to_float(element: Element, code: u32) -> f32 {
    let is_byte_float = element.codec == SMALL_FLOAT && element.bits == 8u && element.mantissa_bits == 3u;
    if is_byte_float && element.nan != 0u { return quad_e4m3(code).x; }
    if element.codec != HALF && element.codec != TOP_OF_HALF { return bitcast<f32>(decode(element, code)); }
    let bits = code << (16u - element.bits);
    @if(FLUSHES_HALVES) {
        let subnormal = f32(bits & 0x3FFu) * select(0x1p-24f, -0x1p-24f, bits >= 0x8000u);
        return select(unpack2x16float(bits).x, subnormal, (bits & 0x7C00u) == 0u);
    }
    @else return unpack2x16float(bits).x;
}
