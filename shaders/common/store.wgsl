// Writes four codes along a row of `out`, from a column that is a multiple of 4, and nothing outside the box.

#if OUT_IS_ALIGNED
#if OUT_BITS == 32
fn pack_quad(codes: vec4<u32>) -> vec4<u32> { return codes; }
#elif OUT_BITS == 16
fn pack_quad(codes: vec4<u32>) -> vec2<u32> { return codes.xz | (codes.yw << vec2(16u)); }
#else
fn pack_quad(codes: vec4<u32>) -> u32 { return codes.x | (codes.y << 8u) | (codes.z << 16u) | (codes.w << 24u); }
#endif

// The quad's words belong to this invocation alone.
fn store_quad(at: vec3<u32>, codes: vec4<u32>) {
    let inside = quad_within(at.z, params.start.col, params.end.col);
    let index = out_index(out_address(at));
    if all(inside) {
        out[index] = pack_quad(codes);
    } else if any(inside) {
        let mask = pack_quad(select(vec4(0u), vec4(code_mask(OUT_ELEMENT)), inside));
        out[index] = (out[index] & ~mask) | (pack_quad(codes) & mask);
    }
}
#else
// A word may be shared with the next quad, or with another row.
fn store_quad(first: vec3<u32>, codes: vec4<u32>) {
    for (var i = 0u; i < 4u; i++) {
        let at = first + vec3(0u, 0u, i);
        if has_col(at.z) {
            atomicAnd(&out[out_index(out_address(at))], ~(code_mask(OUT_ELEMENT) << out_bit(at)));
            out_or(at, codes[i]);
        }
    }
}
#endif
