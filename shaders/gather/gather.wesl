// Reorders columns, so that activations meet an act-order weight. One invocation takes four.

import package::lib::elementwise::{RUN, THREADS, locate_run};
import package::lib::launch::{Workgroup, params};
import package::lib::plane as columns;
import package::lib::plane as experts;
import package::lib::plane as source;
import package::lib::store as out;

@param const IS_ROUTED = false;
@param var<uniform> repeats: u32;

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    @if(IS_ROUTED) let order = u32(max(bitcast<i32>(experts::code(vec3(0u, 0u, run.first.y))), 0));
    @else let order = run.first.x;
    let source_row = run.first.y / params.repeats;
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) {
        let source_col = columns::code(vec3(order, 0u, col));
        codes[col % RUN] = source::code(vec3(run.first.x, source_row, source_col));
    }
    out::store_quad(run.first, codes);
}
