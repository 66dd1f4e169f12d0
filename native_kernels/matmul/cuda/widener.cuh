// A prepared weight's codes to the instruction's type, with the look-ups that only NVIDIA's `prmt` can do.

#pragma once

#include "lib/fragment_order.cuh"
#include "lib/widen.cuh"

// The bytes of a table of eight that four nibbles choose. One whose top bit is set gives 0, if no byte's top bit is
// set.
DEVICE u32 look_up(u64 table, u32 nibbles) {
    u32 bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(u32(table)), "r"(u32(table >> 32)), "r"(nibbles));
    return bytes;
}

// Each of a word's eight codes looks up its byte. One table serves the positive codes, and another, of halved bytes,
// the negative ones.
template <Element FROM, Element TO> DEVICE TwoPairs word_to_fp8(u32 word) {
    constexpr u64 POSITIVE = POSITIVE_BYTES<FROM, TO>;
    constexpr u64 NEGATIVE = NEGATIVE_BYTES<FROM, TO>;
    static_assert((NEGATIVE & 0x0101010101010101) == 0, "halving would lose a bit");
    const u32 flipped = word ^ 0x88888888;
    const u32 low = look_up(POSITIVE, word) + 2 * look_up(NEGATIVE / 2, flipped);
    const u32 high = look_up(POSITIVE, word >> 16) + 2 * look_up(NEGATIVE / 2, flipped >> 16);
    return {permute_bytes(low, high, 0x6420), permute_bytes(low, high, 0x7531)};
}

// Eight entries of a book times `sign`, as bytes, or 0 unless all are whole numbers from 0 to 127.
CONSTEXPR u64 magnitude_bytes(Element book, u32 first, int sign) {
    u64 table = 0;
    for (u32 i = 0; i < 8; i++) {
        const float magnitude = book_of(book).value[first + i] * sign;
        if (magnitude < 0 || magnitude > 127 || magnitude != int(magnitude)) return 0;
        table |= u64(magnitude) << 8 * i;
    }
    return table;
}

template <Element BOOK>
constexpr bool HAS_WHOLE_HALVES = is_looked_up(BOOK) && magnitude_bytes(BOOK, 0, -1) && magnitude_bytes(BOOK, 8, 1);

// Widens register number `reg` of a lane.
template <Element FROM, Element TO, bool BY_HALVES = HAS_WHOLE_HALVES<FROM>> struct Widener {
    static_assert(has_codec(FROM), "this element has no codec");
    using Order = FragmentOrder<FROM, bits_of(TO)>;

    DEVICE u32 operator()(const typename Order::Lane& lane, u32 reg) const {
        if constexpr (bits_of(FROM) == 4 && is_fp8(TO)) {
            const TwoPairs both = word_to_fp8<FROM, TO>(lane.words.word[reg / 2]);
            return reg % 2 ? both.high : both.low;
        } else {
            return widen_in_order<FROM, TO, Order::IS_SEQUENTIAL>(lane.codes(reg), reg);
        }
    }
};

// `prmt` has room for one constant, and the compiler sets another's register anew for each use. Blocks are one row of
// threads, but it can't know that.
DEVICE u32 in_register(u32 constant) { return constant + threadIdx.y; }

// An entry of such a book is the difference of two look-ups, of which one gives 0.
template <Element FROM, Element TO> struct Widener<FROM, TO, true> {
    static constexpr u64 NEGATIVE = magnitude_bytes(FROM, 0, -1);
    static constexpr u64 POSITIVE = magnitude_bytes(FROM, 8, 1);

    const u64 negative = NEGATIVE >> 32 << 32 | in_register(u32(NEGATIVE));
    const u64 positive = POSITIVE >> 32 << 32 | in_register(u32(POSITIVE));
    const u32 powers = in_register(POWERS<TO>);

    // Of four codes, as bytes: those that are positive, and those that are negative.
    DEVICE TwoPairs magnitudes(u32 nibbles) const {
        return {look_up(positive, nibbles ^ 0x8888), look_up(negative, nibbles)};
    }

    DEVICE u32 operator()(const typename FragmentOrder<FROM, 16>::Lane& lane, u32 reg) const {
        const auto [positives, negatives] = magnitudes(lane.codes(reg));
        const auto above_power = [&](u32 bytes) { return permute_bytes(bytes, powers, reg % 2 ? 0x5352 : 0x5150); };
        return pair_subtract<TO>(above_power(positives), above_power(negatives));
    }
};
