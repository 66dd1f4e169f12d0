// Writes the values of a tensor in any format.

fn value_at(logical: vec3<u32>) -> u32 {
    let at = select(logical, logical.xzy, TRANSPOSED);
#if READS_SCALES
    return dequantize(FORMAT, load_block(at), source_code(at));
#else
    return decode(ELEMENT, source_code(at));
#endif
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) {
        codes[col % RUN] = encode(OUT_ELEMENT, value_at(vec3(run.first.xy, col)));
    }
    store_quad(run.first, codes);
}
