// Attention. A block streams one head's keys and values past some rows of queries, and never stores a logit.
//
// For a prompt, its warps have different rows and the same keys. For a token or two, they have the same rows and
// different keys. Either way, blocks split the keys if there are too few rows to fill the GPU.

#include "attention/merge.cuh"
#include "attention/stages.cuh"

// A step of decoding is mostly latency. So while the kernel before it runs, a block takes the positions to be what
// they are then, and gets its keys into L2. If they do change, that costs only time.
constexpr bool GUESSES = STARTS_EARLY && KEY_WARPS > 1;

DEVICE Share guess_share(const AttentionParams& params, const Block& block, const Head& head) {
    const Share likely = Share::of(params, block, Positions(params, block).sight(params));
    NO_UNROLL
    for (u32 step = 0; step < least(likely.steps, greatest(STAGES, UNSPLIT_STEPS)); step++)
        head.warm(likely, step);
    return likely;
}

extern "C" __global__ void __launch_bounds__(THREADS) attention(const AttentionParams params) {
    const Block block(params);
    const Head head(params, block);
    let_next_kernel_launch();
    Share share = GUESSES ? guess_share(params, block, head) : Share{};
    wait_for_previous_kernel();

    // These only start their loads, and so wait for memory together.
    const Queries queries(params, block);
    const Positions positions(params, block);
    Softmax softmax(params, block);
    if constexpr (GUESSES) head.request_first(share);

    const Sight sight = positions.sight(params);
    if (!GUESSES || !(sight.any == share.sight.any)) {
        wait_for_copies<0>();
        share = Share::of(params, block, sight);
        head.request_first(share);
    }
    share.sight = sight;
    if (share.steps == 0) return;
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
