// Telling the host of a bad index in device memory, as in src/tensor/faults.rs.

import package::lib::plane as fault_record;

const NO_FAULT = 0u;
const ID_FAULT = 1u;
const MAP_ENTRY_FAULT = 2u;
const OFFSET_FAULT = 3u;
const POSITION_FAULT = 4u;
const TOKEN_ID_FAULT = 5u;
const LOGITS_FAULT = 6u;

// An i32, as the low and the high word of an i64.
fn widened(word: u32) -> vec2<u32> { return vec2(word, bitcast<u32>(bitcast<i32>(word) >> 31u)); }

// The record keeps the first fault.
fn report_fault(fault: u32, value: vec2<u32>, bound: u32) {
    if atomicMax(&fault_record::units[fault_record::index_at(vec3(0u, 0u, 4u))], 1u) != 0u { return; }
    let words = vec4(fault, value, bound);
    @unroll for (var i = 0u; i < 4u; i++) {
        atomicStore(&fault_record::units[fault_record::index_at(vec3(0u, 0u, i))], words[i]);
    }
}
