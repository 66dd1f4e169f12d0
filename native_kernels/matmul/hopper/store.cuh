// A warpgroup's finished sums to the output. Unless the operands are swapped, they lie transposed in the registers.

#pragma once

#include "constants.cuh"
#include "matmul/gate.cuh"
#include "matmul/hopper/sums.cuh"
#include "params.cuh"

// The rows that a warpgroup scatters at once, 16 bytes to a thread.
constexpr u32 SCATTERED_ROWS = GROUP_THREADS / 8;

// If ROUTED, the output's row for each that a thread stores: those of its sums, or those that it scatters.
struct OutputRows {
    static constexpr bool IS_DIRECT = STORE == Store::Direct;
    static constexpr u32 COUNT = IS_DIRECT ? LANE_SUMS / 2 : ceil_div(BLOCK_M, SCATTERED_ROWS);

    u32 rows[COUNT];

    DEVICE void locate(const MatmulParams& params, Run& run) {
        run.locate(params);
        UNROLL
        for (u32 i = 0; ROUTED && i < COUNT; i++) {
            const u32 m = IS_DIRECT ? sum_m(0, i / 2 * 4 + i % 2) : i * SCATTERED_ROWS + thread_in_group() / 8;
            rows[i] = output_row(params, least(run.first_m + m, run.end_m - 1));
        }
    }

    DEVICE u32 of_sum(u32 index) const { return rows[(index / 4 * 2 + index % 2) % COUNT]; }
    DEVICE u32 scattered(u32 first_m) const { return rows[first_m / SCATTERED_ROWS % COUNT]; }
};

struct Output {
    static constexpr u32 BYTES = bits_of(OUTPUT) / 8;
    // The values in a swizzled line of 128 bytes.
    static constexpr u32 LINE = 128 / BYTES;

    // A chunk is CHUNK_M of the block's M by one band. It is ROWS by COLS of the output, as boxes of lines.
    static constexpr u32 CHUNK_M = gcd(BLOCK_M, LINE);
    static_assert(!SWAPPED || CHUNK_M == LINE);
    static constexpr u32 ROWS = SWAPPED ? BAND_ROWS : CHUNK_M;
    static constexpr u32 COLS = SWAPPED ? CHUNK_M : BAND_ROWS;
    static constexpr u32 BOX_BYTES = ROWS * 128;
    static constexpr u32 CHUNK_BYTES = COLS / LINE * BOX_BYTES;
    static constexpr u32 BUFFERS = greatest(STAGING_BYTES / CHUNK_BYTES, 1u);

    const MatmulParams& params;
    const Run& run;
    u32 consumer;
    const OutputRows& routed;
    Epilogue epilogue{params, params.b, run.matrix, run.end_m, SWAPPED};
    const u32 cols = PARTS == 2 ? result_cols(params) : epilogue.cols;

    DEVICE void store(Totals& totals) const {
        UNROLL
        for (u32 band = 0; band < PART_BANDS; band++) {
            if constexpr (RECOMPUTES) clear_unfilled_rows(totals[band], band);
            epilogue.settle(totals[band], [&](u32 i) { return place_of(band, i); });
            if constexpr (PARTS == 2) apply_gate(totals[0], totals[BANDS - 1]);
            // Lanes that recomputed a sum rejoin the others.
            if constexpr (RECOMPUTES) __syncwarp();

            if constexpr (STORE == Store::Direct) {
                UNROLL
                for (u32 i = 0; i < LANE_SUMS; i++) {
                    const auto [row, col] = cell_of(band, i);
                    if (row >= epilogue.rows || col >= cols) continue;
                    store_code<OUTPUT>(epilogue.out.row(ROUTED ? routed.of_sum(i) : row), col,
                                       Epilogue::encoded(finished(totals[band], band, i)));
                }
            } else {
                UNROLL
                for (u32 m = 0; m < BLOCK_M; m += CHUNK_M) {
                    if (ROUTED && run.first_m + m >= run.end_m) break;
                    store_chunk(totals[band], band, m);
                }
            }
        }
    }

  private:
    // A place in the output.
    struct Cell {
        u32 row, col;
    };

    static DEVICE Cell cell(u32 m, u32 n) { return SWAPPED ? Cell{n, m} : Cell{m, n}; }

    DEVICE SumPlace place_of(u32 band, u32 index) const {
        return {sum_m(run.first_m, index), sum_n(run.first_n + warp_row(consumer, band), index)};
    }

    // Past an operand's last row a stage holds stale bytes, whose sums would look as if they had overflowed.
    DEVICE void clear_unfilled_rows(Sum (&sums)[LANE_SUMS], u32 band) const {
        const auto is_filled = [&](u32 m, u32 n) { return m < run.end_m && (!TRIMS_WEIGHTS || n < params.b.rows); };
        // A tile that is stored directly is too small for a branch to pay.
        if (STORE != Store::Direct && is_filled(run.first_m + BLOCK_M - 1, run.first_n + BLOCK_N - 1)) return;
        UNROLL
        for (u32 i = 0; i < LANE_SUMS; i++) {
            const auto [m, n] = place_of(band, i);
            if (!is_filled(m, n)) sums[i] = 0;
        }
    }

    DEVICE Cell cell_of(u32 band, u32 index) const {
        const auto [m, n] = place_of(band, index);
        return cell(m, n);
    }

    // Leaves the finished values in place of the gate's sums.
    DEVICE void apply_gate(Sum (&gates)[LANE_SUMS], Sum (&ups)[LANE_SUMS]) const {
        const GatedEpilogue<Result> gate(params, run.matrix, run.end_m);
        const auto place_of_up = [&](u32 i) {
            return SumPlace{place_of(0, i).m, place_of(0, i).n + params.first_up_row};
        };
        if constexpr (RECOMPUTES) clear_unfilled_rows(ups, 0);
        gate.of_up.settle(ups, place_of_up);
        UNROLL
        for (u32 i = 0; i < LANE_SUMS; i++) {
            const auto [m, n] = place_of(0, i);
            gates[i] = gate.finish(m, n, gates[i], place_of_up(i).n, ups[i]);
        }
    }

