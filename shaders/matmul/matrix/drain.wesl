// Sums leave through workgroup memory, one fragment from each subgroup at a time. Each invocation takes a few quads.

import package::lib::launch::{TWIN, params};
import package::lib::plane as left_over;
import package::matmul::emit::emit;
import package::matmul::matrix::boost as a;
import package::matmul::matrix::boost as b;
import package::matmul::matrix::doubt::{emit_exactly, has_doubt};
import package::matmul::matrix::fragments::{COLS, FRAGMENT, K1, ROWS, WARPS, warp_origin};
import package::matmul::matrix::summary::{boost_of, boosts_of};
import package::matmul::options::{SUMS_INTEGERS, THREADS, Total, WARP_K};
import package::matmul::pairs::HAS_TWINS;
import package::matmul::range::{rescaled, wide_product};
import package::matmul::work::Work;

// A or B is boosted.
@param const HAS_BOOSTS = true;

const DRAINED = WARPS * FRAGMENT;
const DRAIN_WIDTH = K1;
const QUADS = (DRAINED / 4u + THREADS - 1u) / THREADS;
@param const DOUBT_WORDS = 1u;
const_assert 32u * DOUBT_WORDS >= ROWS * COLS * QUADS;

@if(DRAIN_WIDTH == 4u) var<workgroup> drain: array<vec4<f32>, DRAINED / 4u>;
@else var<workgroup> drain: array<f32, DRAINED>;

// A bit for each of this invocation's quads that is left for the exact path, in the order of draining.
var<private> doubts: array<u32, DOUBT_WORDS>;

// The sums of the laps so far, for each of this invocation's quads.
@if(SUMS_INTEGERS) var<private> carried: array<vec4<i32>, ROWS * COLS * QUADS>;

// Where an invocation's quad `q` starts in the drain.
fn drain_index(thread: u32, q: u32) -> u32 { return 4u * (thread + q * THREADS) % DRAINED; }

fn drained(first: u32) -> vec4<f32> {
    @if(DRAIN_WIDTH == 4u) return drain[first / 4u];
    @else return vec4(drain[first], drain[first + 1u], drain[first + 2u], drain[first + 3u]);
}

// Where that quad lies in the output, while the drain holds each subgroup's fragment at `corner`.
fn output_place(work: Work, thread: u32, q: u32, corner: vec2<u32>) -> vec3<u32> {
    let first = drain_index(thread, q);
    let within = vec2(first / WARP_K, first) % WARP_K;
    return work.origin + vec3(0u, warp_origin(first / FRAGMENT) + within) + vec3(0u, corner);
}

fn summaries_of_cols(work: Work, thread: u32, col: u32) -> array<vec4<u32>, QUADS> {
    var summaries: array<vec4<u32>, QUADS>;
    @unroll for (var q = 0u; q < QUADS; q++) {
        let at = output_place(work, thread, q, vec2(0u, col));
        summaries[q] = b::summaries_of(at.x, at.z);
    }
    return summaries;
}

// The true sums, given the summaries of their row and their columns.
fn without_boosts(sums: vec4<f32>, batch: u32, row: u32, cols: vec4<u32>) -> vec4<f32> {
    let powers = -boost_of(row) - boosts_of(cols);
    let of_a = a::scale_left_out(batch);
    let totals = rescaled(sums, wide_product(of_a, b::scale_left_out(batch)), powers);
    @if(HAS_TWINS) {
        let of_twin = rescaled(sums, wide_product(of_a, b::scale_left_out(batch | TWIN)), powers);
        return vec4(totals.xz, of_twin.yw).xzyw;
    }
    @else return totals;
}

fn quad_number(corner: vec2<u32>, q: u32) -> u32 { return (corner.y / WARP_K * ROWS + corner.x / WARP_K) * QUADS + q; }

