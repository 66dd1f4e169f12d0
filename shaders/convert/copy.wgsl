// Copies a plane of bytes.

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
#if RUN == 16
    out[out_index(out_address(run.first))] = source[source_index(source_address(run.first))];
#else
    var bytes: vec4<u32>;
    for (var i = 0u; i < RUN; i++) { bytes[i] = source_code(run.first + vec3(0u, 0u, i)); }
    store_quad(run.first, bytes);
#endif
}
