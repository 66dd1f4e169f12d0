// What a routed matmul writes beside its tiles: each token's weighted sum, or else the rows that no expert takes.
//
// If COMBINES, the tiles go to the workspace as terms. With few tokens, whoever stores a column's last tile adds them
// up. With many, a kernel of its own does.

#pragma once

#include "constants.cuh"
#include "lib/convert.cuh"
#include "lib/faults.cuh"
#include "matmul/gate.cuh"
#include "params.cuh"

constexpr bool COMBINES = ROUTE_WEIGHT != Element::None;
// A tall tile is for many tokens, and has no registers to spare.
constexpr bool MAY_COMBINE = COMBINES && BLOCK_M <= TALLEST_COMBINING_TILE;
constexpr u32 TERM_VECTOR = 128 / bits_of(OUTPUT);

DEVICE bool combines_as_it_ends(const MatmulParams& params) { return MAY_COMBINE && params.column_arrivals.base; }

// Asks L2 for what a kernel for few tokens will wait for at its start and at its end.
DEVICE void announce_routes(const MatmulParams& params) {
    if (!is_sorted(params)) prefetch(params.unsorted_ids.base);
    if (combines_as_it_ends(params)) prefetch(params.route_weights.row(blockIdx.x % params.tokens));
}

// The token's terms are added in the order of its routes.
template <Element WEIGHT = ROUTE_WEIGHT> DEVICE void combine_vector(const MatmulParams& params, u32 token, u32 n) {
    // The kernel for one row has few registers.
    constexpr u32 IN_FLIGHT = BLOCK_M == 1 ? 4 : 8;
    const u32 cols = params.b.rows;
    float sums[TERM_VECTOR] = {};
    if constexpr (TOTAL_ADDEND != Element::None) {
        UNROLL
        for (u32 i = 0; i < TERM_VECTOR; i++) {
            sums[i] = decode<TOTAL_ADDEND>(load_code<TOTAL_ADDEND>(params.addend.row(token), least(n + i, cols - 1)));
        }
    }
    // This ends a decode step with one warp at work, so its addresses are kept cheap.
    const u32 first_route = token * params.top;
    const Words4* const first_term = reinterpret_cast<const Words4*>(params.out.row(first_route)) + n / TERM_VECTOR;
    const u32 term_stride = params.out.row_stride / sizeof(Words4);
    const u8* const token_weights = params.route_weights.row(token);
    NO_UNROLL
    for (u32 first = 0; first < params.top; first += IN_FLIGHT) {
        const auto choice = [&](u32 j) { return least(first + j, params.top - 1); };
        int experts[IN_FLIGHT] = {};
        u32 weights[IN_FLIGHT];
        Words4 terms[IN_FLIGHT];
        UNROLL
        for (u32 j = 0; j < IN_FLIGHT; j++) {
            terms[j] = load_coherent(first_term + u64(choice(j)) * term_stride);
            weights[j] = load_code<WEIGHT>(token_weights, choice(j));
        }
        if (is_sorted(params)) {
            UNROLL
            for (u32 j = 0; j < IN_FLIGHT; j++) {
                experts[j] = (RouteTable{params.table}.experts() + first_route)[choice(j)];
            }
        }
        UNROLL
        for (u32 j = 0; j < IN_FLIGHT; j++) {
            // A term that no tile has written may hold anything.
            const bool counts = first + j < params.top && experts[j] != DROPPED;
            const float weight = experts[j] == STRAY ? not_a_number() : counts ? decode<WEIGHT>(weights[j]) : 0;
            UNROLL
            for (u32& word : terms[j].word) {
                word = counts ? word : 0;
            }
            UNROLL
            for (u32 i = 0; i < TERM_VECTOR; i++) {
                sums[i] = fmaf(weight, decode<OUTPUT>(unpack_code<OUTPUT>(terms[j].word, i)), sums[i]);
            }
        }
    }
    const auto code_of = [&](u32 i) { return encode<Result::element>(sums[i]); };
    store_vector<Result::element, TERM_VECTOR>(params.total.row(token), n, cols, code_of);
}

// COLS columns of every token, shared among `threads`.
template <u32 COLS> DEVICE void combine_columns(const MatmulParams& params, u32 first_n, u32 thread, u32 threads) {
    constexpr u32 ACROSS = COLS / TERM_VECTOR;
    for (u32 vector = thread; vector < params.tokens * ACROSS; vector += threads) {
        const u32 n = first_n + vector % ACROSS * TERM_VECTOR;
        if constexpr (COMBINES) {
            if (n < params.b.rows) combine_vector(params, vector / ACROSS, n);
        }
    }
}

template <Element TYPE> DEVICE void fill_row(u8* row, u32 cols, bool is_stray, u32 thread, u32 threads) {
    for (u32 col = thread; col < cols; col += threads) {
        store_code<TYPE>(row, col, is_stray ? properties_of(TYPE).nan : 0);
    }
}

// What no tile will write, and the fault that no sort has reported. It is shared among all blocks, and `threads` of
// each.
template <class Of = Result> DEVICE void store_untaken(const MatmulParams& params, u32 thread, u32 threads) {
    if (!is_sorted(params)) {
        if (blockIdx.x == 0 && thread < params.top && is_unsorted_stray(params, thread)) {
            BadIndex{Fault::Id, unsorted_id(params, thread), params.b.batch}.report(params.fault_record);
        }
        return;
    }
    const TileList list = tile_list(params);
    const u32 cols = result_cols(params);
    if constexpr (COMBINES) {
        if (list.length() > 0 || !combines_as_it_ends(params)) return;
        for (u32 n = blockIdx.x * WARP_SIZE; n < cols; n += gridDim.x * WARP_SIZE) {
            combine_columns<WARP_SIZE>(params, n, thread, threads);
        }
    } else {
        for (u32 place = list.start(list.length()) + blockIdx.x; place < params.tokens * params.top;
             place += gridDim.x) {
            const u32 route = output_row(params, place);
            const bool is_stray = RouteTable{params.table}.experts()[route] == STRAY;
            fill_row<Of::element>(params.out.row(route), cols, is_stray, thread, threads);
            if constexpr (IS_SCALED<Of>) {
                const u32 groups = ceil_div(cols, Of::block_cols);
                fill_row<Of::scale>(params.out_scale.row(route), groups, is_stray, thread, threads);
            }
        }
    }
}

#if HAS_COMBINE_KERNEL
extern "C" __global__ void combine(const MatmulParams params) {
    let_next_kernel_launch();
    wait_for_previous_kernel();
    for_each_item(1, params.tokens, ceil_div(params.b.rows, TERM_VECTOR),
                  [&](u32, u32 token, u32 vector) { combine_vector(params, token, vector * TERM_VECTOR); });
}
#endif
