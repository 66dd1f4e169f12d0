// The element types, and their exact codecs between codes and f32 bit patterns, as in src/format/element.rs.

const WIDE_FLOAT = 0u;
const SMALL_FLOAT = 1u;
const POWER_OF_TWO = 2u;
const INTEGER = 3u;

struct Element {
    kind: u32,
    bits: u32,
    mantissa_bits: u32,
    // The largest finite value, as an f32.
    max: u32,
    // The code of Inf and the NaN that we write, or 0 for a type without.
    infinity: u32,
    nan: u32,
}

const F32 = Element(WIDE_FLOAT, 32u, 23u, 0x7F7FFFFFu, 0x7F800000u, 0x7FC00000u);
const F16 = Element(WIDE_FLOAT, 16u, 10u, 0x477FE000u, 0x7C00u, 0x7FFFu);
const BF16 = Element(WIDE_FLOAT, 16u, 7u, 0x7F7F0000u, 0x7F80u, 0x7FFFu);
const E4M3 = Element(SMALL_FLOAT, 8u, 3u, 0x43E00000u, 0u, 0x7Fu);
const E5M2 = Element(SMALL_FLOAT, 8u, 2u, 0x47600000u, 0x7Cu, 0x7Fu);
const E2M1 = Element(SMALL_FLOAT, 4u, 1u, 0x40C00000u, 0u, 0u);
const E8M0 = Element(POWER_OF_TWO, 8u, 0u, 0x7F000000u, 0u, 0xFFu);
const I32 = Element(INTEGER, 32u, 0u, 0x4F000000u, 0u, 0u);
const INT8 = Element(INTEGER, 8u, 0u, 0x42FE0000u, 0u, 0u);
const INT4 = Element(INTEGER, 4u, 0u, 0x40E00000u, 0u, 0u);

fn code_mask(element: Element) -> u32 { return 0xFFFFFFFFu >> (32u - element.bits); }

// The exponent of a float type's least normal value.
fn least_exponent(element: Element) -> i32 { return 2 - i32(1u << (element.bits - element.mantissa_bits - 2u)); }

// Whether a code is the upper bits of an f32.
fn has_f32_range(element: Element) -> bool { return element.bits - element.mantissa_bits == 9u; }

fn decode_integer(element: Element, code: u32) -> i32 {
    return bitcast<i32>(code << (32u - element.bits)) >> (32u - element.bits);
}

fn encode_integer(element: Element, value: i32) -> u32 {
    let largest = i32(code_mask(element) >> 1u);
    return bitcast<u32>(clamp(value, -largest - 1, largest)) & code_mask(element);
}

fn decode(element: Element, code: u32) -> u32 {
    if element.kind == INTEGER { return soft_from_integer(decode_integer(element, code)); }
    if element.kind == POWER_OF_TWO { return select(max(code << 23u, 0x400000u), NAN, code == element.nan); }
    if has_f32_range(element) { return code << (32u - element.bits); }

    let rest = code & (code_mask(element) >> 1u);
    let field = max(rest >> element.mantissa_bits, 1u) - 1u;
    let step = i32(field) + least_exponent(element) - i32(element.mantissa_bits);
    var value = pack(Unpacked(rest - (field << element.mantissa_bits), step));
    if element.nan != 0u { value = select(value, select(NAN, INFINITY, rest == element.infinity), value > element.max); }
    return value | ((code >> (element.bits - 1u)) << 31u);
}

// The nearest code, ties to even. e8m0 rounds up, and a type with no NaN takes it as 0.
fn encode(element: Element, value: u32) -> u32 {
    let size = magnitude(value);
    var code: u32;
    if element.kind == INTEGER {
        code = encode_integer(element, soft_to_integer(value));
    } else if element.kind == POWER_OF_TWO {
        code = select(min((size + 0x7FFFFFu) >> 23u, 254u), 0u, size <= 0x400000u);
    } else if has_f32_range(element) {
        code = round_to_steps(Unpacked(size, 0), 32 - i32(element.bits)) | ((value >> 31u) << (element.bits - 1u));
    } else {
        let saturates = element.kind == SMALL_FLOAT;
        let number = unpack(select(size, min(size, element.max), saturates));
        let rest = round_to_float(number, element.mantissa_bits, least_exponent(element));
        code = select(min(rest, element.infinity), rest, saturates) | ((value >> 31u) << (element.bits - 1u));
    }
    return select(code, element.nan, is_nan(value));
}
