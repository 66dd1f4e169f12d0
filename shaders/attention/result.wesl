// From a row's weighted sums to the output, either at once or by way of merge.wesl.

import package::lib::floats as sinks;
import package::attention::options::{HEAD_DIM, IS_PARTIAL};
import package::attention::output as out;
import package::attention::rows::{check_position, is_real, place_of, query_head};
import package::attention::tile::Tile;
import package::lib::plane as partial;

@param const HAS_SINKS = true;

// A key's weight is 2^(score - peak), and `total` is the sum of the weights.
struct Softmax { peak: f32, total: f32 }

// A split leaves its sums, and then a quad that starts with its softmax.
fn partial_place(head: u32, row: u32, split: u32, quad: u32) -> vec3<u32> {
    return vec3(head, row, split * (HEAD_DIM + 4u) + 4u * quad);
}

// Only a row whose position is outside the cache has no weight at all.
fn finish(head: u32, row: u32, quad: u32, sums: vec4<f32>, softmax: Softmax) {
    const LOG2_E = 1.4426950408889634;
    let has_keys = softmax.total != 0.0;
    if !has_keys { check_position(row); }
    @if(HAS_SINKS) {
        let sink = sinks::load_float(vec3(0u, 0u, query_head(head, row))) * LOG2_E;
        let peak = max(softmax.peak, sink);
        let fading = exp2(softmax.peak - peak);
        let share = fading / (fading * softmax.total + exp2(sink - peak));
        out::store_results(place_of(head, row, quad), sums * share, has_keys);
    }
    @else out::store_results(place_of(head, row, quad), sums / softmax.total, has_keys);
}

// `row` counts from the tile's first.
fn emit(tile: Tile, row: u32, quad: u32, sums: vec4<f32>, softmax: Softmax) {
    let job_row = tile.first_row + row;
    if !is_real(job_row) { return; }
    @if(IS_PARTIAL) {
        partial::store(partial_place(tile.head, job_row, tile.split, quad), bitcast<vec4<u32>>(sums));
        let summary = bitcast<vec4<u32>>(vec4(softmax.peak, softmax.total, 0.0, 0.0));
        if quad == 0u { partial::store(partial_place(tile.head, job_row, tile.split, HEAD_DIM / 4u), summary); }
    }
    @else finish(tile.head, job_row, quad, sums, softmax);
}

fn is_spoilt(tile: Tile, row: u32, quad: u32) -> bool {
    return is_real(tile.first_row + row) & !out::is_finite(place_of(tile.head, tile.first_row + row, quad));
}
