// Loading and decoding an operand. A kernel imports one copy for A and one for B.
// A run is a few neighbouring values of a stored row. Fetching one only issues loads, so that a kernel can do other
// work before it decodes what they bring.

import package::lib::launch::{params, quad_within};
import package::lib::opaque::settled;
import package::lib::plane::{IS_BASE3, address};
import package::lib::rule::{OFFSET, ZERO_POINT};
import package::lib::widen::{to_bytes, to_multiples};
import package::matmul::book::{decode_quad, open_book};
import package::matmul::codes::{Codes, RUN, fetch_codes, packed};
import package::matmul::options::{BLOCK_K, RAGGED_K, THREADS};
import package::matmul::pairs::weight_row;
import package::matmul::range::{LIFT, scaled};
import package::matmul::routes::source_at;
import package::matmul::scaling::{
    BLOCK_COLS, HAS_SUPER_BLOCKS, IS_SCALED, SHIFT, Scaling, ScalingWords, decode_scaling, fetch_scaling, scaling_at,
    times_early_tensor_scale,
};

// K runs down its stored columns.
@instance const TRANSPOSED = false;
// The rows of its tiles are not neighbours: it is a routed A, or a gated B whose factors lie apart. Neither is transposed.
@instance const IS_GATHERED = false;
@instance const IS_PAIRED = false;
// The rows in a workgroup's tile.
@instance const TILE_ROWS = 128u;
// Its scales and offsets go into its values, and not into the sums.
@instance const FOLDS_SCALE = true;
// Each row is fitted into f16, as matrix/summary.wesl describes.
@instance const IS_BOOSTED = false;
// The f16 values that stand for each of its own: with two, the value rounded and then the rest.
@instance const TERMS = 1u;
// It is multiplied LIFT times too large, so that nothing underflows before the last scale is applied.
@instance const IS_LIFTED = false;
// That is so of its codes, and not of its scales.
@instance const LIFTS_CODES = false;

const GAIN = select(1.0f, LIFT, IS_LIFTED);
const CODE_GAIN = select(1.0f, LIFT, LIFTS_CODES);
const HOISTS_OFFSET = SHIFT == OFFSET && !FOLDS_SCALE;
// All of a run's scaling is fetched with it. It then changes after this many quads.
const RUN_HAS_ITS_SCALING = BLOCK_COLS % RUN == 0u || HAS_SUPER_BLOCKS;
const BLOCK_QUADS = select(RUN, min(RUN, BLOCK_COLS), HAS_SUPER_BLOCKS) / 4u;

// The runs of one stage, and the turns that a workgroup takes to load them.
const STAGE_RUNS = TILE_ROWS * BLOCK_K / RUN;
const TURNS = (STAGE_RUNS + THREADS - 1u) / THREADS;

struct Run { at: vec3<u32>, codes: Codes, scaling: ScalingWords }

// The whole workgroup calls this before it decodes a run.
fn start_decoding(thread: u32) { open_book(thread); }

// The batch and the row that hold a row of a tile.
fn line_of(batch: u32, row: u32) -> vec2<u32> {
    @if(IS_GATHERED) return vec2(0u, source_at(row));
    @elif(IS_PAIRED) return weight_row(batch, row);
    @else return vec2(batch, row);
}

// Where a batch, a row of M or N, and a K are stored.
fn stored(place: vec3<u32>) -> vec3<u32> { return select(place, place.xzy, TRANSPOSED); }

// The run at `own + step`. An invocation's runs share `own` and a workgroup's share `step`, so most of an address is
// worked out once.
fn fetch(own: vec3<u32>, step: vec3<u32>) -> Run {
    let at = stored(own + step);
    @if(IS_BASE3) let byte = address(at);
    @else let byte = address(stored(own)) + (address(stored(step)) - address(vec3(0u)));
    return Run(at, fetch_codes(at, byte), fetch_scaling(at));
}

// The scaling of quad `q`, in a run that has its own.
fn run_scaling(run: Run, q: u32) -> Scaling { return decode_scaling(run.scaling, run.at, 4u * q); }

// A block's whole scale, times `factor`. A boosted row's tensor scale is applied as its boost is undone.
fn whole_scale(factor: f32, scaling: Scaling, batch: u32) -> f32 {
    @if(IS_BOOSTED) return scaled(factor, scaling.scale);
    @else return times_early_tensor_scale(scaled(factor, scaling.scale), batch);
}

// What the sums of the block with quad `q` are multiplied by, if its values were not.
fn scale_of_sums(run: Run, q: u32) -> f32 { return whole_scale(GAIN / CODE_GAIN, run_scaling(run, q), run.at.x); }

// What they then gain for each unit in the sum of the other operand's values, times CODE_GAIN.
fn offset_of_sums(run: Run, q: u32) -> f32 { return GAIN / CODE_GAIN * run_scaling(run, q).offset; }

// What a decoded code stands for, times `factor`.
fn value_of(code: f32, factor: f32, scaling: Scaling, batch: u32) -> f32 {
    var value = code;
    @if(SHIFT == ZERO_POINT) value -= scaling.zero * CODE_GAIN;
    @if(FOLDS_SCALE) value *= whole_scale(factor, scaling, batch);
    @if(SHIFT == OFFSET && FOLDS_SCALE) value += scaling.offset * factor;
    return value;
}

// Which of a run's values 4q to 4q + 3 lie inside the range of K.
fn inside(run: Run, q: u32) -> vec4<bool> {
    @if(TRANSPOSED) return quad_within(run.at.y, params.start.k, params.end.k).xxxx;
    @else return quad_within(run.at.z + 4u * q, params.start.k, params.end.k);
}

// Values 4q to 4q + 3 of a run, times `factors`, with 0 for any outside the range of K.
fn quad_times(run: Run, q: u32, factors: vec4<f32>) -> vec4<f32> {
    @if(LIFTS_CODES) var values = to_multiples(packed(run.codes, q), CODE_GAIN);
    @else var values = decode_quad(packed(run.codes, q));
    @if(!IS_SCALED) values *= factors;
    @elif(RUN_HAS_ITS_SCALING) {
        let scaling = run_scaling(run, q);
        @unroll for (var i = 0u; i < 4u; i++) { values[i] = value_of(values[i], factors[i], scaling, run.at.x); }
    }
    @else for (var i = 0u; i < 4u; i++) {
        let scaling = scaling_at(run.at + vec3(0u, 0u, 4u * q + i));
        values[i] = value_of(values[i], factors[i], scaling, run.at.x);
    }
    @if(RAGGED_K) values = select(vec4(0.0), values, inside(run, q));
    return values;
}

// The same, times GAIN.
fn quad(run: Run, q: u32) -> vec4<f32> {
    @if(IS_LIFTED) return quad_times(run, q, settled(vec4(GAIN)).xxxx);
    @else return quad_times(run, q, vec4(1.0));
}

// Codes 4q to 4q + 3 of a run of integers, as four int8.
fn quad_bytes(run: Run, q: u32) -> u32 {
    var bytes = to_bytes(packed(run.codes, q));
    @if(RAGGED_K) {
        let masks = select(vec4(0u), vec4(0xFFu, 0xFF00u, 0xFF0000u, 0xFF000000u), inside(run, q));
        bytes &= masks.x | masks.y | masks.z | masks.w;
    }
    return bytes;
}
