// From rounded values to scales and codes.

// A key is a magnitude at the top of a word, raised so that only NaN reaches bit 31. The bits below it mean nothing.
// As signed numbers keys ignore NaN, and as unsigned ones they put it first.
const KEY_SHIFT = 32u - INPUT.bits;
const KEY_GAP = (1u << INPUT.mantissa_bits) - 1u;
const ZERO_KEY = KEY_GAP << KEY_SHIFT;

fn keys_of(run: Run, quad: u32) -> Quad {
#if INPUT == "F32"
    return magnitudes(run) + KEY_GAP;
#else
    let words = (select(run.xy, run.zw, quad == 1u) & vec2(0x7FFF7FFFu)) + KEY_GAP * 0x10001u;
    return Quad(words << vec2(16u), words).xzyw;
#endif
}

// An integer has no NaN, so there a NaN has to reach the scale.
const IGNORES_NAN = CODE.kind != INTEGER;

fn higher(a: Quad, b: Quad, ignores_nan: bool) -> Quad {
    return select(max(a, b), bitcast<Quad>(max(bitcast<vec4<i32>>(a), bitcast<vec4<i32>>(b))), ignores_nan);
}

fn highest(keys: Quad, ignores_nan: bool) -> u32 {
    let pairs = higher(keys, keys.zwxy, ignores_nan);
    return higher(pairs, pairs.yxwz, ignores_nan).x;
}

// The magnitudes of keys, as f32.
fn peaks_of(keys: Quad) -> Quad { return widen((higher(keys, Quad(ZERO_KEY), IGNORES_NAN) >> Quad(KEY_SHIFT)) - KEY_GAP); }

fn pack_bytes(codes: Quad) -> u32 {
    let bytes = (codes & Quad(0xFFu)) << Quad(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

#if ENCODING == "Mx"
// Adding a rounder, whose last place is one step of the code, makes the f32 adder do the rounding.
// Its low bits count the codes below the binade that it is for.
const ROUNDER_LIFT = 23u - CODE.mantissa_bits;

fn rounders(exponents: Quad) -> Quad { return exponents * ((1u << 23u) + (1u << CODE.mantissa_bits)) + (ROUNDER_LIFT << 23u); }

// That needs a scale under which subnormals round to 0, and no rounder overflows. Others carry a mark beside their code.
const EMAX = (CODE.max >> 23u) - 127u;
const EMIN = (1u << (6u - CODE.mantissa_bits)) - 2u;
const LEAST_USUAL_SCALE = EMIN + CODE.mantissa_bits + 2u;
const MOST_USUAL_SCALE = 253u - ROUNDER_LIFT - EMAX;
const UNUSUAL = SIGN;

fn scale_for(peak: u32) -> u32 {
    let code = mx_scale_code(CODE, peak, ROUND_UP);
    return code | select(0u, UNUSUAL, (peak != 0u) & (code - LEAST_USUAL_SCALE > MOST_USUAL_SCALE - LEAST_USUAL_SCALE));
}

// The codes of four finite inputs, under usual scales.
fn quick_codes(inputs: Quad, scales: Quad) -> u32 {
    let sizes = finite_sizes(inputs);
    let least = rounders(max(scales, Quad(LEAST_USUAL_SCALE)) - EMIN);
    let rounder = max(rounders(sizes >> Quad(23u)), least);
    let clipped = min(sizes, (scales << Quad(23u)) + (CODE.max - ONE));
    let sums = bits(floats(select(clipped, sizes, ROUND_UP)) + floats(rounder));
    let pairs = (sums.xy + (sums.zw << vec2(16u))) - (least.xy + (least.zw << vec2(16u)));
    let sign_bits = signs(inputs << Quad(KEY_SHIFT)) >> Quad(24u, 16u, 8u, 0u);
    return (pairs.x & 0x007F007Fu) | ((pairs.y << 8u) & 0x7F007F00u) | sign_bits.x | sign_bits.y | sign_bits.z | sign_bits.w;
}

fn exact_code(value: u32, scale: u32) -> u32 { return encode(CODE, soft_multiply(value, decode(E8M0, 254u - (scale & 0xFFu)))); }
#elif ENCODING != "Plain"
const FORMAT = Format(CODE, F32, NO_SHIFT, false);

fn scale_for(peak: u32) -> u32 { return choose_block(FORMAT, Range(0u, min(peak, INFINITY), is_nan(peak)), ONE).scale; }

fn exact_code(value: u32, scale: u32) -> u32 {
    // The hardware's quotient is within a few places. That settles the code, unless it is next to a tie.
    if (scale >= LEAST_ORDINARY) & (scale <= MOST_ORDINARY) & !is_nan(value) {
        let estimate = magnitude(bitcast<u32>(bitcast<f32>(value) / bitcast<f32>(scale)));
        if (estimate < LEAST_ORDINARY) | (((estimate + 8u) & 0xFFFFu) >= 16u) { return encode(CODE, estimate | (value & SIGN)); }
    }
    return quantize(FORMAT, BlockScale(scale, 0, 0u, ONE), value);
}
#endif
