// Before a wide matmul in f16: bf16 activations, boosted and rounded to f16 once, and not once for each tile of N.

fn narrowed(words: vec2<u32>, factor: vec4<f32>) -> vec2<u32> {
    let values = quad_bf16(words) * factor;
    return vec2(pack2x16float(values.xy), pack2x16float(values.zw));
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    let words = source[source_index(source_address(run.first))];
    let factor = power_of_two(vec4(boost_for(peak_code(vec3(run.first.x, 0u, run.first.y)))));
    out[out_index(out_address(run.first))] = vec4(narrowed(words.xy, factor), narrowed(words.zw, factor));
}
