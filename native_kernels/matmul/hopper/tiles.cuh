// One stage of an operand's codes in shared memory, and the boxes that TMA fills it with.

#pragma once

#include "constants.cuh"
#include "lib/cuda/async.cuh"
#include "lib/cuda/warp_matrices.cuh"
#include "lib/operand.cuh"

// Panels of 128-byte lines, swizzled as wgmma reads them. A line runs along K, or along the rows if it is stored so.
// Each of BLOCKS blocks loads its share of every panel's lines, for all of them.
template <class Of, u32 ROWS, u32 BLOCKS> struct SwizzledTile {
    static constexpr u32 BYTES = ROWS * BLOCK_K * bits_of(Of::element) / 8;
    static constexpr u32 LINE_CODES = 1024 / bits_of(Of::element);
    static constexpr u32 LINES = Of::transposed ? BLOCK_K : ROWS;
    static constexpr u32 PANEL_BYTES = LINES * 128;

    u8 bytes[BYTES];

    // Calls `take(offset, corner)` for each box of the first `rows` rows.
    template <class Take> static DEVICE void boxes(u32 matrix, u32 first_row, u32 first_k, Take take, u32 rows = ROWS) {
        const u32 line = blockIdx.x % BLOCKS * ((Of::transposed ? BLOCK_K : rows) / BLOCKS);
        const u32 first_line = Of::transposed ? first_k : first_row;
        const u32 first_col = Of::transposed ? first_row : first_k;
        UNROLL
        for (u32 panel = 0; panel < BYTES / PANEL_BYTES; panel++) {
            take(panel * PANEL_BYTES + line * 128, Corner{first_col + panel * LINE_CODES, first_line + line, matrix});
        }
    }

    // For ldmatrix: the lane's part of 8 rows by 64 bytes of K.
    DEVICE const u8* row_for_lane(u32 row, u32 k) const {
        const u32 line = lane_id() % 8;
        const u32 chunk = (k % LINE_CODES / (LINE_CODES / 8) + lane_id() / 8) ^ line;
        return bytes + k / LINE_CODES * PANEL_BYTES + (row + line) * 128 + chunk * 16;
    }

    // For wgmma: the descriptor of the tile from `row` and `k` on. It counts in 16 bytes.
    DEVICE u64 describe(u32 row, u32 k) const {
        const u32 line = Of::transposed ? k : row;
        const u32 col = Of::transposed ? row : k;
        const u32 offset = col / LINE_CODES * PANEL_BYTES + line * 128 + col % LINE_CODES * bits_of(Of::element) / 8;
        const u32 address = shared_address(bytes) % (1 << 18) / 16 + offset / 16;
        constexpr u32 TO_NEXT_PANEL = PANEL_BYTES / 16 << 16;
        constexpr u64 TO_NEXT_8_LINES = u64(1024 / 16) << 32;
        constexpr u64 SWIZZLE_128 = u64(1) << 62;
        return (address + TO_NEXT_PANEL) | TO_NEXT_8_LINES | SWIZZLE_128;
    }
};

// A prepared weight, as [panel][16 rows][unit]. Its map counts in 8 bytes, of which a box's row holds at most 256.
template <class Of> struct PreparedTile {
    using Order = FragmentOrder<Of::element, bits_of(OPERAND)>;
    static constexpr u32 UNITS = BLOCK_K / Order::UNIT_K;
    static constexpr u32 PANEL_UNITS = least(UNITS, Order::UNIT_BYTES <= 512 ? 4u : 2u);

    alignas(16) u8 units[UNITS / PANEL_UNITS][BLOCK_N / 16][PANEL_UNITS][Order::UNIT_BYTES];

    template <class Take> static DEVICE void boxes(u32 matrix, u32 first_row, u32 first_k, Take take) {
        UNROLL
        for (u32 unit = 0; unit < UNITS; unit += PANEL_UNITS) {
            const u32 col = (first_k / Order::UNIT_K + unit) * (Order::UNIT_BYTES / 8);
            take(unit * (BLOCK_N / 16 * Order::UNIT_BYTES), Corner{col, first_row / 16, matrix});
        }
    }

    DEVICE typename Order::Lane read(u32 row, u32 k) const {
        const u32 unit = k / Order::UNIT_K;
        return Order::Lane::load(units[unit / PANEL_UNITS][row / 16][unit % PANEL_UNITS], lane_id());
    }
};

// Bytes that were left as they are stored, for an fp8 instruction, and now meet a 16-bit one.
template <class Of> struct StoredByteTile : SwizzledTile<Of, BLOCK_N, 1> {
    using Order = FragmentOrder<Of::element, bits_of(OPERAND)>;

    // What `prepare` would have given the lane. Each word has two neighbouring codes from each of its two rows.
    DEVICE typename Order::Lane read(u32 row, u32 k) const {
        const u8* const line = this->bytes + k / 128 * this->PANEL_BYTES + (row + quad()) * 128;
        typename Order::Lane lane = {};
        UNROLL
        for (u32 i = 0; i < Order::LANE_WORDS; i++) {
            const u8* const word = line + ((k + 8 * i) % 128 ^ (quad() * 16 + quad_lane() / 2 * 4));
            const u32 upper = *reinterpret_cast<const u32*>(word),
                      lower = *reinterpret_cast<const u32*>(word + 8 * 128);
            lane.words.word[i] = permute_bytes(upper, lower, quad_lane() % 2 ? 0x7362 : 0x5140);
        }
        return lane;
    }
};

// 16-bit values as they are stored, for warps that multiply on their own or that split them.
template <class Of> struct StoredHalfTile : SwizzledTile<Of, BLOCK_N, 1> {
    using Order = FragmentOrder<Of::element, bits_of(OPERAND)>;

    DEVICE typename Order::Lane read(u32 row, u32 k) const {
        const u8* const line = this->bytes + k / 64 * this->PANEL_BYTES + (row + lane_id() % 16) * 128;
        const Words4 four = load_matrices<false>(line + ((k % 64 / 8 + lane_id() / 16) ^ lane_id() % 8) * 16);
        return {{{four.word[0], four.word[1], four.word[2], four.word[3]}}, 0};
    }
};

constexpr bool IS_PREPARED = StagedB::fragment_bits != 0;
constexpr bool WEIGHTS_IN_REGISTERS =
    IS_PREPARED || bits_of(StagedB::element) < bits_of(OPERAND) || BY_WARPS || B_TERMS > 1;
using ActivationTile = SwizzledTile<StagedA, BLOCK_M, CLUSTER>;
using StoredTile = Select<bits_of(StagedB::element) == 16, StoredHalfTile<StagedB>, StoredByteTile<StagedB>>;
using CodeTile = Select<IS_PREPARED, PreparedTile<StagedB>, StoredTile>;
using WeightTile = Select<WEIGHTS_IN_REGISTERS, CodeTile, SwizzledTile<StagedB, BLOCK_N, 1>>;
