// Attention for a few tokens. A workgroup takes four heads of one token, and a split of the keys.
//
// A step issues the loads of its keys and of its values together, and has one barrier. Each team of invocations keeps
// its own softmax over the values that it loads, and the teams meet only at the end.

import package::attention::cache as keys;
import package::attention::cache as values;
import package::attention::options::{KEYS, LOWEST, OCTETS, ROWS, THREADS, scale};
import package::attention::queries::{add_products, stage_queries};
import package::attention::result::{Softmax, emit};
import package::attention::tile::{Tile, find_spans, is_past_the_end, locate, share_of_keys};
import package::lib::launch::Workgroup;

// The invocations that share a key's products.
const PARTS = THREADS / KEYS;
const KEY_TURNS = (OCTETS + PARTS - 1u) / PARTS;
// A team has an invocation for each octet of a value.
const TEAMS = min(THREADS / OCTETS, 16u);
const VALUE_TURNS = (KEYS + TEAMS - 1u) / TEAMS;

const_assert ROWS == 4u && TEAMS >= ROWS;

// Two steps' parts of scores, so that the next is written while the last is still read. At the end, the teams' sums.
var<workgroup> exchange: array<vec4<f32>, ROWS * THREADS>;
var<workgroup> team_peaks: array<vec4<f32>, TEAMS>;
var<workgroup> team_totals: array<vec4<f32>, TEAMS>;

// Joins the teams' softmaxes in a fixed order. The first four teams finish a row each.
fn join_teams(tile: Tile, thread: u32, sums: array<mat2x4<f32>, ROWS>, peaks: vec4<f32>, totals: vec4<f32>) {
    let team = thread / OCTETS;
    let octet = thread % OCTETS;
    if octet == 0u && team < TEAMS { team_peaks[team] = peaks; }
    workgroupBarrier();
    var peak = vec4(LOWEST);
    for (var other = 0u; other < TEAMS; other++) { peak = max(peak, team_peaks[other]); }
    let fading = exp2(peaks - peak);
    if octet == 0u && team < TEAMS { team_totals[team] = totals * fading; }
    for (var half = 0u; half < 2u; half++) {
        @unroll for (var i = 0u; i < ROWS; i++) {
            exchange[i * THREADS + thread] = select(sums[i][0], sums[i][1], half == 1u) * fading[i];
        }
        workgroupBarrier();
        if team < ROWS {
            var joined = vec4(0.0);
            var total = 0.0;
            for (var other = 0u; other < TEAMS; other++) {
                joined += exchange[team * THREADS + other * OCTETS + octet];
                total += team_totals[other][team];
            }
            emit(tile, team, 2u * octet + half, joined, Softmax(peak[team], total));
        }
        workgroupBarrier();
    }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let tile = locate(group);
    if is_past_the_end(tile) { return; }
    find_spans(tile, thread);
    stage_queries(tile, thread);
    let share = share_of_keys(tile, thread);

    let team = thread / OCTETS;
    var sums = array<mat2x4<f32>, ROWS>();
    var peaks = vec4(LOWEST);
    var totals = vec4(0.0);
    var parts = 0u;
    for (var first = share.start; first < share.end; first += KEYS) {
        // The last key stands in for those after it, whose slots may hold anything.
        let last = min(KEYS, share.end - first) - 1u;
        @unroll var key: array<keys::Octet, KEY_TURNS>;
        @unroll var value: array<values::Octet, VALUE_TURNS>;
        @unroll for (var turn = 0u; turn < KEY_TURNS; turn++) {
            key[turn] = keys::fetch(tile.head, first + min(thread / PARTS, last), turn * PARTS + thread % PARTS);
        }
        @unroll for (var turn = 0u; turn < VALUE_TURNS; turn++) {
            value[turn] = values::fetch(tile.head, first + min(turn * TEAMS + team, last), thread % OCTETS);
        }

        var products = vec4(0.0);
        @unroll for (var turn = 0u; turn < KEY_TURNS; turn++) {
            let octet = turn * PARTS + thread % PARTS;
            if octet < OCTETS { products = add_products(products, 0u, octet, keys::unscaled(key[turn])); }
        }
        parts ^= THREADS;
        exchange[parts + thread] = products * keys::scale_of(key[0]) * scale;
        workgroupBarrier();

        @unroll var scores: array<vec4<f32>, VALUE_TURNS>;
        let earlier_peaks = peaks;
        @unroll for (var turn = 0u; turn < VALUE_TURNS; turn++) {
            let own = parts + min(turn * TEAMS + team, last) * PARTS;
            @unroll for (var part = 0u; part < PARTS; part++) { scores[turn] += exchange[own + part]; }
            peaks = max(peaks, scores[turn]);
        }
        let fading = exp2(earlier_peaks - peaks);
        totals *= fading;
        @unroll for (var row = 0u; row < ROWS; row++) { sums[row] *= fading[row]; }
        @unroll for (var turn = 0u; turn < VALUE_TURNS; turn++) {
            if turn * TEAMS + team <= last {
                let weights = exp2(scores[turn] - peaks);
                let terms = values::unscaled(value[turn]);
                let factors = weights * values::scale_of(value[turn]);
                totals += weights;
                @unroll for (var row = 0u; row < ROWS; row++) { sums[row] += terms * factors[row]; }
            }
        }
    }
    join_teams(tile, thread, sums, peaks, totals);
}
