// Attention over few keys, which takes little more than its latency. A workgroup takes one head of one token, so that
// each invocation has little to do, and no second dispatch is needed.
//
// A team has an invocation for each octet of a key and its value, and keeps its own softmax.

import package::attention::cache as keys;
import package::attention::cache as values;
import package::attention::options::{KEYS, LOWEST, OCTETS, QUADS, ROWS, THREADS, scale};
import package::attention::result::{Softmax, emit};
import package::attention::rows::query_quad;
import package::attention::tile::{Tile, find_spans, is_past_the_end, locate, share_of_keys};
import package::lib::launch::Workgroup;
import package::lib::rule::{from_order_key, order_key};

const TEAMS = THREADS / OCTETS;
const TURNS = KEYS / TEAMS;

const_assert ROWS == 1u && THREADS == TEAMS * OCTETS && TEAMS >= 2u && TURNS <= 4u;

// Two steps' parts of scores, so that the next is written while the last is still read. At the end, the teams' sums.
var<workgroup> exchange: array<vec4<f32>, 2u * THREADS>;
var<workgroup> softmaxes: array<Softmax, TEAMS>;
var<workgroup> peak_key: atomic<u32>;

// Joins the teams' softmaxes in a fixed order.
fn join_teams(tile: Tile, thread: u32, sums: mat2x4<f32>, softmax: Softmax) {
    workgroupBarrier();
    exchange[2u * thread] = sums[0];
    exchange[2u * thread + 1u] = sums[1];
    if thread % OCTETS == 0u {
        softmaxes[thread / OCTETS] = softmax;
        atomicMax(&peak_key, order_key(bitcast<u32>(softmax.peak)));
    }
    workgroupBarrier();
    if thread >= QUADS { return; }
    var whole = Softmax(bitcast<f32>(from_order_key(atomicLoad(&peak_key))), 0.0);
    var joined = vec4(0.0);
    for (var team = 0u; team < TEAMS; team++) {
        let fading = exp2(softmaxes[team].peak - whole.peak);
        whole.total += fading * softmaxes[team].total;
        joined += fading * exchange[team * QUADS + thread];
    }
    emit(tile, 0u, thread, joined, whole);
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let tile = locate(group);
    if is_past_the_end(tile) { return; }
    let team = thread / OCTETS;
    let octet = thread % OCTETS;
    let query = mat2x4(
        query_quad(tile.head, tile.first_row, 2u * octet),
        query_quad(tile.head, tile.first_row, 2u * octet + 1u)
    );
    if thread == 0u { atomicStore(&peak_key, 0u); }
    find_spans(tile, thread);
    let share = share_of_keys(tile, thread);

    var sums = mat2x4<f32>();
    var softmax = Softmax(LOWEST, 0.0);
    var parts = 0u;
    for (var first = share.start; first < share.end; first += KEYS) {
        // The last key stands in for those after it, whose slots may hold anything.
        let last = min(KEYS, share.end - first) - 1u;
        @unroll var key: array<keys::Octet, TURNS>;
        @unroll var value: array<values::Octet, TURNS>;
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let slot = first + min(turn * TEAMS + team, last);
            key[turn] = keys::fetch(tile.head, slot, octet);
            value[turn] = values::fetch(tile.head, slot, octet);
        }

        var products = vec4(0.0);
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let terms = keys::unscaled(key[turn]);
            products[turn] = (dot(query[0], terms[0]) + dot(query[1], terms[1])) * keys::scale_of(key[turn]);
        }
        parts = THREADS - parts;
        exchange[parts + thread] = products;
        workgroupBarrier();

        var scores = vec4(0.0);
        for (var part = 0u; part < OCTETS; part++) { scores += exchange[parts + team * OCTETS + part]; }
        scores *= scale;
        var peak = softmax.peak;
        @unroll for (var turn = 0u; turn < TURNS; turn++) { peak = max(peak, scores[turn]); }
        let fading = exp2(softmax.peak - peak);
        softmax = Softmax(peak, softmax.total * fading);
        sums *= fading;
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            if turn * TEAMS + team <= last {
                let weight = exp2(scores[turn] - peak);
                softmax.total += weight;
                sums += values::unscaled(value[turn]) * (weight * values::scale_of(value[turn]));
            }
        }
    }
    join_teams(tile, thread, sums, softmax);
}
