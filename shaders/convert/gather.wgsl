// Reorders columns, so that activations meet an act-order weight.

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) {
        codes[col % RUN] = source_code(vec3(run.first.xy, columns_code(vec3(0u, 0u, col))));
    }
    store_quad(run.first, codes);
}
