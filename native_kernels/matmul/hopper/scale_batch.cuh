// The f32 scales of several stages, which one gatherer copies at once.
//
// Each line that a load touches takes a clock from shared memory, which `wgmma` needs. A stage has a scale in the line
// of every row, and the next stages have their neighbours.

#pragma once

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "lib/operand.cuh"
#include "matmul/hopper/scales.cuh"

template <class Of, class Table> struct BatchedScales {
    static constexpr u32 ROWS_AT_ONCE = WARP_SIZE / BATCH_STAGES;
    static_assert(bits_of(Of::scale) == 32 && Of::block_cols == BLOCK_K);

    // The padding gives each lane of a copy its own bank.
    u32 codes[BATCH_STAGES][Table::COUNT + ROWS_AT_ONCE];

    DEVICE void start_copies(const Tensor& tensor, u32 first_row, u32 first_stage) {
        const u32 step = lane_id() % BATCH_STAGES;
        const u32 k = least((first_stage + step) * BLOCK_K, tensor.cols - 1);
        NO_UNROLL
        for (u32 entry = lane_id() / BATCH_STAGES; entry < Table::COUNT; entry += ROWS_AT_ONCE) {
            const u32 row = least(first_row + entry * Table::ROW_SPAN, tensor.rows - 1);
            const u32* const source = block_entry<Of, Of::scale>(tensor.scale, row, k);
            copy_async<4>(reinterpret_cast<u8*>(&codes[step][entry]), reinterpret_cast<const u8*>(source), 4);
        }
    }

    // What `Table::load` gives.
    DEVICE typename Table::Loaded read(u32 step) const {
        typename Table::Loaded loaded;
        UNROLL
        for (u32 i = 0; i < Table::LOADS; i++) {
            loaded.codes[i] = {{codes[step][(i * WARP_SIZE + Table::lane_entry()) % Table::COUNT]}};
        }
        return loaded;
    }
};

template <bool IS_USED, class OfA = ScalesA, class OfB = ScalesB> struct ScaleBatchIf {
    BatchedScales<StagedA, OfA> of_a;
    BatchedScales<StagedB, OfB> of_b;
    // Its phase ends when the gatherer before has handed over its last stage.
    Barrier turn;

    DEVICE void init() { turn.init(WARP_SIZE); }

    DEVICE void copy(const MatmulParams& params, const Run& run, u32 first_stage) {
        __syncwarp();
        of_a.start_copies(params.a.matrix(run.matrix), run.first_m, first_stage);
        of_b.start_copies(params.b.matrix(run.matrix), run.first_n, first_stage);
        commit_copies();
        wait_for_copies<0>();
        __syncwarp();
    }

    DEVICE Tables::Loaded read(u32 step) const { return {of_a.read(step), of_b.read(step), {}, {}}; }
};

template <> struct ScaleBatchIf<false> {
    DEVICE void init() {}
};

using ScaleBatch = ScaleBatchIf<(BATCH_STAGES > 1)>;
