//! The planes of a prepared weight, in our memory or in the caller's.

use super::{Prepared, check_format, usual_activations};
use crate::backend::{PlaneView, View};
use crate::error::ensure;
use crate::format::PlaneLayout;
use crate::ops::matmul::{plan, wgsl::peaks_shape};
use crate::plan::{Operand, Order};
use crate::{BackendKind, Device, Element, Format, Hardware, Plane, Region, Result, Shape, Tensor};

/// What the planes in one region, and the rows of fragments, start on.
const ALIGNMENT: u64 = 16;

/// A weight that is stored as `shape`, in the order of `weight`, with each plane from `make`, which is also given
/// the alignment of its rows.
pub(super) fn prepared_view(
    hardware: &Hardware,
    weight: Operand,
    shape: Shape,
    mut make: impl FnMut(Element, Shape, u64) -> Result<PlaneView>,
) -> Result<View> {
    let Operand { format, transposed, order, .. } = weight;
    let planes = View::from_planes(format, shape, |layout| {
        let (element, plane_shape) = plane_layout(hardware, weight, shape, layout);
        make(element, plane_shape, row_alignment(weight, shape, layout))
    })?;
    let view = View { transposed, order, ..planes };
    let summary = (order == Order::WithPeaks).then(|| make(Element::I32, peaks_shape(&view), ALIGNMENT)).transpose()?;
    Ok(View { summary, ..view })
}

fn row_alignment(weight: Operand, shape: Shape, layout: PlaneLayout) -> u64 {
    if weight.is_in_fragments() { ALIGNMENT } else { weight.format.row_alignment(layout, shape) }
}

fn plane_layout(hardware: &Hardware, weight: Operand, shape: Shape, layout: PlaneLayout) -> (Element, Shape) {
    let stored = layout.shape(shape);
    let shape = match (weight.order, layout.plane) {
        (Order::Strips, _) => return plan::cpu::strip_plane(layout, shape),
        (Order::Stored | Order::WithPeaks | Order::Settled, _) => stored,
        (Order::Fragments { .. }, Plane::Codes) => {
            let logical = if weight.transposed { shape.transposed() } else { shape };
            plan::mma::fragment_plane(hardware, layout.element, logical)
        }
        (Order::Fragments { .. }, _) if weight.transposed => stored,
        (Order::Fragments { .. }, _) => {
            let width = layout.width as usize;
            Shape { rows: stored.cols / width, cols: stored.rows * width, ..stored }
        }
    };
    (layout.element, shape)
}

/// The row stride of a plane in a region, and the bytes that it takes.
fn room(element: Element, shape: Shape, alignment: u64) -> [u64; 2] {
    let row_stride = element.bytes(shape.cols as u64).next_multiple_of(alignment);
    [row_stride, (shape.batch as u64 * shape.rows as u64 * row_stride).next_multiple_of(ALIGNMENT)]
}

/// How a prepared weight lies in one range of the caller's memory. See [`Device::prepared_layout`].
#[derive(Clone, Copy, Debug)]
pub struct PreparedLayout<'a> {
    device: &'a Device,
    weight: Operand,
    shape: Shape,
}

impl Device {
    /// For keeping a prepared weight in memory that the caller owns, on any backend but WebGPU.
    ///
    /// `shape` is that of the weight as it is stored, and `transposed` says that its transpose is what gets prepared.
    /// Allocate [`PreparedLayout::bytes`] of zeros, [`PreparedLayout::wrap`] them, and fill the result with
    /// [`Prepare::run_into`](crate::Prepare::run_into). The bytes mean something only to this release on this kind of
    /// device, and do not hold an act-order.
    pub fn prepared_layout(
        &self,
        format: Format,
        shape: impl Into<Shape>,
        transposed: bool,
    ) -> Result<PreparedLayout<'_>> {
        check_format(format)?;
        ensure!(self.backend() != BackendKind::WebGpu, Unsupported, "on WebGPU, a prepared weight owns its memory");
        let stored = Operand { transposed, ..Operand::new(format) };
        let order = plan::prepared_order(self.hardware(), stored, usual_activations(format));
        Ok(PreparedLayout { device: self, weight: Operand { order, ..stored }, shape: shape.into().checked()? })
    }
}

