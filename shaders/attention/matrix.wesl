// Attention for many tokens, on cooperative matrices of f16. A subgroup multiplies one fragment's height of rows.
//
// A fragment's elements can't be reached, so scores pass through workgroup memory, and so must sums to be rescaled.
// That is kept rare: a row's weights go by a base that moves only when one of them would leave f16's range.
// A result that f16 can't vouch for is left as NaN, as is one that met a hidden NaN, and tiled.wesl repairs it.

import package::attention::cache as keys;
import package::attention::cache as values;
import package::attention::fragments::{
    Left, SIDE, Sums, float_quad, key_fragment, load_sums, put_float_quad, put_in_line, put_weights, query_fragment,
    rounded, store_sums, value_fragment, weight_fragment,
};
import package::attention::options::{HEAD_DIM, KEYS, LOWEST, OCTETS, QUADS, ROWS, THREADS, scale};
import package::attention::result::{Softmax, emit};
import package::attention::rows::{Span, query_quad};
import package::attention::tile::{Tile, find_spans, is_past_the_end, locate, share_of_keys, spans};
import package::lib::element::F16;
import package::lib::launch::{Workgroup, quad_within};
import package::lib::opaque::in_registers;
import package::lib::soft_float::{NAN, SIGN};

// The cache holds f16, which is multiplied as it is.
@param const IS_EXACT = true;

const WARPS = ROWS / SIDE;
const DEPTH = HEAD_DIM / SIDE;
const WIDTH = KEYS / SIDE;
// The invocations that share a row, and each one's quads of a line of floats.
const PARTS = THREADS / ROWS;
const OWN_QUADS = KEYS / 4u / PARTS;
const TURNS = (KEYS * OCTETS + THREADS - 1u) / THREADS;

const_assert OWN_QUADS >= 2u && OWN_QUADS % 2u == 0u;

// As exponents of 2: a row's largest weight just after its base has moved, and the largest that f16 is given.
const FRESH_PEAK = 4.0;
const HIGHEST_PEAK = 15.0;
// What values are multiplied by as they are rounded to f16, since they are seldom large and often small.
const VALUE_BOOST = select(64.0, 1.0, IS_EXACT);

// What each invocation tells the others of its row.
var<workgroup> offers: array<f32, THREADS>;
// The end of the last step in which a base had to move.
var<workgroup> moving_step: atomic<u32>;
// Such a tile is always left for repair, so that what its gaps hold can't change a bit.
var<workgroup> has_gaps: atomic<u32>;

fn highest(quad: vec4<f32>) -> f32 { return max(max(quad.x, quad.y), max(quad.z, quad.w)); }

fn highest_offer(row: u32) -> f32 {
    var peak = LOWEST;
    @unroll for (var part = 0u; part < PARTS; part++) { peak = max(peak, offers[part * ROWS + row]); }
    return peak;
}

// Each row is brought to the top of f16's range by a power of two. This gives what undoes that.
fn stage_queries(tile: Tile, thread: u32) -> f32 {
    const OWN_OCTETS = (OCTETS + PARTS - 1u) / PARTS;
    let row = thread % ROWS;
    @unroll var quads: array<vec4<f32>, 2u * OWN_OCTETS>;
    var peak = 0.0;
    @unroll for (var i = 0u; i < 2u * OWN_OCTETS; i++) {
        quads[i] = query_quad(tile.head, tile.first_row + row, min(thread / ROWS * 2u * OWN_OCTETS + i, QUADS - 1u));
        peak = max(peak, highest(abs(quads[i])));
    }
    offers[thread] = peak;
    workgroupBarrier();
    let field = clamp(bitcast<u32>(highest_offer(row)) >> 23u, 15u, 254u);
    let boost = bitcast<f32>((268u - field) << 23u);
    @unroll for (var i = 0u; i < OWN_OCTETS; i++) {
        let octet = thread / ROWS * OWN_OCTETS + i;
        let words = vec4(rounded(quads[2u * i] * boost), rounded(quads[2u * i + 1u] * boost));
        if octet < OCTETS { put_in_line(row, octet, words); }
    }
    return bitcast<f32>((field - 14u) << 23u);
}

