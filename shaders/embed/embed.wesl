// Looks up a row of the table for each token. One invocation takes four values.

import package::lib::blocks::value_at;
import package::lib::elementwise::{RUN, THREADS, locate_run};
import package::lib::faults::{TOKEN_ID_FAULT, report_fault, widened};
import package::lib::launch::Workgroup;
import package::lib::lookup::{has_table_row, is_in_table, table_rows};
import package::lib::plane as ids;
import package::lib::plane as places;
import package::lib::soft_float::NAN;
import package::lib::store as out;

@param const REORDERS = false;

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    if run.start >= run.end { return; }
    let id = ids::load(vec3(0u, run.first.y, 0u));
    if !has_table_row(id) { return; }
    if !is_in_table(id) && run.start == 0u { report_fault(TOKEN_ID_FAULT, widened(id), table_rows); }
    var codes: vec4<u32>;
    for (var col = run.start; col < run.end; col++) {
        @if(REORDERS) let place = places::load(vec3(0u, 0u, col));
        @else let place = col;
        codes[col % RUN] = out::encoded(select(NAN, value_at(vec3(0u, id, place)), is_in_table(id)));
    }
    out::store_quad(run.first, codes);
}
