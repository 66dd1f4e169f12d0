// Picks the best of a row's spans, and advances its position.

import package::lib::faults::{LOGITS_FAULT, report_fault};
import package::lib::launch::Workgroup;
import package::lib::plane as ids;
import package::lib::plane as positions;
import package::sample::row::{MINUS_INFINITY_KEY, NAN_KEY, PEAKS, SCORES, THREADS, best_of_spans, locate_span};

@param const DRAWS = true;
@param const ELECTS = true;
@param const ADVANCES = true;

fn elect(row: u32, thread: u32) {
    let peak = best_of_spans(PEAKS, row, thread);
    @if(DRAWS) let winner = best_of_spans(SCORES, row, thread);
    @else let winner = peak;
    if thread != 0u { return; }
    let is_usable = peak.x != NAN_KEY && peak.x != MINUS_INFINITY_KEY;
    if !is_usable { report_fault(LOGITS_FAULT, vec2(row, 0u), 0u); }
    ids::store(vec3(0u, row, 0u), select(0u, winner.y, is_usable));
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = locate_span(group, thread);
    if !span.is_real { return; }
    @if(ELECTS) elect(span.row, thread);
    @if(ADVANCES) if thread == 0u {
        let at = vec3(0u, span.row, 0u);
        positions::store(at, positions::load(at) + 1u);
    }
}