// WGSL does not say what a value past f16's range becomes, so here it is NaN.
fn to_halves(octet: mat2x4<f32>) -> vec4<u32> {
    let sizes = max(bitcast<vec4<u32>>(octet[0]) & vec4(~SIGN), bitcast<vec4<u32>>(octet[1]) & vec4(~SIGN));
    return select(vec4(rounded(octet[0]), rounded(octet[1])), vec4(F16.nan), any(sizes > vec4(F16.max)));
}

struct Fetched { key: keys::Octet, value: values::Octet }

// The last key stands in for those after it, whose slots may hold anything.
fn fetch(tile: Tile, share: Span, first: u32, index: u32) -> Fetched {
    let slot = min(first + index / OCTETS, share.end - 1u);
    return Fetched(keys::fetch(tile.head, slot, index % OCTETS), values::fetch(tile.head, slot, index % OCTETS));
}

fn put(fetched: Fetched, index: u32) {
    @if(KEYS * OCTETS % THREADS != 0u) if index >= KEYS * OCTETS { return; }
    @if(IS_EXACT) let key = fetched.key.codes;
    @else let key = to_halves(keys::unscaled(fetched.key) * keys::scale_of(fetched.key));
    @if(IS_EXACT) let value = fetched.value.codes;
    @else let value = to_halves(values::unscaled(fetched.value) * (VALUE_BOOST * values::scale_of(fetched.value)));
    put_in_line(index / OCTETS, index % OCTETS, key);
    put_in_line(KEYS + index / OCTETS, index % OCTETS, value);
}

// Emits this invocation's part of the sums that `floats` holds, from quad `first` of the head on.
fn emit_sums(tile: Tile, thread: u32, first: u32, softmax: Softmax, gain: f32) {
    let row = thread % ROWS;
    let own = thread / ROWS * OWN_QUADS;
    // Rounding to f16 may lose 2^-25 of a key or a value, however small. That shows under a huge query, or in tiny results.
    var peak = 0.0;
    @unroll for (var i = 0u; i < OWN_QUADS; i++) {
        if first + own + i < QUADS { peak = max(peak, highest(abs(float_quad(row, own + i)))); }
    }
    let seen = f32(spans[row].end - spans[row].start);
    let has_lost = !IS_EXACT && (gain * f32(HEAD_DIM) > 0.5 || 4.0 * seen * peak < softmax.total);
    let is_doubtful = has_lost || atomicLoad(&has_gaps) != 0u;
    for (var quad = own; quad < own + OWN_QUADS && first + quad < QUADS; quad++) {
        let sums = select(float_quad(row, quad) / VALUE_BOOST, bitcast<vec4<f32>>(in_registers(vec4(NAN))), is_doubtful);
        emit(tile, row, first + quad, sums, softmax);
    }
}

// Whether slots that no row sees may lie between this row's and those of the one before.
fn follows_a_gap(row: u32) -> bool {
    let own = spans[row];
    let before = spans[max(row, 1u) - 1u];
    return own.start < own.end && (own.start > before.end || own.end < before.start);
}

