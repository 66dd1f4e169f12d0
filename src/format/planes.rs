//! The arrays that a tensor is made of, and their shapes.

use super::{Element, Format, Shift, WHOLE_AXIS};
use crate::Result;
use crate::error::ensure;

/// A stack of `batch` matrices. It converts from `[rows, cols]` and from `[batch, rows, cols]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub(crate) batch: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

impl Shape {
    /// The number of matrices.
    pub const fn batch(self) -> usize {
        self.batch
    }

    /// The rows of each matrix.
    pub const fn rows(self) -> usize {
        self.rows
    }

    /// The columns of each matrix.
    pub const fn cols(self) -> usize {
        self.cols
    }

    pub(crate) const fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, ..self }
    }

    pub(crate) const fn is_empty(self) -> bool {
        self.batch == 0 || self.rows == 0 || self.cols == 0
    }

    pub(crate) const fn count(self) -> u64 {
        self.batch as u64 * self.rows as u64 * self.cols as u64
    }

    /// Checks the limits under which an index fits 31 bits, and no size in bits overflows 64.
    pub(crate) fn checked(self) -> Result<Self> {
        const LONGEST_AXIS: usize = WHOLE_AXIS as usize - (1 << 16);
        let axes = [self.batch, self.rows, self.cols];
        let fits = axes.iter().all(|&axis| axis <= LONGEST_AXIS);
        ensure!(fits, InvalidInput, "shape {self} has an axis longer than the limit of {LONGEST_AXIS}");
        let count: u128 = axes.iter().map(|&axis| axis.max(1) as u128).product();
        ensure!(count < 1 << 48, OutOfMemory, "shape {self} is too large for any device's memory");
        Ok(self)
    }
}

impl From<[usize; 2]> for Shape {
    fn from([rows, cols]: [usize; 2]) -> Self {
        Self { batch: 1, rows, cols }
    }
}

impl From<[usize; 3]> for Shape {
    fn from([batch, rows, cols]: [usize; 3]) -> Self {
        Self { batch, rows, cols }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self { batch: 1, rows, cols } => write!(f, "[{rows}, {cols}]"),
            Self { batch, rows, cols } => write!(f, "[{batch}, {rows}, {cols}]"),
        }
    }
}

/// One of the row-major, little-endian arrays of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Plane {
    /// The elements. 4-bit codes go two to a byte, the even column low, and a row is padded with 0.
    Codes,
    /// A scale for each block.
    Scale,
    /// An int8 zero point for each block.
    Zero,
    /// An offset for each block, of the scale's type.
    Offset,
    /// An f32 for each matrix, beside e4m3 and e5m2 scales.
    TensorScale,
    /// For an act-order weight: an i32 for each stored column, which says what column of the matrix it is.
    /// Any format with scales may have it. Blocks then follow the stored order, and a stack shares one.
    Perm,
}

impl Format {
    /// The planes of a tensor in this format, codes first.
    pub fn planes(self) -> impl Iterator<Item = Plane> {
        let planes = [
            (Plane::Codes, true),
            (Plane::Scale, self.scaling.is_some()),
            (Plane::Zero, self.shift() == Shift::Zero),
            (Plane::Offset, self.shift() == Shift::Offset),
            (Plane::TensorScale, self.has_tensor_scale()),
        ];
        planes.into_iter().filter_map(|(plane, present)| present.then_some(plane))
    }

    /// [`Self::planes`], and then [`Plane::Perm`] for a tensor that is `permuted`.
    pub(crate) fn planes_with(self, permuted: bool) -> impl Iterator<Item = Plane> {
        self.planes().chain(permuted.then_some(Plane::Perm))
    }

    /// The storage that a tensor of this shape takes for each value, scales included.
    pub fn bits_per_weight(self, shape: impl Into<Shape>) -> f64 {
        match shape.into().checked() {
            Ok(shape) if !shape.is_empty() => 8.0 * self.bytes(shape) as f64 / shape.count() as f64,
            _ => self.element.bits().into(),
        }
    }

    /// The type and shape of one of [`Self::planes`], for a tensor of `shape`.
    pub(crate) fn plane_layout(self, plane: Plane, shape: Shape) -> (Element, Shape) {
        let [block_rows, block_cols] = self.block_extent();
        let count = |length: usize, extent| if extent == WHOLE_AXIS { 1 } else { length.div_ceil(extent as usize) };
        let blocks = Shape { rows: count(shape.rows, block_rows), cols: count(shape.cols, block_cols), ..shape };
        match plane {
            Plane::Codes => (self.element, shape),
            Plane::Scale | Plane::Offset => (self.scale_type().unwrap_or(Element::F32), blocks),
            Plane::Zero => (Element::Int8, blocks),
            Plane::TensorScale => (Element::F32, Shape { rows: 1, cols: 1, ..shape }),
            Plane::Perm => (Element::I32, Shape::from([1, shape.cols])),
        }
    }

    /// The compact size of one plane, as in a file.
    pub(crate) fn plane_bytes(self, plane: Plane, shape: Shape) -> u64 {
        let (element, shape) = self.plane_layout(plane, shape);
        shape.batch as u64 * shape.rows as u64 * element.bytes(shape.cols as u64)
    }

    /// The compact size of all the planes.
    pub(crate) fn bytes(self, shape: Shape) -> u64 {
        self.planes().map(|plane| self.plane_bytes(plane, shape)).sum()
    }
}
