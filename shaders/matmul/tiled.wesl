// The register-tiled matmul. A workgroup decodes a stage of A and of B into workgroup memory, and each invocation
// multiplies WARP_M x WARP_N of the tile in patches of 4 x 4, which are spread so that neighbours read neighbours.

import package::lib::launch::Workgroup;
import package::matmul::emit::{emit_lifted, emit_untaken};
import package::matmul::options::{BLOCK_K, BLOCK_M, BLOCK_N, IS_ROUTED, Sum, THREADS, WARP_K, WARP_M, WARP_N};
import package::matmul::stage::{FETCHES_IN_BURSTS, STAGES, Stage, fetch_stage, put_stage, start_stages};
import package::matmul::tiled::cells::{Cells, Patch, Products, SCALES_EACH_STAGE, multiply_add, scale_add};
import package::matmul::tiled::tile as a;
import package::matmul::tiled::tile as b;
import package::matmul::work::{Work, has_no_tile, locate_work};

// One step's loads can then start during the last one's products, for a longer compile.
@param const UNROLLS_STAGE = true;

// A workgroup's invocations, and an invocation's patches, along M and N.
const THREADS_M = BLOCK_M / WARP_M;
const THREADS_N = BLOCK_N / WARP_N;
const ROWS = WARP_M / 4u;
const COLS = WARP_N / 4u;

alias Patches = array<Patch, ROWS * COLS>;

@if(SCALES_EACH_STAGE) alias PatchProducts = array<Products, ROWS * COLS>;
@else alias PatchProducts = Patches;

// Adds the products of the stage that is in workgroup memory, as one outer product for each K. Its rows are taken
// back and forth, so that each multiply-add shares an operand with the last, which saves reading a register.
@if(a::K1 == 1u && b::K1 == 1u)
fn add_products(products: ptr<function, PatchProducts>, mine: vec2<u32>) {
    @unroll(UNROLLS_STAGE) for (var q = 0u; q < BLOCK_K / WARP_K; q++) {
        @unroll for (var k = 0u; k < 4u; k++) {
            @unroll var right: array<vec4<Sum>, COLS>;
            @unroll for (var j = 0u; j < COLS; j++) { right[j] = b::vector_of(mine.y + j * THREADS_N, q, k); }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let left = a::vector_of(mine.x + i * THREADS_M, q, k);
                @unroll for (var step = 0u; step < 4u * WARP_N; step++) {
                    const ROW = step / WARP_N;
                    const COL = select(step % WARP_N, WARP_N - 1u - step % WARP_N, ROW % 2u == 1u);
                    (*products)[i * COLS + COL / 4u][ROW][COL % 4u] += left[ROW] * right[COL / 4u][COL % 4u];
                }
            }
        }
    }
}

// Vectors that run along K are multiplied a patch at a time.
@else
fn add_products(products: ptr<function, PatchProducts>, mine: vec2<u32>) {
    @unroll(UNROLLS_STAGE) for (var q = 0u; q < BLOCK_K / WARP_K; q++) {
        @unroll var right: array<Cells, COLS>;
        @unroll for (var j = 0u; j < COLS; j++) { right[j] = b::cells_along_rows(mine.y + j * THREADS_N, q); }
        @unroll for (var i = 0u; i < ROWS; i++) {
            let left = a::cells_along_k(mine.x + i * THREADS_M, q);
            @unroll for (var j = 0u; j < COLS; j++) {
                (*products)[i * COLS + j] = multiply_add(left, right[j], (*products)[i * COLS + j]);
            }
        }
    }
}

// The same for integers, whose scales hold for one stage.
fn add_scaled_products(sums: ptr<function, Patches>, mine: vec2<u32>) {
    var products = PatchProducts();
    add_products(&products, mine);
    @unroll for (var i = 0u; i < ROWS * COLS; i++) {
        let left = a::scales_of_rows(mine.x + i / COLS * THREADS_M);
        let right = b::scales_of_rows(mine.y + i % COLS * THREADS_N);
        (*sums)[i] = scale_add(products[i], left, right, (*sums)[i]);
    }
}

// A loop keeps the epilogue's code small. It indexes a copy, so that the sums can stay in registers until then.
fn emit_patches(sums: Patches, work: Work, mine: vec2<u32>) {
    var quads: array<vec4<Sum>, 4u * ROWS * COLS>;
    @unroll for (var i = 0u; i < 4u * ROWS * COLS; i++) { quads[i] = sums[i / 4u][i % 4u]; }
    for (var i = 0u; i < 4u * ROWS * COLS; i++) {
        let corner = 4u * (mine + vec2(i / WARP_N * THREADS_M, i % WARP_N / 4u * THREADS_N));
        emit_lifted(work.origin + vec3(0u, corner.x + i % 4u, corner.y), work, quads[i]);
    }
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let work = locate_work(group);
    @if(IS_ROUTED) if has_no_tile(work) {
        emit_untaken(work, thread);
        return;
    }
    start_stages(work, thread);
    // Each four neighbours make a square, so that two of them share every load.
    let mine = vec2(thread / (2u * THREADS_N) * 2u + thread % 2u, thread / 2u % THREADS_N);
    var sums: Patches;

    @unroll var ahead: array<Stage, STAGES>;
    @unroll for (var slot = 0u; slot < STAGES; slot++) {
        ahead[slot] = fetch_stage(work, thread, work.k_start + slot * BLOCK_K);
    }
    for (var k = work.k_start; k < work.k_end; k += STAGES * BLOCK_K) {
        @unroll for (var slot = 0u; slot < STAGES; slot++) {
            @if(slot > 0u) if k + slot * BLOCK_K >= work.k_end { @outer break; }

            // Decode the oldest stage into workgroup memory.
            put_stage(ahead[slot], thread, 0u);
            workgroupBarrier();

            // Refill the free slots. Without the branch, NVIDIA's compiler moves the loads down to where they are used.
            const FIRST_FREE = select(slot, 0u, FETCHES_IN_BURSTS);
            @if(!FETCHES_IN_BURSTS || slot == STAGES - 1u) if k + (STAGES + FIRST_FREE) * BLOCK_K < work.k_end {
                @unroll for (var free = FIRST_FREE; free < slot + 1u; free++) {
                    ahead[free] = fetch_stage(work, thread, k + (STAGES + free) * BLOCK_K);
                }
            }

            // Multiply while those loads are in flight.
            @if(SCALES_EACH_STAGE) add_scaled_products(&sums, mine);
            @else add_products(&sums, mine);
            workgroupBarrier();
        }
    }
    emit_patches(sums, work, mine);
}
