// Finds each span's highest logit, and clears the histograms.

import package::lib::launch::Workgroup;
import package::sample::row::{
    PEAKS, RUN, STEPS, STEP_WORDS, THREADS, better, id_of, key_at, locate_span, nominee_word, span_count, store_work,
    workgroup_best,
};

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = locate_span(group, thread);
    if !span.is_real { return; }
    var best = vec2(0u);
    @unroll for (var i = 0u; i < RUN; i++) {
        let id = id_of(span, thread, i);
        best = better(best, vec2(key_at(span.row, id), id));
    }
    best = workgroup_best(PEAKS, best);
    if thread == 0u { store_work(span.row, nominee_word(PEAKS, span.index), best); }
    for (var pair = span.index * THREADS + thread; 2u * pair < STEPS * STEP_WORDS; pair += span_count() * THREADS) {
        store_work(span.row, 2u * pair, vec2(0u));
    }
}
