// An operand's scales and shifts. A value is ((code - zero) * scale + offset) * tensor scale.

import package::lib::element::{Element, F16, INTEGER, decode_integer};
import package::lib::plane as scale;
import package::lib::plane as shift;
import package::lib::plane as tensor_scale;
import package::lib::quads::{quad_f16, to_float};
import package::lib::rule::{NO_SHIFT, OFFSET, ZERO_POINT};
import package::lib::super_block::{SuperBlock, decode_entries, entry_bit_of, record_of};
import package::matmul::options::GUARDS_RANGE;
import package::matmul::range::{Scale, UNIT_SCALE, WIDE_ONE, Wide, decode_scale, scale_of, scaled, to_wide};

@instance const IS_SCALED = true;
@instance const SCALE_TYPE: Element = F16;
@instance const SHIFT = NO_SHIFT;
@instance const BLOCK_ROWS = 1u;
@instance const BLOCK_COLS = 32u;
// It has a tensor scale that can't wait for the epilogue.
@instance const HAS_EARLY_TENSOR_SCALE = false;

// A super-block's record is one unit of its plane: a word of factors, and three of entries.
@instance const LOADS_WHOLE_RECORDS = false;

const HAS_SUPER_BLOCKS = SCALE_TYPE.codec == INTEGER;
const RECORD = SuperBlock(SCALE_TYPE, 1u + u32(SHIFT == OFFSET), BLOCK_COLS);

struct Scaling { scale: Scale, zero: f32, offset: f32 }

// The bits of one block's entries. Those of 32 values lie in one word, or else in two.
const ENTRY_BITS = RECORD.parts * SCALE_TYPE.bits;
@if(HAS_SUPER_BLOCKS) const ENTRIES_STRADDLE = 16u * RECORD.parts % (32u / BLOCK_COLS * ENTRY_BITS) != 0u;

// The words that hold a block's scale and shift. In a super-block they serve the rest of its 32 values too.
@if(LOADS_WHOLE_RECORDS) alias ScalingWords = vec4<u32>;
@elif(HAS_SUPER_BLOCKS) alias ScalingWords = vec3<u32>;
@else struct ScalingWords { scale: u32, shift: u32 }

fn block_of(at: vec3<u32>) -> vec3<u32> { return at / vec3(1u, BLOCK_ROWS, BLOCK_COLS); }

@if(LOADS_WHOLE_RECORDS)
fn fetch_scaling(at: vec3<u32>) -> ScalingWords { return scale::load(record_of(RECORD, at)); }

// The word with the factors, and the two in which the entries start and end.
@elif(HAS_SUPER_BLOCKS)
fn fetch_scaling(at: vec3<u32>) -> ScalingWords {
    let record = scale::address(record_of(RECORD, at));
    let entries = record + entry_bit_of(RECORD, at) / 32u * 4u;
    var words = ScalingWords(scale::load_from(at.x, record), scale::load_from(at.x, entries), 0u);
    @if(ENTRIES_STRADDLE) words.z = scale::load_from(at.x, entries + 4u);
    return words;
}

@else
fn fetch_scaling(at: vec3<u32>) -> ScalingWords {
    var words: ScalingWords;
    @if(IS_SCALED) words.scale = scale::load(block_of(at));
    @if(SHIFT != NO_SHIFT) words.shift = shift::load(block_of(at));
    return words;
}

// The scaling of the value that lies `further` along from `at`, for which the words were fetched.
@if(HAS_SUPER_BLOCKS)
fn decode_scaling(words: ScalingWords, at: vec3<u32>, further: u32) -> Scaling {
    let first = entry_bit_of(RECORD, at) % 32u;
    let word = entry_bit_of(RECORD, at) / 32u;
    @if(LOADS_WHOLE_RECORDS) let pair = select(select(words.ww, words.zw, word < 3u), words.yz, word < 2u);
    @else let pair = words.yz;
    // One multiply-add brings in the high word, by a factor that all rows share.
    let bits = (pair.x >> first) + pair.y * (2u << (31u - first));
    let entries = decode_entries(RECORD, bits >> (further / BLOCK_COLS * ENTRY_BITS));
    let both = quad_f16(words.xx).xy * vec2<f32>(entries);
    return Scaling(Scale(both.x, false), 0.0, select(0.0, both.y, SHIFT == OFFSET));
}

@else
fn decode_scaling(words: ScalingWords, at: vec3<u32>, further: u32) -> Scaling {
    let block = block_of(at);
    var scaling = Scaling(UNIT_SCALE, 0.0, 0.0);
    @if(IS_SCALED && GUARDS_RANGE) scaling.scale = decode_scale(scale::ELEMENT, scale::extract(words.scale, block));
    @elif(IS_SCALED) scaling.scale.value = to_float(scale::ELEMENT, scale::extract(words.scale, block));
    @if(SHIFT == ZERO_POINT) scaling.zero = f32(decode_integer(shift::ELEMENT, shift::extract(words.shift, block)));
    @elif(SHIFT == OFFSET) scaling.offset = to_float(shift::ELEMENT, shift::extract(words.shift, block));
    return scaling;
}

fn scaling_at(at: vec3<u32>) -> Scaling { return decode_scaling(fetch_scaling(at), at, 0u); }

fn times_early_tensor_scale(value: f32, batch: u32) -> f32 {
    @if(HAS_EARLY_TENSOR_SCALE) return scaled(value, scale_of(tensor_scale::code(vec3(batch, 0u, 0u))));
    @else return value;
}

fn early_tensor_scale(batch: u32) -> Wide {
    @if(HAS_EARLY_TENSOR_SCALE) return to_wide(tensor_scale::code(vec3(batch, 0u, 0u)));
    @else return WIDE_ONE;
}
