// From rounded values to scales and codes.

import package::cast::options::{CODE, INPUT, IS_MX, IS_PLAIN, ROUND_UP, SCALE};
import package::cast::values::{
    IS_SINGLE, IS_TOP_OF_SINGLE, LEAST_ORDINARY, Quad, Run, are_ordinary, bits, finite_sizes, floats, magnitudes, signs,
    widen,
};
import package::lib::element::{INTEGER, decode, encode};
import package::lib::opaque::{FAST_MATH, add_rounder};
import package::lib::quads::FLUSHES_HALVES;
import package::lib::rule::{BlockScale, Format, NO_SHIFT, Range, choose_block, mx_scale_code, quantize};
import package::lib::soft_float::{INFINITY, ONE, SIGN, is_nan, soft_multiply};

const HAS_INTEGER_CODES = CODE.codec == INTEGER;

// Scaled codes are bytes, with the sign on top.
const_assert IS_PLAIN || (CODE.bits == 8u && CODE.is_signed);

// A key is a magnitude at the top of a word, raised so that only NaN reaches bit 31. The bits below it mean nothing.
// As signed numbers keys ignore NaN, and as unsigned ones they put it first.
const KEY_SHIFT = 32u - INPUT.bits;
const KEY_GAP = (1u << INPUT.mantissa_bits) - 1u;
const ZERO_KEY = KEY_GAP << KEY_SHIFT;

fn keys_of(run: Run, quad: u32) -> Quad {
    @if(IS_SINGLE) return magnitudes(run) + KEY_GAP;
    @else {
        let words = (select(run.xy, run.zw, quad == 1u) & vec2(0x7FFF7FFFu)) + KEY_GAP * 0x10001u;
        return Quad(words << vec2(16u), words).xzyw;
    }
}

// An integer has no NaN, so there a NaN has to reach the scale.
const IGNORES_NAN = !HAS_INTEGER_CODES;

fn higher(a: Quad, b: Quad, ignores_nan: bool) -> Quad {
    return select(max(a, b), bitcast<Quad>(max(bitcast<vec4<i32>>(a), bitcast<vec4<i32>>(b))), ignores_nan);
}

fn highest(keys: Quad, ignores_nan: bool) -> u32 {
    let pairs = higher(keys, keys.zwxy, ignores_nan);
    return higher(pairs, pairs.yxwz, ignores_nan).x;
}

// The magnitudes of keys, as f32.
fn peaks_of(keys: Quad) -> Quad {
    let raised = higher(keys, Quad(ZERO_KEY), IGNORES_NAN) >> Quad(KEY_SHIFT);
    return widen(raised - KEY_GAP);
}

