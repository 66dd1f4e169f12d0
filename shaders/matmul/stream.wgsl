// The matrix-vector matmul, for small M. A workgroup takes BLOCK_N rows of B, and its invocations share out K.
// Each issues the loads of all those rows before it decodes any, so that the weights stream at the speed of memory.

const QUADS = BLOCK_M * BLOCK_N / 4u;

// A subgroup has at least 4 invocations.
const SHARES = THREADS / select(1u, 4u, USES_SUBGROUPS);

var<workgroup> shares: array<vec4<Sum>, QUADS * SHARES>;

fn dot_add(left: vec4<Sum>, right: vec4<Sum>, sum: Sum) -> Sum {
    return sum + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
}

@compute @workgroup_size(THREADS)
fn main(
    group: Workgroup,
    @builtin(local_invocation_index) thread: u32,
#if USES_SUBGROUPS
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane: u32,
#endif
) {
    let work = locate_work(group);
    var sums: array<vec4<Sum>, QUADS>;

    let first_k = work.k_start + thread * WARP_K;
    for (var k = first_k + select(0u, BLOCK_K, first_k + WARP_K <= params.start.k); k < work.k_end; k += BLOCK_K) {
#for j in range(BLOCK_N)
        let weights{{ j }} = b_fetch(vec3(work.origin.x, work.origin.z + {{ j }}u, k), vec3(0u));
#endfor
#for i in range(BLOCK_M)
        let inputs{{ i }} = a_fetch(vec3(work.origin.x, work.origin.y + {{ i }}u, k), vec3(0u));
#endfor
        var dots = array<array<Sum, BLOCK_N>, BLOCK_M>();
#for q in range(WARP_K // 4)
        {
#for i in range(BLOCK_M)
            let left{{ i }} = vec4<Sum>(a_quad(inputs{{ i }}, {{ q }}u));
#endfor
#for j in range(BLOCK_N)
            let right{{ j }} = vec4<Sum>(b_quad(weights{{ j }}, {{ q }}u));
#for i in range(BLOCK_M)
            dots[{{ i }}][{{ j }}] = dot_add(left{{ i }}, right{{ j }}, dots[{{ i }}][{{ j }}]);
#endfor
#endfor
        }
#endfor
#for j in range(BLOCK_N)
#for i in range(BLOCK_M)
#if B_FOLDS_SCALE
        sums[{{ (i * BLOCK_N + j) // 4 }}][{{ j % 4 }}] += dots[{{ i }}][{{ j }}];
#else
        sums[{{ (i * BLOCK_N + j) // 4 }}][{{ j % 4 }}] += scaled(dots[{{ i }}][{{ j }}], b_run_scaling(weights{{ j }}));
#endif
#endfor
#endfor
    }

    // Add up the invocations' sums in two rounds, in a fixed order.
#if USES_SUBGROUPS
    let parts = subgroups;
#for quad in range(BLOCK_M * BLOCK_N // 4)
    let total{{ quad }} = subgroupAdd(sums[{{ quad }}]);
    if lane == 0u { shares[{{ quad }}u * SHARES + subgroup] = total{{ quad }}; }
#endfor
#else
    let parts = 8u;
#for quad in range(BLOCK_M * BLOCK_N // 4)
    shares[{{ quad }}u * THREADS + thread] = sums[{{ quad }}];
#endfor
    workgroupBarrier();
    for (var task = thread; task < QUADS * parts; task += THREADS) {
        let first = task / parts * THREADS + task % parts;
        var total = shares[first];
        for (var i = parts; i < THREADS; i += parts) { total += shares[first + i]; }
        shares[first] = total;
    }
#endif
    workgroupBarrier();
    if thread < QUADS {
        var total = vec4<Sum>();
        for (var part = 0u; part < parts; part++) { total += shares[thread * SHARES + part]; }
        emit(work.origin + vec3(0u, 4u * thread / BLOCK_N, 4u * thread % BLOCK_N), work, total);
    }
}