    DEVICE Sum finished(const Sum (&sums)[LANE_SUMS], u32 band, u32 index) const {
        const Cell at = cell_of(band, index);
        return PARTS == 2 ? sums[index] : epilogue.finish_anywhere(at.row, at.col, sums[index]);
    }

    // Where a chunk's cell lies in its buffer.
    static DEVICE u32 offset(Cell at) {
        return at.col / LINE * BOX_BYTES + at.row * 128 + (at.col % LINE * BYTES ^ at.row % 8 * 16);
    }

    DEVICE void store_chunk(const Sum (&sums)[LANE_SUMS], u32 band, u32 chunk_m) const {
        const u32 chunk = (band * BLOCK_M + chunk_m) / CHUNK_M;
        const bool leads = thread_in_group() == 0;
        u8* const buffer = Shared::get().staging[consumer] + chunk % BUFFERS * CHUNK_BYTES;

        // Wait until TMA has read what the buffer held.
        if constexpr (ROUTED) {
            // The threads that read it have since met at the last chunk's barrier.
            if (chunk_m == 0 || BUFFERS == 1) sync_group(consumer);
        } else if (chunk == 0) {
            if (leads) wait_for_stores<0>();
            sync_group(consumer);
        } else if (chunk >= BUFFERS) {
            if (leads) wait_for_stores<BUFFERS - 1>();
            sync_group(consumer);
        }

        // Write the chunk to it.
        stage_chunk(buffer, sums, band, chunk_m);
        if constexpr (!ROUTED) publish_to_tma();
        sync_group(consumer);

        // Copy it out. TMA writes whole 16 bytes, even where a row ends within them.
        const Cell first = cell(run.first_m + chunk_m, run.first_n + band_row(consumer, band));
        const bool ends_inside = first.col + COLS > cols && cols % (16 / BYTES) != 0;
        // A whole chunk would then overwrite the start of the next tile.
        const bool is_short = chunk_m + CHUNK_M > tile_m(params);
        if (!params.out_is_aligned || ends_inside) {
            copy_out(buffer, first);
        } else if (ROUTED || (SWAPPED && is_short)) {
            scatter(buffer, chunk_m, first);
        } else if (leads && chunk_m < tile_m(params)) {
            const TensorMap& out = is_short ? params.short_out_map : params.out_map;
            UNROLL
            for (u32 col = 0; col < COLS; col += LINE) {
                out.store(buffer + offset({0, col}), {first.col + col, first.row, run.matrix});
            }
        }

        // Commit even an empty group, so that there is one for each chunk to count back by.
        if (!ROUTED && leads) commit_stores();
    }

    // Finishes and rounds the chunk's sums, 16 rows of activations at a time.
    DEVICE void stage_chunk(u8* buffer, const Sum (&sums)[LANE_SUMS], u32 band, u32 chunk_m) const {
        const u32 warp_n = warp_row();
        UNROLL
        for (u32 m = 0; m < CHUNK_M; m += 16) {
            const u32 first = (chunk_m + m) / 2;
            if constexpr (BYTES == 2) {
                // `stmatrix` transposes 16-bit values on their way.
                u32 pairs[4];
                UNROLL
                for (u32 i = 0; i < 4; i++) {
                    pairs[i] =
                        pack_pair<OUTPUT>(finished(sums, band, first + 2 * i), finished(sums, band, first + 2 * i + 1));
                }
                const Cell corner = cell(m + lane_id() / 16 * 8, warp_n + (lane_id() & 8));
                store_matrices<!SWAPPED>(buffer + offset({corner.row + lane_id() % 8, corner.col}), pairs);
            } else {
                UNROLL
                for (u32 i = 0; i < 8; i++) {
                    u8* const place = buffer + offset(cell(sum_m(m, i), sum_n(warp_n, i)));
                    *reinterpret_cast<u32*>(place) = Epilogue::encoded(finished(sums, band, first + i));
                }
            }
        }
    }

    // TMA can't send each row to a place of its own, nor part of a swizzled line.
    DEVICE void scatter(const u8* buffer, u32 chunk_m, Cell first) const {
        UNROLL
        for (u32 top = 0; top < ROWS; top += SCATTERED_ROWS) {
            const u32 row = top + thread_in_group() / 8;
            u8* const line = epilogue.out.row(ROUTED ? routed.scattered(chunk_m + top) : first.row + row);
            UNROLL
            for (u32 left = 0; left < COLS; left += LINE) {
                const u32 col = left + threadIdx.x % 8 * (16 / BYTES);
                const Words4 vector = *reinterpret_cast<const Words4*>(buffer + offset({row, col}));
                if (first.row + row < epilogue.rows && first.col + col < cols)
                    *reinterpret_cast<Words4*>(line + u64(first.col + col) * BYTES) = vector;
            }
        }
    }

    // For rows that don't start or end on 16 bytes.
    DEVICE void copy_out(const u8* buffer, Cell first) const {
        const u32 col = threadIdx.x % COLS;
        NO_UNROLL
        for (u32 row = thread_in_group() / COLS; row < ROWS; row += GROUP_THREADS / COLS) {
            if (first.row + row < epilogue.rows && first.col + col < cols) {
                u8* const target = epilogue.out.row(output_row(params, first.row + row));
                store_code<OUTPUT>(target, first.col + col, load_code<OUTPUT>(buffer + offset({row, col}), 0));
            }
        }
    }
};