fn pack_bytes(codes: Quad) -> u32 {
    let bytes = (codes & Quad(0xFFu)) << Quad(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// `quick_codes` takes most scales. The others have this mark.
const UNUSUAL = SIGN;

// Adding a rounder, whose last place is one step of the code, makes the f32 adder do the rounding.
// Its low bits count the codes below the binade that it is for.
const ROUNDER_LIFT = 23u - CODE.mantissa_bits;

fn rounders(exponents: Quad) -> Quad {
    return exponents * ((1u << 23u) + (1u << CODE.mantissa_bits)) + (ROUNDER_LIFT << 23u);
}

// That needs a power of two under which subnormals round to 0, and no rounder overflows.
const EMAX = (CODE.max >> 23u) - 127u;
const EMIN = (1u << (6u - CODE.mantissa_bits)) - 2u;
const LEAST_USUAL_SCALE = EMIN + CODE.mantissa_bits + 2u;
const MOST_USUAL_SCALE = 253u - ROUNDER_LIFT - EMAX;

// The codes of `sizes` over the powers of two `scales`, with the signs of `inputs`.
fn rounded_codes(sizes: Quad, scales: Quad, inputs: Quad, may_clip: bool) -> u32 {
    // Subnormal codes share the rounder of the least normal binade.
    let least = rounders(max(scales, Quad(LEAST_USUAL_SCALE)) - EMIN);
    let rounder = max(rounders(sizes >> Quad(23u)), least);
    // Saturate, and round.
    let clipped = min(sizes, (scales << Quad(23u)) + (CODE.max - ONE));
    let sums = add_rounder(select(sizes, clipped, may_clip), rounder);
    // Count from the least rounder, two codes to a subtraction.
    let pairs = (sums.xy + (sums.zw << vec2(16u))) - (least.xy + (least.zw << vec2(16u)));
    let size_bits = (pairs.x & 0x007F007Fu) | ((pairs.y << 8u) & 0x7F007F00u);
    let sign_bits = signs(inputs << Quad(KEY_SHIFT)) >> Quad(24u, 16u, 8u, 0u);
    return size_bits | sign_bits.x | sign_bits.y | sign_bits.z | sign_bits.w;
}

// The same for bf16, in half the steps. Each value becomes an f16 whose subnormals start where the code's do, and two of
// those are rounded at once.
fn codes_by_halves(inputs: Quad, scales: Quad) -> u32 {
    const DROPPED = 10u - CODE.mantissa_bits;
    const LOWERING = (14u - EMIN) << 23u;
    // f16 lacks the last bit of a value just above half the least code. This keeps it from the tie, and moves no other.
    const NUDGE = 1u << 10u;
    var values = floats(widen(inputs)) * floats((254u << 23u) - LOWERING + NUDGE - (scales << Quad(23u)));
    @if(!ROUND_UP) values = clamp(values, -floats(Quad(CODE.max - LOWERING)), floats(Quad(CODE.max - LOWERING)));
    let halves = vec2(pack2x16float(values.xz), pack2x16float(values.yw));
    let raised = halves + ((1u << (DROPPED - 1u)) - 1u) * 0x10001u + ((halves >> vec2(DROPPED)) & vec2(0x10001u));
    let tops = ((raised << vec2(8u - DROPPED)) & vec2(0x7FFF7FFFu)) | (raised & vec2(0x80008000u));
    return ((tops.x >> 8u) & 0x00FF00FFu) | (tops.y & 0xFF00FF00u);
}

const FORMAT = Format(CODE, SCALE, NO_SHIFT, false);

fn scale_for(peak: u32) -> u32 {
    @if(IS_MX) {
        // The mark lies beside the scale's code.
        let code = mx_scale_code(CODE, peak, ROUND_UP);
        let is_unusual = (peak != 0u) & (code - LEAST_USUAL_SCALE > MOST_USUAL_SCALE - LEAST_USUAL_SCALE);
        return code | select(0u, UNUSUAL, is_unusual);
    }
    @else return choose_block(FORMAT, Range(0u, min(peak, INFINITY), is_nan(peak)), ONE).scale;
}

fn marks_of(scales: Quad) -> Quad {
    @if(IS_MX) return scales;
    @else return select(Quad(UNUSUAL), Quad(0u), are_ordinary(scales));
}

fn mantissas(x: Quad) -> Quad { return (x & Quad(0x7FFFFFu)) | Quad(0x800000u); }

// Stand-ins for the correctly rounded quotients, which give the same codes. Every tie between two codes has at most
// 8 bits, so it is enough to find the nearest such number, and on which side of it the quotient lies. The hardware's
// quotient is close enough for the first, and the exact remainder tells the second.
fn quotients(sizes: Quad, divisors: Quad) -> Quad {
    let estimates = max(bits(floats(sizes) / floats(divisors)), Quad(LEAST_ORDINARY));
    let nearest = (estimates + 0x8000u) & Quad(0xFFFF0000u);
    let shifts = (sizes >> Quad(23u)) - (divisors >> Quad(23u)) - (nearest >> Quad(23u)) + (127u + 7u);
    let products = (mantissas(nearest) >> Quad(16u)) * mantissas(divisors);
    let remainders = bitcast<vec4<i32>>((mantissas(sizes) << (shifts & Quad(31u))) - products);
    // Within half a place, the quotient rounds to `nearest` itself. Places are finer below a power of two, but the one
    // such tie gives 0, as all below it do.
    let half_places = bitcast<vec4<i32>>(mantissas(divisors) >> Quad(17u));
    return nearest + Quad(remainders > half_places) - Quad(remainders < -half_places);
}

// The codes of four finite inputs, under usual scales.
@if(IS_MX && IS_TOP_OF_SINGLE && !FAST_MATH && !FLUSHES_HALVES)
fn quick_codes(inputs: Quad, scales: Quad) -> u32 { return codes_by_halves(inputs, scales); }

@elif(IS_MX)
fn quick_codes(inputs: Quad, scales: Quad) -> u32 {
    return rounded_codes(finite_sizes(inputs), scales, inputs, !ROUND_UP);
}

@else
fn quick_codes(inputs: Quad, scales: Quad) -> u32 {
    // A scale of 0 is that of a block of zeros.
    let sizes = quotients(finite_sizes(inputs), max(scales, Quad(LEAST_ORDINARY)));
    @if(HAS_INTEGER_CODES) {
        let codes = add_rounder(sizes, Quad(ONE + (23u << 23u)));
        let is_negative = (inputs << Quad(KEY_SHIFT)) >= Quad(SIGN);
        return pack_bytes(select(codes, Quad(0u) - codes, is_negative));
    }
    @else return rounded_codes(sizes, Quad(ONE >> 23u), inputs, false);
}

fn exact_code(value: u32, scale: u32) -> u32 {
    @if(IS_MX) {
        let reciprocal = decode(SCALE, 254u - (scale & 0xFFu));
        return encode(CODE, soft_multiply(value, reciprocal));
    }
    @else return quantize(FORMAT, BlockScale(scale, 0, 0u, ONE), value);
}
