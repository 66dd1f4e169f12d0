// The matrix-vector matmul, for small M. A workgroup takes BLOCK_N rows of B, and its invocations share out K.
// Each issues the loads of a lap of WARP_N rows before it decodes any, so that the weights stream at the speed of
// memory. With one row of A, all the laps share one load of it. With more, there are no registers for a second lap's
// sums, so neighbouring invocations take the laps side by side, and share A's loads in the cache.

import package::lib::launch::{Workgroup, params};
import package::lib::opaque::in_registers;
import package::matmul::emit::{emit_lifted, emit_untaken};
import package::matmul::operand as a;
import package::matmul::operand as b;
import package::matmul::options::{BLOCK_K, BLOCK_M, BLOCK_N, IS_ROUTED, Sum, THREADS, WARP_K, WARP_N};
import package::matmul::work::{Work, has_no_tile, locate_work};

@param const USES_SUBGROUPS = true;

// The invocations that take the same K, and the rows of B and the laps that each has.
const ABREAST = select(BLOCK_N / WARP_N, 1u, BLOCK_M == 1u);
const OWN_N = BLOCK_N / ABREAST;
const LAPS = OWN_N / WARP_N;

// An invocation's sums, and the tile's.
const QUADS = BLOCK_M * OWN_N / 4u;
const TILE_QUADS = ABREAST * QUADS;
const_assert ABREAST == 1u || !USES_SUBGROUPS;

// A subgroup has at least 4 invocations.
const SHARES = THREADS / select(ABREAST, 4u, USES_SUBGROUPS);

// The shares of each sum that the first round of adding leaves, without subgroups.
const FOLDED_SHARES = 8u;

var<workgroup> shares: array<vec4<Sum>, TILE_QUADS * SHARES>;

fn dot_add(left: vec4<Sum>, right: vec4<Sum>, sum: Sum) -> Sum {
    return sum + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
}

// The whole workgroup calls this first.
fn start_stream(thread: u32) {
    a::start_decoding(thread);
    b::start_decoding(thread);
}

alias Weights = array<b::Run, WARP_N>;
alias Inputs = array<a::Run, BLOCK_M>;
alias Sums = array<vec4<Sum>, QUADS>;

// Issues the loads of one run from each row of a lap.
fn fetch_lap(work: Work, lap: u32, k: u32) -> Weights {
    var weights: Weights;
    @unroll for (var j = 0u; j < WARP_N; j++) {
        weights[j] = b::fetch(vec3(b::line_of(work.origin.x, work.origin.z + lap * WARP_N + j), k), vec3(0u));
    }
    return weights;
}

// Adds to the first WARP_N columns of the sums.
fn multiply_lap(earlier: Sums, inputs: Inputs, weights: Weights) -> Sums {
    var sums = earlier;
    @unroll for (var first = 0u; first < WARP_K / 4u; first += b::BLOCK_QUADS) {
        // Decode and multiply one block of the weights, four values of K at a time.
        var dots = array<array<Sum, WARP_N>, BLOCK_M>();
        @if(b::HOISTS_OFFSET) var input_sums = array<f32, BLOCK_M>();
        @unroll for (var q = first; q < first + b::BLOCK_QUADS; q++) {
            @unroll var left: array<vec4<Sum>, BLOCK_M>;
            @unroll for (var i = 0u; i < BLOCK_M; i++) {
                left[i] = vec4<Sum>(a::quad(inputs[i], q));
                @if(b::HOISTS_OFFSET) input_sums[i] = dot_add(left[i], vec4(b::CODE_GAIN), input_sums[i]);
            }
            @unroll for (var j = 0u; j < WARP_N; j++) {
                let right = vec4<Sum>(b::quad(weights[j], q));
                @unroll for (var i = 0u; i < BLOCK_M; i++) { dots[i][j] = dot_add(left[i], right, dots[i][j]); }
            }
        }

        // Add the block's sums, with any scale and offset that the weights left for them.
        @unroll for (var j = 0u; j < WARP_N; j++) {
            @unroll for (var i = 0u; i < BLOCK_M; i++) {
                @if(!b::FOLDS_SCALE) dots[i][j] *= b::scale_of_sums(weights[j], first);
                @if(b::HOISTS_OFFSET) dots[i][j] += input_sums[i] * b::offset_of_sums(weights[j], first);
                sums[(i * OWN_N + j) / 4u][j % 4u] += dots[i][j];
            }
        }
    }
    return sums;
}

