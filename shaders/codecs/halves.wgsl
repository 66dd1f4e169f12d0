// The codecs of quads.wgsl for codes of a narrow range, to f16. They work on two values at once.

fn as_halves(words: vec2<u32>) -> vec4<f16> { return bitcast<vec4<f16>>(words); }

// Each byte at the bottom of a half.
fn spread_bytes(word: u32) -> vec2<u32> {
    let pairs = vec2(word, word >> 16u);
    return (pairs & vec2(0xFFu)) | ((pairs & vec2(0xFF00u)) << vec2(8u));
}

fn halves_e2m1(word: u32) -> vec4<f16> {
    // The product has a byte's nibbles at the tops of its halves.
    let spread = vec2(word & 0xFFu, word & 0xFF00u) * vec2(0x01001000u, 0x00010010u);
    // Read with a leading 1, the codes count up from 0.5, and the first two are half as far apart as they should be.
    let least = (spread & vec2(0x80008000u)) | vec2(0x38003800u);
    let excess = as_halves(least + ((spread >> vec2(3u)) & vec2(0x0E000E00u))) - as_halves(least);
    return excess + clamp(excess, vec4<f16>(-0.5), vec4<f16>(0.5));
}

fn halves_int8(word: u32) -> vec4<f16> { return as_halves(spread_bytes(word) ^ vec2(0x64806480u)) - 1152.0; }

fn halves_int4(word: u32) -> vec4<f16> {
    let twice = (word & 0xFFFFu) * 0x10001u;
    let codes = vec2(twice, twice >> 8u) & vec2(0x00F0000Fu);
    return as_halves(codes ^ in_registers(vec4(0x54806408u)).xy) - vec4<f16>(1032.0, 72.0, 1032.0, 72.0);
}