fn attend(tile: Tile, thread: u32, subgroup: u32) {
    if thread == 0u {
        atomicStore(&moving_step, 0u);
        atomicStore(&has_gaps, 0u);
    }
    find_spans(tile, thread);
    let gain = stage_queries(tile, thread) * scale;
    let share = share_of_keys(tile, thread);

    // A driver may choose narrower subgroups than its widest. The extra ones repeat the others' work.
    let top = subgroup % WARPS * SIDE;
    let row = thread % ROWS;
    let own = thread / ROWS * OWN_QUADS;
    let span = Span(min(spans[row].start, spans[row].end), spans[row].end);
    if follows_a_gap(row) { atomicStore(&has_gaps, 1u); }
    @unroll var ahead: array<Fetched, TURNS>;
    @unroll for (var turn = 0u; turn < TURNS; turn++) { ahead[turn] = fetch(tile, share, share.start, turn * THREADS + thread); }
    @unroll var queries: array<Left, DEPTH>;
    @unroll for (var i = 0u; i < DEPTH; i++) { queries[i] = query_fragment(top, i * SIDE); }
    @unroll var sums: array<Sums, DEPTH>;
    var softmax = Softmax(LOWEST, 0.0);

    for (var first = share.start; first < share.end; first += KEYS) {
        workgroupBarrier();
        @unroll for (var turn = 0u; turn < TURNS; turn++) { put(ahead[turn], turn * THREADS + thread); }
        workgroupBarrier();
        @unroll for (var turn = 0u; turn < TURNS; turn++) { ahead[turn] = fetch(tile, share, first + KEYS, turn * THREADS + thread); }

        // Score the keys.
        @unroll var products: array<Sums, WIDTH>;
        @unroll for (var i = 0u; i < DEPTH * WIDTH; i++) {
            const J = i % WIDTH;
            products[J] = coopMultiplyAdd(queries[i / WIDTH], key_fragment(J * SIDE, i / WIDTH * SIDE), products[J]);
        }
        @unroll for (var j = 0u; j < WIDTH; j++) { store_sums(top, j * SIDE, products[j]); }
        workgroupBarrier();
        @unroll var scores: array<vec4<f32>, OWN_QUADS>;
        var peak = LOWEST;
        @unroll for (var i = 0u; i < OWN_QUADS; i++) {
            let is_seen = quad_within(first + 4u * (own + i), span.start, span.end);
            scores[i] = select(vec4(LOWEST), float_quad(row, own + i) * gain, is_seen);
            peak = max(peak, highest(scores[i]));
        }
        offers[thread] = peak;
        if peak - softmax.peak > HIGHEST_PEAK { atomicStore(&moving_step, first + KEYS); }
        workgroupBarrier();

        // Move the bases, and fade the sums to match.
        if atomicLoad(&moving_step) == first + KEYS {
            let base = max(softmax.peak, highest_offer(row) - FRESH_PEAK);
            let fading = exp2(softmax.peak - base);
            softmax = Softmax(base, softmax.total * fading);
            if first > share.start {
                @unroll for (var left = 0u; left < DEPTH; left += WIDTH) {
                    const END = min(left + WIDTH, DEPTH);
                    @unroll for (var j = left; j < END; j++) { store_sums(top, (j - left) * SIDE, sums[j]); }
                    workgroupBarrier();
                    for (var i = own; i < own + OWN_QUADS; i++) { put_float_quad(row, i, float_quad(row, i) * fading); }
                    workgroupBarrier();
                    @unroll for (var j = left; j < END; j++) { sums[j] = load_sums(top, (j - left) * SIDE); }
                    workgroupBarrier();
                }
            }
        }

        // Weigh the values. A row that has seen no key has the base of a hidden one, and must not weigh those as 1.
        let base = select(softmax.peak, 0.0, softmax.peak == LOWEST);
        @unroll for (var i = 0u; i < OWN_QUADS; i += 2u) {
            let low = exp2(scores[i] - base);
            let high = exp2(scores[i + 1u] - base);
            softmax.total += dot(low + high, vec4(1.0));
            put_weights(row, (own + i) / 2u, vec4(rounded(low), rounded(high)));
        }
        workgroupBarrier();
        @unroll for (var i = 0u; i < WIDTH; i++) {
            let weights = weight_fragment(top, i * SIDE);
            @unroll for (var j = 0u; j < DEPTH; j++) {
                sums[j] = coopMultiplyAdd(weights, value_fragment(i * SIDE, j * SIDE), sums[j]);
            }
        }
    }

    offers[thread] = softmax.total;
    workgroupBarrier();
    softmax.total = 0.0;
    @unroll for (var part = 0u; part < PARTS; part++) { softmax.total += offers[part * ROWS + row]; }
    @unroll for (var left = 0u; left < DEPTH; left += WIDTH) {
        @unroll for (var j = left; j < min(left + WIDTH, DEPTH); j++) { store_sums(top, (j - left) * SIDE, sums[j]); }
        workgroupBarrier();
        emit_sums(tile, thread, left * SIDE / 4u, softmax, gain);
        workgroupBarrier();
    }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    let tile = locate(group);
    if !is_past_the_end(tile) { attend(tile, thread, subgroup); }
}
