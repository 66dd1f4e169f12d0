// Quantizing, step 2: one invocation chooses one block's scale. The planes that it writes start as zeros.

fn load_range(block: vec3<u32>) -> Range {
    let at = block * vec3(1u, 1u, 3u);
    let high = ranges_code(at);
    let has_nan = ranges_code(at + vec3(0u, 0u, 2u)) != 0u;
    if high == 0u { return Range(0u, 0u, has_nan); }
    return Range(from_order_key(~ranges_code(at + vec3(0u, 0u, 1u))), from_order_key(high), has_nan);
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    let block = run.first;
    var whole = ONE;
#if HAS_TENSOR_SCALE
    whole = choose_tensor_scale(FORMAT, peak_code(vec3(block.x, 0u, 0u)));
    if all(block.yz == vec2(0u)) { tensor_scale_or(block, whole); }
#endif
    let codes = choose_block(FORMAT, load_range(block), whole);
    scale_or(block, codes.scale);
#if SHIFT != "NO_SHIFT"
    shift_or(block, codes.shift);
#endif
}
