// Before a cast: clears the header and the peaks of `totals`, and copies the skip flag there.

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    totals[run.start] = {{ "select(0u, skip_word(vec3(0u)), run.start == SKIP_INDEX)" if SKIPS else "0u" }};
}
