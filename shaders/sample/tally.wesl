// One step of the search: a histogram of the next byte, over the keys that begin with those found so far.

import package::lib::launch::Workgroup;
import package::lib::plane as work;
import package::sample::row::{
    PEAKS, RUN, THREADS, best_of_spans, id_of, key_at, locate_span, log_odds, store_work, work_place,
};
import package::sample::search::{DIGITS, bin_word, counts, search_so_far, search_step, wide_from};

// A low word and a high one for each.
var<workgroup> next_bins: array<atomic<u32>, 2u * THREADS>;

// The high word of an amount, with the carry from adding its low word to `earlier`.
fn with_carry(amount: vec2<u32>, earlier: u32) -> u32 { return amount.y + u32(earlier + amount.x < earlier); }

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = locate_span(group, thread);
    if !span.is_real { return; }
    atomicStore(&next_bins[2u * thread], 0u);
    atomicStore(&next_bins[2u * thread + 1u], 0u);
    let peak = best_of_spans(PEAKS, span.row, thread).x;
    let search = search_so_far(span.row, thread);
    if span.index == 0u && thread == 0u {
        store_work(span.row, bin_word(search_step, THREADS), vec2(search.least_key, search.prefix));
        store_work(span.row, bin_word(search_step, THREADS + 1u), search.needed);
    }

    let low_bits = 24u - 8u * (search_step % DIGITS);
    for (var i = 0u; i < RUN; i++) {
        let key = key_at(span.row, id_of(span, thread, i));
        if key == 0u || key < search.least_key || ((key >> low_bits) >> 8u) != search.prefix { continue; }
        let amount = select(wide_from(exp2(log_odds(key, peak)) * 128.0), vec2(1u, 0u), counts(search_step));
        let bin = 2u * ((key >> low_bits) & 0xFFu);
        let high = with_carry(amount, atomicAdd(&next_bins[bin], amount.x));
        if high != 0u { atomicAdd(&next_bins[bin + 1u], high); }
    }
    workgroupBarrier();
    let amount = vec2(atomicLoad(&next_bins[2u * thread]), atomicLoad(&next_bins[2u * thread + 1u]));
    if all(amount == vec2(0u)) { return; }
    let word = work_place(span.row, bin_word(search_step, thread));
    let high = with_carry(amount, atomicAdd(&work::units[word], amount.x));
    if high != 0u { atomicAdd(&work::units[word + 1u], high); }
}
