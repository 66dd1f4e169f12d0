// Quantizing, step 1: each block's extremes, and each matrix's largest finite magnitude.
// A block has three words, which start at 0 and only rise: its highest key, its lowest key inverted, and a NaN flag.

fn raise_range(block: vec3<u32>, found: vec3<u32>) {
    for (var i = 0u; i < 3u; i++) {
        let index = ranges_index(ranges_address(vec3(block.xy, block.z * 3u + i)));
        // Most invocations of a large block have nothing new, and a load does not queue as a write does.
        if found[i] != 0u && found[i] > atomicLoad(&ranges[index]) { atomicMax(&ranges[index], found[i]); }
    }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    var found = vec3(0u);
    var amax = 0u;
    for (var col = run.start; col < run.end; col++) {
        let at = vec3(run.first.xy, col);
        let value = decode(SOURCE_ELEMENT, source_code(select(at, at.xzy, TRANSPOSED)));
        found = max(found, select(vec3(order_key(value), ~order_key(value), 0u), vec3(0u, 0u, 1u), is_nan(value)));
        amax = max(amax, select(0u, magnitude(value), magnitude(value) < INFINITY));
        if col + 1u == run.end || (col + 1u) % BLOCK_COLS == 0u {
            raise_range(block_of(at), found);
            found = vec3(0u);
        }
    }
#if HAS_TENSOR_SCALE
    let index = peak_index(peak_address(vec3(run.first.x, 0u, 0u)));
    if amax > atomicLoad(&peak[index]) { atomicMax(&peak[index], amax); }
#endif
}
