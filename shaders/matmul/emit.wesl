// Where a kernel's sums go: through the epilogue, or to the workspace if they are partial.

import package::lib::launch::{has_row, params, quad_within};
import package::lib::plane as partial;
import package::lib::route_table::{expert_of, is_taken};
import package::lib::soft_float::INFINITY;
import package::matmul::epilogue::{finish, finish_untaken};
import package::matmul::exact::exact_sums;
import package::matmul::operand as a;
import package::matmul::operand as b;
import package::matmul::options::{BLOCK_M, BLOCK_N, GUARDS_RANGE, IS_PARTIAL, SPLIT_K, Sum, THREADS, Total};
import package::matmul::range::magnitudes;
import package::matmul::work::{Work, destined, in_box};

// Hands on the sums of four neighbouring columns.
fn emit(in_tile: vec3<u32>, work: Work, sums: vec4<Total>) {
    let at = destined(in_tile);
    if at.x >= params.end.batch || !has_row(at.y) || at.z >= params.end.col || at.z + 4u <= params.start.col { return; }
    @if(IS_PARTIAL) add_to_partial(at, work, sums);
    @else finish(at, sums);
}

// The dispatches that cover a long K run in order, and each adds to the last.
fn add_to_partial(at: vec3<u32>, work: Work, sums: vec4<Total>) {
    let unit = partial::index_at(vec3(at.x, at.y * SPLIT_K + work.split, at.z));
    let inside = quad_within(at.z, params.start.col, params.end.col);
    if work.is_first && all(inside) {
        partial::units[unit] = bitcast<vec4<u32>>(sums);
    } else {
        let before = partial::units[unit];
        let total = select(sums + bitcast<vec4<Total>>(before), sums, work.is_first);
        partial::units[unit] = select(before, bitcast<vec4<u32>>(total), inside);
    }
}

// For a routed workgroup with nothing to multiply: the results of its routes, if they are some that no expert takes.
fn emit_untaken(work: Work, thread: u32) {
    @if(!IS_PARTIAL) if !is_taken(work.origin.x) {
        for (var i = 4u * thread; i < BLOCK_M * BLOCK_N; i += 4u * THREADS) {
            let in_tile = vec3(0u, work.origin.yz + vec2(i / BLOCK_N, i % BLOCK_N));
            let at = destined(in_tile);
            if any(in_box(in_tile)) { finish_untaken(at, expert_of(at.y)); }
        }
    }
}

// The true sums, from those of operands that may be lifted.
fn unlifted(at: vec3<u32>, work: Work, sums: vec4<Sum>) -> vec4<Total> {
    var totals = vec4<Total>(sums);
    @if(GUARDS_RANGE || b::HOISTS_OFFSET) {
        totals *= 1.0 / (a::GAIN * b::GAIN);
        // Whatever overflowed on the way left a sum that is not finite, as does an infinity that meets a hoisted offset.
        if any((magnitudes(sums) >= vec4(INFINITY)) & in_box(at)) { totals = exact_sums(at, work, 0u, 1u); }
    }
    return totals;
}

fn emit_lifted(at: vec3<u32>, work: Work, sums: vec4<Sum>) { emit(at, work, unlifted(at, work, sums)); }
