// The passes of sampling, which src/ops/sample/kernel.rs describes.

#include "lib/faults.cuh"
#include "sample/row.cuh"
#include "sample/search.cuh"

// This repeats src/ops/sample/cpu.rs.
struct Luck {
    u32 keys[2] = {0x9E3779B9, 0x7F4A7C15};

    static DEVICE u32 mix(u32 word) {
        word = (word ^ word >> 16) * 0x85EBCA6B;
        word = (word ^ word >> 13) * 0xC2B2AE35;
        return word ^ word >> 16;
    }

    static DEVICE Luck of(const Words4& words) {
        Luck luck;
        UNROLL
        for (u32& key : luck.keys) {
            const u32 start = key;
            UNROLL
            for (const u32 word : words.word)
                key = mix(key ^ word) + start;
        }
        return luck;
    }

    // From the Gumbel distribution, in bits. The winners have tiny waits, which a logarithm near 1 would blur.
    DEVICE float noise(u32 id) const {
        const u32 bits = mix(mix(id ^ keys[0]) + keys[1]);
        const float u = (bits + 0.5f) * 0x1p-32f;
        const float short_wait = u * (1 + u * (1.f / 2 + u * (1.f / 3 + u * (1.f / 4 + u * (1.f / 5)))));
        const float long_wait = -0.693147181f * quick_log2((~bits + 0.5f) * 0x1p-32f);
        return -quick_log2(bits < 1 << 28 ? short_wait : long_wait);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) nominate(const SamplePass params) {
    const Row row = Row::of_block(params);
    Nominee best = 0;
    UNROLL
    for (u32 i = 0; i < RUN; i++)
        best = greatest(best, nominee(row.keys[i], row.id(i)));
    best = block_best(PEAKS, best);
    if (threadIdx.x == 0) row.nominees(PEAKS)[row.span] = best;
    for (int word = row.span * THREADS + threadIdx.x; word < int(STEPS * STEP_WORDS); word += row.spans * THREADS)
        row.work[word] = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS) tally(const SamplePass params) {
    const Row row = Row::of_block(params);
    auto& bins = shared().next_bins;
    bins[threadIdx.x][0] = bins[threadIdx.x][1] = 0;
    const u32 peak = key_in(row.best(PEAKS));
    const Search search = Search::before(params, row);
    if (row.span == 0 && threadIdx.x == 0) *Search::stored(row, params.step) = search;

    const u32 shift = 24 - 8 * (params.step % DIGITS);
    UNROLL
    for (const u32 key : row.keys) {
        if (key == 0 || key < search.floor || key >> shift >> 8 != search.prefix) continue;
        const u64 weight = quick_exp2(log_odds(key, peak, params.temperature)) * 0x1p39f;
        add_wide(bins[key >> shift & 0xFF], Search::counts(params.step) ? 1 : weight);
    }
    __syncthreads();
    add_wide(Search::bins(row, params.step) + 2 * threadIdx.x, u64(bins[threadIdx.x][1]) << 32 | bins[threadIdx.x][0]);
}

extern "C" __global__ void __launch_bounds__(THREADS) draw(const SamplePass params) {
    const Row row = Row::of_block(params);
    const u32 position = HAS_POSITIONS ? load_code<Element::I32>(params.positions.row(row.index), 0) : 0;
    const u32 peak = key_in(row.best(PEAKS));
    const u32 floor = greatest(Search::before(params, row).floor, 1u);
    const Luck luck = Luck::of({params.seed_low, params.seed_high, position, row.index});
    Nominee best = 0;
    UNROLL
    for (u32 i = 0; i < RUN; i++) {
        if (row.keys[i] < floor) continue;
        const float score = log_odds(row.keys[i], peak, params.temperature) + luck.noise(row.id(i));
        best = greatest(best, nominee(key_of(score), row.id(i)));
    }
    best = block_best(SCORES, best);
    if (threadIdx.x == 0) row.nominees(SCORES)[row.span] = best;
}

extern "C" __global__ void __launch_bounds__(THREADS) elect(const SamplePass params) {
    const Row row = Row::of_block(params, false);
    const u32 position = ADVANCES ? load_code<Element::I32>(params.advanced.row(row.index), 0) : 0;
    const Nominee peak = row.best(PEAKS), winner = DRAWS ? row.best(SCORES) : peak;
    if (threadIdx.x != 0) return;
    const bool is_usable = key_in(peak) != NAN_KEY && key_in(peak) != MINUS_INFINITY_KEY;
    if (!is_usable) BadIndex{Fault::Logits, row.index}.report(params.fault_record);
    store_code<Element::I32>(params.ids.row(row.index), 0, is_usable ? id_in(winner) : 0);
    if (ADVANCES) store_code<Element::I32>(params.advanced.row(row.index), 0, position + 1);
}