// Registers can't be indexed, so after each lap the columns move left, and the first go last.
fn rotated(sums: Sums) -> Sums {
    var moved: Sums;
    @unroll for (var n = 0u; n < BLOCK_M * OWN_N; n++) {
        const FROM = n / OWN_N * OWN_N + (n + WARP_N) % OWN_N;
        moved[n / 4u][n % 4u] = sums[FROM / 4u][FROM % 4u];
    }
    return moved;
}

// One lane's share of the sums of OWN_N columns from the work's origin.
fn stream_sums(work: Work, lane: u32) -> Sums {
    @unroll var input_lines: array<vec2<u32>, BLOCK_M>;
    @unroll for (var i = 0u; i < BLOCK_M; i++) { input_lines[i] = a::line_of(work.origin.x, work.origin.y + i); }
    var sums = Sums();

    let first_k = work.k_start + lane * WARP_K;
    for (var k = first_k + select(0u, BLOCK_K, first_k + WARP_K <= params.start.k); k < work.k_end; k += BLOCK_K) {
        var weights = fetch_lap(work, 0u, k);
        var inputs: Inputs;
        @unroll for (var i = 0u; i < BLOCK_M; i++) { inputs[i] = a::fetch(vec3(input_lines[i], k), vec3(0u)); }

        // A count that the compiler can't see keeps it from unrolling the laps, and holding all their loads at once.
        @if(LAPS == 1u) sums = multiply_lap(sums, inputs, weights);
        @else for (var lap = 1u; lap <= in_registers(vec4(LAPS)).x; lap++) {
            sums = rotated(multiply_lap(sums, inputs, weights));
            if lap < LAPS { weights = fetch_lap(work, lap, k); }
        }
    }
    return sums;
}

// Neighbouring invocations write to different banks.
fn share_at(quad: u32, share: u32) -> u32 { return (quad / ABREAST * SHARES + share) * ABREAST + quad % ABREAST; }

// Adds all of a quad's shares into its first few.
fn fold_shares(thread: u32) {
    for (var task = thread; task < TILE_QUADS * FOLDED_SHARES; task += THREADS) {
        let first = share_at(task / FOLDED_SHARES, task % FOLDED_SHARES);
        var total = shares[first];
        for (var i = FOLDED_SHARES; i < SHARES; i += FOLDED_SHARES) { total += shares[first + i * ABREAST]; }
        shares[first] = total;
    }
}

@compute @workgroup_size(THREADS)
fn main(
    group: Workgroup,
    @builtin(local_invocation_index) thread: u32,
    @if(USES_SUBGROUPS) @builtin(subgroup_id) subgroup: u32,
    @if(USES_SUBGROUPS) @builtin(num_subgroups) subgroups: u32,
    @if(USES_SUBGROUPS) @builtin(subgroup_invocation_id) lane: u32,
) {
    let work = locate_work(group);
    @if(IS_ROUTED) if has_no_tile(work) {
        emit_untaken(work, thread);
        return;
    }
    start_stream(thread);
    var own = work;
    own.origin.z += thread % ABREAST * OWN_N;
    let sums = stream_sums(own, thread / ABREAST);

    // Add up the invocations' sums to a few shares, in a fixed order.
    @if(USES_SUBGROUPS) @unroll for (var quad = 0u; quad < QUADS; quad++) {
        let total = subgroupAdd(sums[quad]);
        if lane == 0u { shares[share_at(quad, subgroup)] = total; }
    }
    @else {
        @unroll for (var quad = 0u; quad < QUADS; quad++) { shares[quad * THREADS + thread] = sums[quad]; }
        workgroupBarrier();
        fold_shares(thread);
    }
    workgroupBarrier();

    // One invocation finishes each quad.
    if thread < TILE_QUADS {
        @if(USES_SUBGROUPS) let count = subgroups;
        @else let count = FOLDED_SHARES;
        var total = vec4<Sum>();
        for (var share = 0u; share < count; share++) { total += shares[share_at(thread, share)]; }
        let sum = thread / ABREAST * 4u;
        emit_lifted(work.origin + vec3(0u, sum / OWN_N, thread % ABREAST * OWN_N + sum % OWN_N), work, total);
    }
}
