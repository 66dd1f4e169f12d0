// Quantizing, step 3: one invocation makes one word of codes. The plane starts as zeros.

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    var word = 0u;
    var block: BlockScale;
    for (var col = run.start; col < run.end; col++) {
        let at = vec3(run.first.xy, col);
        let value = decode(SOURCE_ELEMENT, source_code(select(at, at.xzy, TRANSPOSED)));
#if READS_SCALES
        if col == run.start || col % BLOCK_COLS == 0u { block = load_block(at); }
        let code = quantize(FORMAT, block, value);
#else
        let code = encode(ELEMENT, value);
#endif
        word |= code << (col % RUN * ELEMENT.bits);
    }
    out_or(run.first, word);
}
