// Attention for many tokens, in f32. An invocation has a band of four rows: their scores for TURNS keys of each step,
// and one octet of their results.

import package::attention::cache as keys;
import package::attention::cache as values;
import package::attention::options::{KEYS, LOWEST, OCTETS, ROWS, THREADS, scale};
import package::attention::queries::{add_products, stage_queries};
import package::attention::result::{Softmax, emit, is_spoilt};
import package::attention::tile::{Tile, find_spans, is_past_the_end, locate, share_of_keys, spans};
import package::lib::launch::Workgroup;

// It follows matrix.wesl, and does again only the tiles for which that has left a result that is not finite.
@param const REPAIRS = false;

const TURNS = KEYS / OCTETS;

const_assert 4u * THREADS == ROWS * OCTETS;

var<workgroup> weights: array<vec4<f32>, TURNS * THREADS>;
// What each invocation tells the others of its band.
var<workgroup> offers: array<vec4<f32>, THREADS>;
var<workgroup> spoilt_octets: atomic<u32>;
var<workgroup> has_spoilt_octets: u32;

@if(REPAIRS)
fn needs_repair(tile: Tile, thread: u32) -> bool {
    if thread == 0u { atomicStore(&spoilt_octets, 0u); }
    var spoilt = false;
    for (var i = 0u; i < 8u; i++) {
        spoilt |= is_spoilt(tile, thread / OCTETS * 4u + i / 2u, thread % OCTETS * 2u + i % 2u);
    }
    workgroupBarrier();
    if spoilt { atomicStore(&spoilt_octets, 1u); }
    workgroupBarrier();
    if thread == 0u { has_spoilt_octets = atomicLoad(&spoilt_octets); }
    return workgroupUniformLoad(&has_spoilt_octets) != 0u;
}

fn sees(starts: vec4<u32>, ends: vec4<u32>, slot: u32) -> vec4<bool> {
    return (vec4(slot) >= starts) & (vec4(slot) < ends);
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let tile = locate(group);
    if is_past_the_end(tile) { return; }
    @if(REPAIRS) if !needs_repair(tile, thread) { return; }
    find_spans(tile, thread);
    stage_queries(tile, thread);
    let share = share_of_keys(tile, thread);

    let band = thread / OCTETS;
    let lane = thread % OCTETS;
    var starts: vec4<u32>;
    var ends: vec4<u32>;
    @unroll for (var row = 0u; row < 4u; row++) {
        starts[row] = spans[4u * band + row].start;
        ends[row] = spans[4u * band + row].end;
    }
    @unroll var sums: array<mat2x4<f32>, 4u>;
    var peaks = vec4(LOWEST);
    var totals = vec4(0.0);
    for (var first = share.start; first < share.end; first += KEYS) {
        // Score this invocation's keys.
        @unroll var scores: array<vec4<f32>, TURNS>;
        @unroll var key: array<keys::Octet, TURNS>;
        for (var octet = 0u; octet < OCTETS; octet++) {
            @unroll for (var turn = 0u; turn < TURNS; turn++) {
                key[turn] = keys::fetch(tile.head, first + turn * OCTETS + lane, octet);
                scores[turn] = add_products(scores[turn], band, octet, keys::unscaled(key[turn]));
            }
        }
        var own_peaks = peaks;
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let is_seen = sees(starts, ends, first + turn * OCTETS + lane);
            scores[turn] = select(vec4(LOWEST), scores[turn] * keys::scale_of(key[turn]) * scale, is_seen);
            own_peaks = max(own_peaks, scores[turn]);
        }
        offers[thread] = own_peaks;
        workgroupBarrier();

        // Weigh them against the band's new peaks.
        let earlier_peaks = peaks;
        for (var other = 0u; other < OCTETS; other++) { peaks = max(peaks, offers[band * OCTETS + other]); }
        let fading = exp2(earlier_peaks - peaks);
        totals *= fading;
        @unroll for (var row = 0u; row < 4u; row++) { sums[row] *= fading[row]; }
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let own = select(vec4(0.0), exp2(scores[turn] - peaks), sees(starts, ends, first + turn * OCTETS + lane));
            weights[band * KEYS + turn * OCTETS + lane] = own;
            totals += own;
        }
        workgroupBarrier();

        // Add the values. A hidden one may be NaN, which a weight of 0 would not hide.
        if all(sees(starts, ends, first) & sees(starts, ends, first + KEYS - 1u)) {
            for (var run = 0u; run < KEYS; run += TURNS) {
                @unroll for (var i = 0u; i < TURNS; i++) {
                    let value = values::fetch(tile.head, first + run + i, lane);
                    let terms = values::unscaled(value);
                    let factors = weights[band * KEYS + run + i] * values::scale_of(value);
                    @unroll for (var row = 0u; row < 4u; row++) { sums[row] += terms * factors[row]; }
                }
            }
        } else {
            for (var i = 0u; i < min(KEYS, share.end - first); i++) {
                let value = values::fetch(tile.head, first + i, lane);
                let terms = values::unscaled(value);
                let factors = weights[band * KEYS + i] * values::scale_of(value);
                let is_seen = sees(starts, ends, first + i);
                @unroll for (var row = 0u; row < 4u; row++) {
                    if is_seen[row] { sums[row] += terms * factors[row]; }
                }
            }
        }
    }

    offers[thread] = totals;
    workgroupBarrier();
    totals = vec4(0.0);
    for (var other = 0u; other < OCTETS; other++) { totals += offers[band * OCTETS + other]; }
    // A loop keeps this code small. Registers can't be indexed, so after each turn they move up.
    for (var row = 4u * band; row < 4u * band + 4u; row++) {
        for (var half = 0u; half < 2u; half++) {
            emit(tile, row, 2u * lane + half, select(sums[0][0], sums[0][1], half == 1u), Softmax(peaks.x, totals.x));
        }
        @unroll for (var i = 1u; i < 4u; i++) { sums[i - 1u] = sums[i]; }
        peaks = peaks.yzwx;
        totals = totals.yzwx;
    }
}
