// The format of the quantized side of a conversion, and its planes of scales.

import package::lib::element::{Element, F16, INT8, INTEGER, decode};
import package::lib::plane as scale;
import package::lib::plane as shift;
import package::lib::plane as source;
import package::lib::plane as tensor_scale;
import package::lib::rule::{BlockCodes, BlockScale, Format, NO_SHIFT, OFFSET, decode_block, dequantize};
import package::lib::soft_float::{ONE, soft_from_integer, soft_multiply};
import package::lib::super_block::{SuperBlock, decode_entries, entry_bit_of, record_of};

@param const ELEMENT: Element = INT8;
@param const IS_SCALED = true;
@param const SCALE_TYPE: Element = F16;
@param const SHIFT = NO_SHIFT;
@param const HAS_TENSOR_SCALE = false;
@param const BLOCK_ROWS = 1u;
@param const BLOCK_COLS = 32u;
// The source's rows are the result's columns.
@param const TRANSPOSED = false;

const FORMAT = Format(ELEMENT, SCALE_TYPE, SHIFT, HAS_TENSOR_SCALE);
const HAS_SUPER_BLOCKS = SCALE_TYPE.codec == INTEGER;
const RECORD = SuperBlock(SCALE_TYPE, 1u + u32(SHIFT == OFFSET), BLOCK_COLS);

fn block_of(at: vec3<u32>) -> vec3<u32> { return at / vec3(1u, BLOCK_ROWS, BLOCK_COLS); }

// Where the source stores a place of the result.
fn in_source(at: vec3<u32>) -> vec3<u32> { return select(at, at.xzy, TRANSPOSED); }

// The scaling of the block that holds the code at `at`.
@if(HAS_SUPER_BLOCKS)
fn load_block(at: vec3<u32>) -> BlockScale {
    let first = record_of(RECORD, at);
    let factors = scale::load(first);
    let bit = entry_bit_of(RECORD, at);
    let entries = decode_entries(RECORD, scale::bits_from(at.x, scale::address(first) + bit / 8u, bit % 32u));
    let step = soft_multiply(decode(F16, factors & 0xFFFFu), soft_from_integer(entries.x));
    let offset = soft_multiply(decode(F16, factors >> 16u), soft_from_integer(entries.y));
    return BlockScale(step, 0, select(0u, offset, SHIFT == OFFSET), ONE);
}

@else
fn load_block(at: vec3<u32>) -> BlockScale {
    var codes = BlockCodes(scale::code(block_of(at)), 0u);
    @if(SHIFT != NO_SHIFT) codes.shift = shift::code(block_of(at));
    var whole = ONE;
    @if(HAS_TENSOR_SCALE) whole = tensor_scale::code(vec3(at.x, 0u, 0u));
    return decode_block(FORMAT, codes, whole);
}

// The bits of a value of the plane `source`, as dequantizing gives it.
fn value_at(at: vec3<u32>) -> u32 {
    @if(IS_SCALED) return dequantize(FORMAT, load_block(at), source::code(at));
    @else return decode(ELEMENT, source::code(at));
}
