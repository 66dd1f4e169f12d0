// Bad indices, which the next read reports. This repeats src/tensor/faults.rs.

#pragma once

#include "lib/primitives.cuh"

enum class Fault : u32 { None, Id, MapEntry, Offset, Position, TokenId, Logits };

struct BadIndex {
    Fault fault = Fault::None;
    long long value = 0;
    u32 bound = 0;

    // The record keeps the first.
    DEVICE void report(const Plane& plane) const {
        u32* const record = plane.as<u32>();
        if (fault == Fault::None || atomicMax(record + 4, 1) != 0) return;
        record[1] = value;
        record[2] = value >> 32;
        record[3] = bound;
        record[0] = u32(fault);
    }
};
