// Writes the values of a tensor in any format.

fn value_at(logical: vec3<u32>) -> u32 {
    let at = select(logical, logical.xzy, TRANSPOSED);
#if READS_SCALES
    return dequantize(FORMAT, load_block(at), source_code(at));
#else
    return decode(ELEMENT, source_code(at));
#endif
}

fn code_at(at: vec3<u32>) -> u32 { return encode(OUT_ELEMENT, value_at(at)); }
