// A tile's queries in workgroup memory, for the kernels that multiply in f32. Four rows make a band.

import package::attention::options::{QUADS, ROWS, THREADS};
import package::attention::rows::query_quad;
import package::attention::tile::Tile;

var<workgroup> queries: array<vec4<f32>, ROWS * QUADS>;

fn stage_queries(tile: Tile, thread: u32) {
    for (var index = thread; index < ROWS * QUADS; index += THREADS) {
        queries[index] = query_quad(tile.head, tile.first_row + index / QUADS, index % QUADS);
    }
}

// Adds the products of each row of a band and one octet of a key.
fn add_products(earlier: vec4<f32>, band: u32, octet: u32, key: mat2x4<f32>) -> vec4<f32> {
    var sums = earlier;
    @unroll for (var row = 0u; row < 4u; row++) {
        @unroll for (var half = 0u; half < 2u; half++) {
            let terms = queries[(4u * band + row) * QUADS + 2u * octet + half];
            let factors = key[half];
            sums[row] = sums[row] + terms.x * factors.x + terms.y * factors.y + terms.z * factors.z + terms.w * factors.w;
        }
    }
    return sums;
}
