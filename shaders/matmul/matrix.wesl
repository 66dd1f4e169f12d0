// The matmul on cooperative matrices. A workgroup decodes a stage of A and of B to f16 in workgroup memory, and each
// subgroup multiplies WARP_M x WARP_N of the tile in fragments of WARP_K x WARP_K.

import package::lib::launch::{Workgroup, workgroup_index};
import package::matmul::emit::emit_untaken;
import package::matmul::matrix::drain::{
    DRAIN_WIDTH, HAS_BOOSTS, carry_drained, drain, emit_doubtful, emit_drained, leave_doubts, summaries_of_cols,
};
import package::matmul::matrix::fragments::{COLS, FRAGMENT, PARTS, ROWS, Sums, WARPS, warp_origin};
import package::matmul::matrix::tile as a;
import package::matmul::matrix::tile as b;
import package::matmul::options::{BLOCK_K, IS_ROUTED, SUMS_INTEGERS, THREADS, WARP_K, WARP_M, WARP_N};
import package::matmul::stage::{FETCHES_IN_BURSTS, STAGES, Stage, fetch_stage, put_stage, start_stages};
import package::matmul::work::{Work, has_no_tile, locate_work};

enable f16;
enable wgpu_cooperative_matrix;

// Products of int8 sum exactly in f32 over this much K.
@param const EXACT_K = 1024u;
// A second pass takes the exact path.
@param const LEAVES_DOUBTS = true;

// One pass over some of a workgroup's K. Only sums of integers take several.
struct Lap { is_first: bool, is_last: bool }

fn store_fragment(sums: Sums, warp: u32) {
    coopStoreT(sums, &drain[warp * FRAGMENT / DRAIN_WIDTH], WARP_K / DRAIN_WIDTH);
}

fn multiply(work: Work, lap: Lap, thread: u32, subgroup: u32) {
    // A driver may choose narrower subgroups than its widest. The extra ones repeat the others' work.
    let warp = subgroup % WARPS;
    let mine = warp_origin(warp);
    @unroll var sums: array<Sums, ROWS * COLS>;
    start_stages(work, thread);
    a::find_factors(work.origin.xy, thread);
    b::find_factors(work.origin.xz, thread);

    @unroll var ahead: array<Stage, STAGES>;
    @unroll for (var slot = 0u; slot < STAGES; slot++) {
        ahead[slot] = fetch_stage(work, thread, work.k_start + slot * BLOCK_K);
    }
    for (var k = work.k_start; k < work.k_end; k += STAGES * BLOCK_K) {
        @unroll for (var slot = 0u; slot < STAGES; slot++) {
            @if(slot > 0u) if k + slot * BLOCK_K >= work.k_end { @outer break; }
            @unroll for (var part = 0u; part < PARTS; part++) {
                // Decode a part of the oldest stage into workgroup memory.
                put_stage(ahead[slot], thread, part);
                workgroupBarrier();

                // Refill the free slots. A lone stage has no branch, so that its loads may start before the stores.
                // The others need theirs, or NVIDIA's compiler moves the loads down to where they are used.
                const FIRST_FREE = select(slot, 0u, FETCHES_IN_BURSTS);
                const HAS_ROOM = part == PARTS - 1u && (!FETCHES_IN_BURSTS || slot == STAGES - 1u);
                @if(STAGES * PARTS == 1u) ahead[0] = fetch_stage(work, thread, k + BLOCK_K);
                @elif(HAS_ROOM) if k + (STAGES + FIRST_FREE) * BLOCK_K < work.k_end {
                    @unroll for (var free = FIRST_FREE; free < slot + 1u; free++) {
                        ahead[free] = fetch_stage(work, thread, k + (STAGES + free) * BLOCK_K);
                    }
                }

                // Multiply while those loads are in flight.
                @unroll for (var depth = 0u; depth < BLOCK_K / PARTS; depth += WARP_K) {
                    @unroll var right: array<b::Fragment, b::TERMS * COLS>;
                    @unroll for (var j = 0u; j < b::TERMS * COLS; j++) {
                        right[j] = b::fragment_at(mine.y + j % COLS * WARP_K, depth, j / COLS);
                    }
                    @unroll for (var step = 0u; step < ROWS * a::TERMS; step++) {
                        const I = step / a::TERMS;
                        const TERM = step % a::TERMS;
                        let left = a::fragment_at(mine.x + I * WARP_K, depth, TERM);
                        // The product of two rests is too small to matter.
                        @unroll for (var j = 0u; j < select(COLS, b::TERMS * COLS, TERM == 0u); j++) {
                            sums[I * COLS + j % COLS] = coopMultiplyAdd(left, right[j], sums[I * COLS + j % COLS]);
                        }
                    }
                }
                workgroupBarrier();
            }
        }
    }

    @if(SUMS_INTEGERS) if !lap.is_last {
        @unroll for (var i = 0u; i < ROWS * COLS; i++) {
            store_fragment(sums[i], warp);
            carry_drained(lap.is_first, thread, vec2(i / COLS, i % COLS) * WARP_K);
        }
        return;
    }

    // Loops keep the epilogue's code small. Fragments can't be indexed, so after each turn they move up, or left.
    for (var col = 0u; col < WARP_N; col += WARP_K) {
        let cols = summaries_of_cols(work, thread, col);
        for (var row = 0u; row < WARP_M; row += WARP_K) {
            store_fragment(sums[0], warp);
            @unroll for (var i = 1u; i < ROWS; i++) { sums[(i - 1u) * COLS] = sums[i * COLS]; }
            emit_drained(work, lap.is_first, thread, vec2(row, col), cols);
        }
        @unroll for (var i = 0u; i < ROWS * COLS; i++) {
            @if(i % COLS > 0u) sums[i - 1u] = sums[i];
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    var work = locate_work(group);
    @if(IS_ROUTED) if has_no_tile(work) {
        emit_untaken(work, thread);
        return;
    }
    // Sums of integers leave f32 after each lap of EXACT_K.
    @if(SUMS_INTEGERS) {
        let k_end = work.k_end;
        var lap = Lap(true, false);
        for (; !lap.is_last; work.k_start += EXACT_K) {
            work.k_end = min(work.k_start + EXACT_K, k_end);
            lap.is_last = work.k_end == k_end;
            multiply(work, lap, thread, subgroup);
            lap.is_first = false;
        }
    }
    @else multiply(work, Lap(true, true), thread, subgroup);

    @if(LEAVES_DOUBTS) leave_doubts(work, workgroup_index(group), thread);
    @elif(HAS_BOOSTS) emit_doubtful(work, thread);
}
