// What a row of the job stands for: a head of a token, its query, and the keys that it sees.

import package::attention::options::{GROUP, HEAD_DIM, ROWS_PER_TOKEN, capacity, window};
import package::lib::floats as query;
import package::lib::faults::{POSITION_FAULT, report_fault, widened};
import package::lib::launch::has_row;
import package::lib::plane as positions;

// Slots of the cache.
struct Span { start: u32, end: u32 }

const NO_KEYS = Span(0xFFFFFFFFu, 0u);

fn is_real(row: u32) -> bool { return has_row(row) & (row % ROWS_PER_TOKEN < GROUP); }

fn query_head(head: u32, row: u32) -> u32 { return head * GROUP + row % ROWS_PER_TOKEN; }

// Where a quad of a row lies in the queries, and in the output.
fn place_of(head: u32, row: u32, quad: u32) -> vec3<u32> {
    return vec3(0u, row / ROWS_PER_TOKEN, query_head(head, row) * HEAD_DIM + 4u * quad);
}

fn position_of(row: u32) -> u32 { return positions::load(vec3(0u, row / ROWS_PER_TOKEN, 0u)); }

fn span_of(row: u32) -> Span {
    let position = position_of(row);
    if !is_real(row) | (position >= capacity) { return NO_KEYS; }
    return Span(max(position + 1u, window) - window, position + 1u);
}

fn check_position(row: u32) {
    let position = position_of(row);
    if position >= capacity { report_fault(POSITION_FAULT, widened(position), capacity); }
}

// A row that is not real has zeros.
fn query_quad(head: u32, row: u32, quad: u32) -> vec4<f32> {
    return select(vec4(0.0), query::load_quad(place_of(head, row, quad)), is_real(row));
}
