//! The arrays that a tensor is made of, and their shapes.

use super::{Element, Format, Shape, Shift, WHOLE_AXIS};

/// One of the row-major, little-endian arrays of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Plane {
    /// The elements. A row is one stream of bits, lowest first, padded with 0 to a whole byte.
    Codes,
    /// A scale for each block. With integer scales, a record for each 256 values, which holds any offsets too.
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

impl Plane {
    /// Its name in files, such as `tensor_scale`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Codes => "codes",
            Self::Scale => "scale",
            Self::Zero => "zero",
            Self::Offset => "offset",
            Self::TensorScale => "tensor_scale",
            Self::Perm => "perm",
        }
    }
}

/// Where kernels find a plane. Planes that no format has together may share a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Codes,
    Scale,
    /// The zero points or the offsets.
    Shift,
    TensorScale,
}

impl Slot {
    /// In the order of the native kernels' `Tensor`.
    pub const ALL: [Self; 4] = [Self::Codes, Self::Scale, Self::Shift, Self::TensorScale];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Codes => "codes",
            Self::Scale => "scale",
            Self::Shift => "shift",
            Self::TensorScale => "tensor_scale",
        }
    }
}

/// One plane of a format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlaneLayout {
    pub plane: Plane,
    pub slot: Slot,
    pub element: Element,
    /// The rows and columns of values that one entry serves, or [`WHOLE_AXIS`].
    pub extent: [u32; 2],
    /// The elements of an entry, side by side. Only a super-block's record has several.
    pub width: u32,
}

impl PlaneLayout {
    /// Its shape, in a tensor of `shape`.
    pub fn shape(self, shape: Shape) -> Shape {
        let count = |length: usize, extent| if extent == WHOLE_AXIS { 1 } else { length.div_ceil(extent as usize) };
        let cols = count(shape.cols, self.extent[1]) * self.width as usize;
        Shape { rows: count(shape.rows, self.extent[0]), cols, ..shape }
    }
}

impl Format {
    /// The list that allocation, slicing, files and every backend's bindings follow. The codes come first.
    pub(crate) fn layouts(self) -> impl Iterator<Item = PlaneLayout> {
        let (scale, block) = (self.scale_type().unwrap_or(Element::F32), self.block_extent());
        let words = self.super_block().map_or(0, |super_block| super_block.words() as u32);
        let by_block = self.scaling.is_some() && words == 0;
        let rows = [
            (true, Plane::Codes, Slot::Codes, self.element, [1, 1], 1),
            (by_block, Plane::Scale, Slot::Scale, scale, block, 1),
            (words > 0, Plane::Scale, Slot::Scale, Element::I32, self.outer_extent(), words),
            (self.shift() == Shift::Zero, Plane::Zero, Slot::Shift, Element::Int8, block, 1),
            (by_block && self.shift() == Shift::Offset, Plane::Offset, Slot::Shift, scale, block, 1),
            (self.has_tensor_scale(), Plane::TensorScale, Slot::TensorScale, Element::F32, [WHOLE_AXIS; 2], 1),
        ];
        rows.into_iter().filter_map(|(is_present, plane, slot, element, extent, width)| {
            is_present.then_some(PlaneLayout { plane, slot, element, extent, width })
        })
    }

    /// What the rows of a plane start on in memory that we allocate, in bytes. Those that are short, and need only be
    /// read by words, are not padded to vectors: that would add up to a twentieth to a weight.
    pub(crate) fn row_alignment(self, layout: PlaneLayout, shape: Shape) -> u64 {
        /// Beside a row of codes this long, a vector is under 1.6%.
        const LONG_ROW_BYTES: u64 = 1024;
        // The fused casts, which write only 8 bits and more, store whole vectors of scales.
        let has_short_codes = self.element.bits() < 8 && self.element.bytes(shape.cols as u64) < LONG_ROW_BYTES;
        let has_short_scales = layout.width > 1 || layout.element.bits() == 16 || has_short_codes;
        if (layout.slot != Slot::Codes && has_short_scales) || layout.element.is_base3() { 4 } else { 16 }
    }

    /// The planes of a tensor in this format, codes first.
    pub fn planes(self) -> impl Iterator<Item = Plane> {
        self.layouts().map(|layout| layout.plane)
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

    /// The bytes in one row of a plane, for a tensor with `cols` columns.
    pub fn plane_row_bytes(self, plane: Plane, cols: u32) -> u64 {
        let (element, shape) = self.plane_layout(plane, Shape::from([1, cols as usize]));
        element.bytes(shape.cols as u64)
    }

    /// How many of a matrix's rows one row of a plane serves, unless it serves them all.
    pub fn plane_height(self, plane: Plane) -> Option<u32> {
        let layout = self.layouts().find(|layout| layout.plane == plane)?;
        Some(layout.extent[0]).filter(|&rows| rows != WHOLE_AXIS)
    }

    /// The type and shape of a plane, for a tensor of `shape`. One that the format lacks is empty.
    pub(crate) fn plane_layout(self, plane: Plane, shape: Shape) -> (Element, Shape) {
        match self.layouts().find(|layout| layout.plane == plane) {
            Some(layout) => (layout.element, layout.shape(shape)),
            None if plane == Plane::Perm => (Element::I32, Shape::from([1, shape.cols])),
            None => (Element::F32, Shape::from([0, 0])),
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
