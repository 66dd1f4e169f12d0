// The codecs of quads.wgsl for codes of 8 bits or fewer, to f16. They work on two values at once.

fn as_halves(words: vec2<u32>) -> vec4<f16> { return bitcast<vec4<f16>>(words); }

// Each byte at the bottom of a half.
fn spread_bytes(word: u32) -> vec2<u32> {
    let pairs = vec2(word, word >> 16u);
    return (pairs & vec2(0xFFu)) | ((pairs & vec2(0xFF00u)) << vec2(8u));
}

fn halves_e5m2(word: u32) -> vec4<f16> { return as_halves(spread_bytes(word) << vec2(8u)); }

fn halves_e4m3(word: u32) -> vec4<f16> {
    let spread = spread_bytes(word) << vec2(8u);
    return as_halves(vec2(e4m3_halves(spread.x), e4m3_halves(spread.y))) * 256.0;
}

fn halves_e2m1(word: u32) -> vec4<f16> {
    // The product has a byte's nibbles at the tops of its halves.
    let spread = vec2(word & 0xFFu, word & 0xFF00u) * vec2(0x01001000u, 0x00010010u);
    return as_halves(vec2(e2m1_halves(spread.x), e2m1_halves(spread.y))) * 16384.0;
}

fn halves_int8(word: u32) -> vec4<f16> { return as_halves(spread_bytes(word) ^ vec2(0x64806480u)) - 1152.0; }

fn halves_int4(word: u32) -> vec4<f16> {
    let twice = (word & 0xFFFFu) * 0x10001u;
    let codes = vec2(twice, twice >> 8u) & vec2(0x00F0000Fu);
    return as_halves(codes ^ in_registers(vec4(0x54806408u)).xy) - vec4<f16>(1032.0, 72.0, 1032.0, 72.0);
}