// The whole workgroup calls this, once each subgroup has stored a fragment.
fn empty_drain(thread: u32) -> array<vec4<f32>, QUADS> {
    workgroupBarrier();
    var quads: array<vec4<f32>, QUADS>;
    @unroll for (var q = 0u; q < QUADS; q++) { quads[q] = drained(drain_index(thread, q)); }
    workgroupBarrier();
    return quads;
}

// The same for integers, with the sums of any laps before. Their loads start ahead of the barriers.
fn empty_and_add(is_first_lap: bool, thread: u32, corner: vec2<u32>) -> array<vec4<i32>, QUADS> {
    var totals = array<vec4<i32>, QUADS>();
    if !is_first_lap {
        @unroll for (var q = 0u; q < QUADS; q++) { totals[q] = carried[quad_number(corner, q)]; }
    }
    let quads = empty_drain(thread);
    @unroll for (var q = 0u; q < QUADS; q++) { totals[q] += vec4<i32>(quads[q]); }
    return totals;
}

// Keeps the fragments that the subgroups have just stored for the next lap.
fn carry_drained(is_first_lap: bool, thread: u32, corner: vec2<u32>) {
    let totals = empty_and_add(is_first_lap, thread, corner);
    @unroll for (var q = 0u; q < QUADS; q++) { carried[quad_number(corner, q)] = totals[q]; }
}

// Or emits them, but for any quad that is in doubt.
fn emit_drained(work: Work, is_first_lap: bool, thread: u32, corner: vec2<u32>, cols: array<vec4<u32>, QUADS>) {
    // Start the loads of the rows' summaries.
    @unroll var rows: array<u32, QUADS>;
    @unroll for (var q = 0u; q < QUADS; q++) {
        let at = output_place(work, thread, q, corner);
        rows[q] = a::summary_of(at.x, at.y);
    }

    @if(SUMS_INTEGERS) let quads = empty_and_add(is_first_lap, thread, corner);
    @else let quads = empty_drain(thread);
    @if(4u * THREADS > DRAINED) if 4u * thread >= DRAINED { return; }

    @unroll for (var q = 0u; q < QUADS; q++) {
        let at = output_place(work, thread, q, corner);
        let number = quad_number(corner, q);
        @if(SUMS_INTEGERS) emit(at, work, vec4<Total>(quads[q]));
        @elif(!HAS_BOOSTS) emit(at, work, quads[q]);
        @else if has_doubt(at, quads[q], rows[q], cols[q]) {
            doubts[number / 32u % DOUBT_WORDS] |= 1u << (number % 32u);
        } else {
            emit(at, work, without_boosts(quads[q], at.x, rows[q], cols[q]));
        }
    }
}

// Emits the quads that were in doubt, by the exact path.
fn emit_doubtful(work: Work, thread: u32) {
    for (var word = 0u; word < DOUBT_WORDS; word++) {
        for (var bits = subgroupOr(doubts[word]); bits != 0u; bits &= bits - 1u) {
            let bit = firstTrailingBit(bits);
            let number = 32u * word + bit;
            let corner = vec2(number / QUADS % ROWS, number / (QUADS * ROWS)) * WARP_K;
            emit_exactly(output_place(work, thread, number % QUADS, corner), work, ((doubts[word] >> bit) & 1u) == 1u);
        }
    }
}

// An invocation's doubts pass to matrix/second_look.wesl through the plane `left_over`.
fn left_over_at(workgroup: u32, thread: u32, word: u32) -> vec3<u32> {
    return vec3(0u, 0u, (workgroup * DOUBT_WORDS + word) * THREADS + thread);
}

fn leave_doubts(work: Work, workgroup: u32, thread: u32) {
    if work.origin.x >= params.end.batch { return; }
    @unroll for (var word = 0u; word < DOUBT_WORDS; word++) {
        left_over::store(left_over_at(workgroup, thread, word), doubts[word]);
    }
}

fn take_up_doubts(workgroup: u32, thread: u32) {
    @unroll for (var word = 0u; word < DOUBT_WORDS; word++) {
        doubts[word] = left_over::load(left_over_at(workgroup, thread, word));
    }
}
