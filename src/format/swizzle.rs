//! The order in which cuBLAS reads MX scales on Blackwell: tiles of 128 lines by 4 blocks.
//!
//! A line is a row of a rowwise cast, or a column of a columnwise one.

use super::{Element, Format, Plane, Shape};
use crate::Result;
use crate::error::error;

const TILE_BYTES: usize = 512;

/// The plane, with a row for each tile, that holds the scales of `lines` of `length` values.
pub(crate) fn plane_shape(batch: usize, lines: usize, length: usize) -> Shape {
    Shape { batch, rows: lines.div_ceil(128) * length.div_ceil(128), cols: TILE_BYTES }
}

/// The tile, and the byte in it, of one block's scale.
pub(crate) fn position(line: usize, block: usize, length: usize) -> (usize, usize) {
    (line / 128 * length.div_ceil(128) + block / 4, line % 32 * 16 + line % 128 / 32 * 4 + block % 4)
}

/// Reorders one tensor's scales on the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Swizzle {
    is_rowwise: bool,
    length: usize,
    compact: Shape,
    pub tiles: Shape,
}

impl Swizzle {
    pub fn new(format: Format, shape: Shape) -> Result<Self> {
        let (is_rowwise, lines, length) = match (format.scale_type(), format.block_extent()) {
            (Some(Element::E8M0), [1, 32]) => (true, shape.rows, shape.cols),
            (Some(Element::E8M0), [32, 1]) => (false, shape.cols, shape.rows),
            _ => return Err(error!(InvalidInput, "swizzling is for MX formats only, not {format}")),
        };
        let compact = format.plane_layout(Plane::Scale, shape).1;
        Ok(Self { is_rowwise, length, compact, tiles: plane_shape(shape.batch, lines, length) })
    }

    /// Where each scale goes, in row-major order.
    fn places(self) -> impl Iterator<Item = usize> {
        let Shape { rows, cols, .. } = self.compact;
        (0..self.compact.count() as usize).map(move |index| {
            let (matrix, row, col) = (index / cols / rows, index / cols % rows, index % cols);
            let (line, block) = if self.is_rowwise { (row, col) } else { (col, row) };
            let (tile, byte) = position(line, block, self.length);
            (matrix * self.tiles.rows + tile) * TILE_BYTES + byte
        })
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn apply(self, compact: &[u8]) -> Vec<u8> {
        let mut tiles = vec![0; self.tiles.count() as usize];
        self.places().zip(compact).for_each(|(place, &scale)| tiles[place] = scale);
        tiles
    }

    pub fn undo(self, tiles: &[u8]) -> Vec<u8> {
        self.places().map(|place| tiles[place]).collect()
    }
}
