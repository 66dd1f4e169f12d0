// Writes the values of a tensor in any format. One invocation takes four.

import package::lib::blocks::{in_source, value_at};
import package::lib::elementwise::{RUN, THREADS, locate_run};
import package::lib::launch::Workgroup;
import package::lib::store as out;

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) {
        let value = value_at(in_source(vec3(run.first.xy, col)));
        codes[col % RUN] = out::encoded(value);
    }
    out::store_quad(run.first, codes);
}