impl PreparedLayout<'_> {
    /// The size of the range.
    pub fn bytes(&self) -> u64 {
        let bytes = |layout: PlaneLayout| {
            let (element, shape) = plane_layout(self.device.hardware(), self.weight, self.shape, layout);
            room(element, shape, row_alignment(self.weight, self.shape, layout))[1]
        };
        self.weight.format.layouts().map(bytes).sum()
    }

    /// The weight in `region`, which starts on a multiple of 16 bytes. Nothing is copied.
    pub fn wrap(&self, region: Region) -> Result<Prepared> {
        let whole = region.as_bytes(self.device)?;
        let (given, needed, mut offset) = (whole.row_bytes(), self.bytes(), whole.offset);
        ensure!(given == needed, InvalidInput, "the prepared weight takes {needed} bytes, but its region has {given}");
        ensure!(
            offset.is_multiple_of(ALIGNMENT),
            InvalidInput,
            "a prepared weight starts on a multiple of {ALIGNMENT} bytes"
        );
        let view = prepared_view(self.device.hardware(), self.weight, self.shape, |element, shape, alignment| {
            let [row_stride, bytes] = room(element, shape, alignment);
            let batch_stride = shape.rows as u64 * row_stride;
            let plane = PlaneView { memory: whole.memory.clone(), element, shape, offset, row_stride, batch_stride };
            offset += bytes;
            Ok(plane)
        })?;
        Ok(Prepared(Tensor { device: self.device.clone(), view }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each ggml type but the lattices, with the values and the bytes of its block.
    #[rustfmt::skip]
    const TYPES: [(&str, usize, usize); 18] = [
        ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22), ("q5_1", 32, 24), ("q8_0", 32, 34), ("iq4_nl", 32, 18),
        ("q2_k", 256, 84), ("q3_k", 256, 110), ("q4_k", 256, 144), ("q5_k", 256, 176), ("q6_k", 256, 210),
        ("iq4_xs", 256, 136), ("tq1_0", 256, 54), ("tq2_0", 256, 66), ("q1_0", 128, 18), ("q2_0", 64, 18),
        ("mxfp4", 32, 17), ("nvfp4", 64, 36),
    ];

    /// Without the word for each row that a WebGPU adapter with matrices may keep.
    fn held(view: &View) -> f64 {
        assert!(view.summary.iter().all(|peaks| peaks.batch_stride == 4 * view.shape.rows as u64));
        view.planes().map(|plane| plane.batch_stride as f64).sum()
    }

    /// Each device's planes are allocated on the CPU, which has the same strides.
    #[test]
    fn a_weight_is_within_3_percent_of_its_file_but_for_whole_fragments() -> Result<()> {
        let (device, rows) = (Device::new(BackendKind::Cpu)?, 192);
        let allocate =
            |element, shape, alignment| PlaneView::allocate_aligned(device.stream(), element, shape, alignment);
        let mut larger = Vec::new();
        for (name, values, bytes) in TYPES {
            let format: Format = name.parse()?;
            for cols in [576, 896, 960, 1536, 2048, 2880, 4096].into_iter().filter(|cols| cols % values == 0) {
                let shape = Shape::from([rows, cols]);
                let mut check = |view: &View, place: &str, padded: usize| {
                    let ratio = held(view) / (rows * padded / values * bytes) as f64;
                    larger.extend((ratio > 1.03).then(|| format!("{name} {shape} is {ratio:.3} {place}")));
                };
                check(&device.zeros(format, shape)?.view, "as stored", cols);
                for hardware in Hardware::built_in().chain([device.hardware().clone()]) {
                    let order = plan::prepared_order(&hardware, Operand::new(format), Format::BF16);
                    let view = prepared_view(&hardware, Operand { order, ..Operand::new(format) }, shape, allocate)?;
                    let has_64_lanes = hardware.matrix_gpu().is_some_and(|gpu| gpu.limits().lanes == 64);
                    let unit = if has_64_lanes && format.element.bits() < 8 { 128 } else { 1 };
                    check(&view, hardware.name(), cols.next_multiple_of(unit));
                }
            }
        }
        assert_eq!(larger, [""; 0]);
        Ok(())
    }
}
