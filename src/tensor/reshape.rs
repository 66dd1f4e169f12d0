//! The same values in another shape.

use crate::backend::{PlaneView, View};
use crate::error::{ensure, error};
use crate::format::PlaneLayout;
use crate::{Result, Shape, Tensor};

impl Tensor {
    /// The same memory and the same values, row by row, in another shape.
    ///
    /// Rows that are joined must have no gap between them, as is so in a new tensor whose rows are a multiple of 16 bytes.
    /// Blocks of scales stay whole. Where no view will do, [`Device::reshape`](crate::Device::reshape) makes a copy.
    ///
    /// ```
    /// let device = tilemul::Device::best()?;
    /// let heads = device.upload(&[1_i32, 2, 3, 4, 5, 6, 7, 8], [2, 4])?.reshape([2, 2, 2])?;
    /// assert_eq!(heads.slice_rows(1..2)?.to_vec::<i32>()?, [3, 4, 7, 8]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let (shape, view) = (self.check_count(shape.into())?, &self.view);
        if shape == self.shape() {
            return Ok(self.clone());
        }
        ensure!(!view.transposed, InvalidInput, "a transposed view can't be reshaped: dequantize it first");
        let format = view.format;
        let keeps_rows = shape.cols == view.shape.cols;
        ensure!(keeps_rows || view.perm.is_none(), InvalidInput, "an act-order weight keeps the length of its rows");
        let keeps_matrices = shape == view.shape || !view.has_many_orders();
        ensure!(keeps_matrices, InvalidInput, "matrices that differ in act-order keep their shape");
        let is_whole = |unit: usize| keeps_rows || [shape, view.shape].iter().all(|of| of.cols.is_multiple_of(unit));
        let keeps_blocks = |PlaneLayout { extent: [height, width], .. }| height == 1 && is_whole(width as usize);
        let fits = format.layouts().all(keeps_blocks) && is_whole(format.element.packet());
        ensure!(fits, InvalidInput, "{format} {} as {shape} would split or join blocks or bytes", view.shape);

        let mut reshaped = View { shape, ..view.clone() };
        for (layout, plane) in format.layouts().zip(reshaped.planes_mut()) {
            // Kernels read scales and narrow codes by words.
            let is_free = format.scaling.is_none() && format.element.bits() >= 8;
            let least = if is_free { 1 } else { plane.alignment().min(4) };
            *plane = restrided(plane, layout.shape(shape)).filter(|new| new.alignment() >= least).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "the rows of {self:?} lie so that no view is {shape}: Device::reshape makes a copy"
                )
            })?;
        }
        Ok(self.with_view(reshaped))
    }

    /// Gives `shape` back if it holds as many values as this.
    pub(crate) fn check_count(&self, shape: Shape) -> Result<Shape> {
        let (given, held) = (shape.checked()?.count(), self.shape().count());
        ensure!(given == held, InvalidInput, "{shape} has {given} values, but {} has {held}", self.shape());
        Ok(shape)
    }
}

/// The bytes of `plane` in the same order as `shape`, if strides can say so.
fn restrided(plane: &PlaneView, shape: Shape) -> Option<PlaneView> {
    let row_bytes = plane.element.bytes(shape.cols as u64);
    let padded = row_bytes.next_multiple_of(16);
    if shape.is_empty() {
        return Some(PlaneView {
            shape,
            row_stride: padded,
            batch_stride: shape.rows as u64 * padded,
            ..plane.clone()
        });
    }
    // The count and the stride of each run of evenly spaced things, from bytes outward.
    let mut runs = vec![(plane.row_bytes(), 1)];
    for (count, stride) in [(plane.shape.rows as u64, plane.row_stride), (plane.shape.batch as u64, plane.batch_stride)]
    {
        match runs.last_mut() {
            Some(inner) if count == 1 || inner.0 * inner.1 == stride => inner.0 *= count,
            _ => runs.push((count, stride)),
        }
    }
    let mut runs = runs.into_iter();
    let (bytes, _) = runs.next().filter(|(bytes, _)| bytes.is_multiple_of(row_bytes))?;
    let mut left = (bytes / row_bytes, row_bytes);
    let mut stride_of = |extent: usize| {
        if left.0 == 1 && extent > 1 {
            left = runs.next()?;
        }
        let ((count, stride), extent) = (left, extent as u64);
        left = (count / extent, stride * extent);
        count.is_multiple_of(extent).then_some(stride)
    };
    let (row_stride, batch_stride) = match (stride_of(shape.rows)?, stride_of(shape.batch)?) {
        _ if shape.batch * shape.rows == 1 => (padded, padded),
        (row_stride, _) if shape.batch == 1 => (row_stride, shape.rows as u64 * row_stride),
        (_, batch_stride) if shape.rows == 1 => (batch_stride, batch_stride),
        strides => strides,
    };
    Some(PlaneView { shape, row_stride, batch_stride, ..plane.clone() })
}
