// Attention. A block streams one head's keys and values past some rows of queries, and never stores a logit.
//
// For a prompt, its warps have different rows and the same keys. For a token or two, they have the same rows and
// different keys. Either way, blocks split the keys if there are too few rows to fill the GPU.

#include "attention/merge.cuh"
#include "attention/stages.cuh"

// While the kernel before this one runs. It may still change the positions, which then costs only time.
DEVICE void warm_first_steps(const AttentionParams& params, const Block& block, const Head& head) {
    const Share likely(params, block);
    if (block.split >= likely.splits) return;
    NO_UNROLL
    for (u32 step = 0; step < least(likely.steps, greatest(STAGES, UNSPLIT_STEPS)); step++)
        head.warm(likely, step);
}

extern "C" __global__ void __launch_bounds__(THREADS) attention(const AttentionParams params) {
    const Block block(params);
    const Head head(params, block);
    let_next_kernel_launch();
    if constexpr (STARTS_EARLY && KEY_WARPS > 1) warm_first_steps(params, block, head);
    wait_for_previous_kernel();

    // All three wait for memory together.
    const Queries queries(params, block);
    Softmax softmax(params, block);
    const Share share(params, block);
    if (block.split >= share.splits) return;

    NO_UNROLL
    for (u32 step = 0; step < greatest(STAGES - 1, 1u); step++)
        head.request(share, step);
    queries.store(params.scale);
    softmax.start(params, block);

    NO_UNROLL
    for (u32 step = 0; step < share.steps; step++) {
        wait_for_copies<greatest(STAGES, 2u) - 2>();
        Head::finish(share, step);
        __syncthreads();
        if constexpr (STAGES > 1) head.request(share, step + STAGES - 1);
        softmax.add(params, share, step);
        if constexpr (STAGES == 1) {
            __syncthreads();
            head.request(share, step + 1);
        }
    }

    __syncthreads();
    softmax.store(block);
    __syncthreads();
    merge_warps(params, block, share.splits);
    if (share.splits > 1) merge_splits(params, block, share.splits);
}
