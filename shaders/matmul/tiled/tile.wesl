// One operand's stage in workgroup memory. A vector of cells runs along K, or along the rows if K1 is 1.
// Either way, vector i of the patch at (row quad r, K quad q) is at (4q + i) * ROW_QUADS + r.

import package::matmul::codes::{RUN, RUN_QUADS};
import package::matmul::operand::{Run, TILE_ROWS, TRANSPOSED, quad, quad_bytes, scale_of_sums};
import package::matmul::options::{BLOCK_K, IS_PACKED, THREADS};
import package::matmul::tiled::cells::{CELL_K, Cell, Cells, SCALES_EACH_STAGE, transposed};

@instance const K1 = 1u;

const ROW_QUADS = TILE_ROWS / 4u;

// Each cell of a vector comes from another invocation.
const IS_SCATTERED = K1 == 1u && !TRANSPOSED;

@if(IS_SCATTERED) var<workgroup> tile: array<Cell, TILE_ROWS * BLOCK_K>;
@else var<workgroup> tile: array<vec4<Cell>, ROW_QUADS * BLOCK_K / CELL_K>;

var<workgroup> scales: array<f32, TILE_ROWS>;

// The row and the K, within a stage, at which run number `number` starts.
fn place_of(number: u32) -> vec2<u32> {
    const RUNS_ACROSS = select(BLOCK_K, TILE_ROWS, TRANSPOSED) / RUN;
    let line = number / RUNS_ACROSS;
    let along = number % RUNS_ACROSS * RUN;
    @if(TRANSPOSED) return vec2(along, line);
    @elif(IS_SCATTERED) return vec2(line, along);
    @else return vec2(line % ROW_QUADS * 4u + line / ROW_QUADS, along);
}

// Decodes a run into the tile. A stage has only one part.
fn put(run: Run, turn: u32, thread: u32, part: u32) {
    let place = place_of(thread + turn * THREADS);
    let first = (place.y / CELL_K + place.x % 4u) * ROW_QUADS + place.x / 4u;
    @if(IS_PACKED) {
        tile[first] = vec4(quad_bytes(run, 0u), quad_bytes(run, 1u), quad_bytes(run, 2u), quad_bytes(run, 3u));
    }
    @else @unroll for (var q = 0u; q < RUN_QUADS; q++) {
        let values = vec4<Cell>(quad(run, q));
        @if(IS_SCATTERED) @unroll for (var i = 0u; i < 4u; i++) {
            tile[(place.y + (4u * q + i)) * TILE_ROWS + place.x] = values[i];
        }
        @else tile[first + q * select(4u * ROW_QUADS, 1u, TRANSPOSED)] = values;
    }
    @if(SCALES_EACH_STAGE) if place.y == 0u { scales[first] = scale_of_sums(run, 0u); }
}

fn vector_of(r: u32, q: u32, i: u32) -> vec4<Cell> {
    let at = (4u * q + i) * ROW_QUADS + r;
    @if(IS_SCATTERED) return vec4(tile[4u * at], tile[4u * at + 1u], tile[4u * at + 2u], tile[4u * at + 3u]);
    @else return tile[at];
}

// The patch at row quad `r` and K quad `q`, as it lies in the tile.
fn cells_at(r: u32, q: u32) -> Cells {
    var cells: Cells;
    @unroll for (var i = 0u; i < 4u; i++) { cells[i] = vector_of(r, q, i); }
    return cells;
}

fn cells_along_k(r: u32, q: u32) -> Cells {
    @if(K1 == 1u) return transposed(cells_at(r, q));
    @else return cells_at(r, q);
}

fn cells_along_rows(r: u32, q: u32) -> Cells {
    @if(K1 == 1u) return cells_at(r, q);
    @else return transposed(cells_at(r, q));
}

fn scales_of_rows(r: u32) -> vec4<f32> {
    return vec4(scales[r], scales[ROW_QUADS + r], scales[2u * ROW_QUADS + r], scales[3u * ROW_QUADS + r]);
}
