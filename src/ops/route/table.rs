//! The table that the sort writes and a routed matmul reads: rows of i32.
//!
//! A route is one of a token's `top` choices, and is numbered `token * top + choice`. The routes are sorted by expert
//! and then by number, with those that no expert takes last. A place is a position in that order.

use crate::Shape;
use crate::backend::PlaneView;

/// For each place, its route.
pub(crate) const ROUTES: usize = 0;
/// For each place, its route's token.
pub(crate) const TOKENS: usize = 1;
/// For each route, its matrix of the stack, or [`DROPPED`] or [`STRAY`].
pub(crate) const EXPERTS: usize = 2;
/// Two lists of tiles, for matmuls of two heights. A list is its length, a word for each tile, and a word where the
/// last tile ends. A word is a place, with an expert above its [`PLACE_BITS`]. A tile ends where the next starts.
pub(crate) const TILES: [usize; 2] = [3, 4];
pub(crate) const PLACE_BITS: u32 = 22;

/// The map leaves the route out, and its result is 0.
pub(crate) const DROPPED: i32 = -1;
/// Its id is out of range, and its result is NaN.
pub(crate) const STRAY: i32 = -2;

pub(crate) fn shape(routes: usize) -> Shape {
    Shape::from([TILES[1] + 1, routes + 2])
}

/// A bound on a list's length: each expert in use can leave one tile short.
pub(crate) fn most_tiles(routes: usize, experts: usize, tile_rows: u32) -> usize {
    let in_use = routes.min(experts);
    in_use + (routes - in_use) / tile_rows as usize
}

/// The row [`EXPERTS`] of `table`.
pub(crate) fn experts_of(table: &PlaneView) -> PlaneView {
    let routes = table.shape.cols - shape(0).cols;
    PlaneView { shape: Shape::from([1, routes]), offset: table.row_offset(0, EXPERTS), ..table.clone() }
}
