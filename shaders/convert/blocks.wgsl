// The scales of the quantized side of a conversion.

const FORMAT = Format(ELEMENT, SCALE_TYPE, SHIFT, HAS_TENSOR_SCALE);

fn block_of(at: vec3<u32>) -> vec3<u32> { return at / vec3(1u, BLOCK_ROWS, BLOCK_COLS); }

#if READS_SCALES
fn load_block(at: vec3<u32>) -> BlockScale {
    var codes = BlockCodes(scale_code(block_of(at)), 0u);
    var whole = ONE;
#if SHIFT != "NO_SHIFT"
    codes.shift = shift_code(block_of(at));
#endif
#if HAS_TENSOR_SCALE
    whole = tensor_scale_code(vec3(at.x, 0u, 0u));
#endif
    return decode_block(FORMAT, codes, whole);
}
#endif
