// Fills `out` with what the kernel's `code_at` gives for each place.

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) { codes[col % RUN] = code_at(vec3(run.first.xy, col)); }
    store_quad(run.first, codes);
}
