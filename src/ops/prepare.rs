//! Reordering a weight for the device's matrix instruction.

use std::ops::Range;

use crate::backend::{PlaneView, Task, View};
use crate::error::ensure;
use crate::plan::{self, Kernel, Order};
use crate::{Device, Format, Plane, Result, Shape, Tensor};

/// A weight in the order that its device multiplies fastest. It is only ever a matmul's B.
#[derive(Clone, Debug)]
pub struct Prepared(pub(super) Tensor);

impl Prepared {
    /// `[N, K]`, or a stack of such.
    pub fn shape(&self) -> Shape {
        self.0.shape()
    }

    /// The format that it was prepared from.
    pub fn format(&self) -> Format {
        self.0.format()
    }

    /// These matrices of a stack, such as one expert's. They share its memory.
    pub fn slice_batch(&self, range: Range<usize>) -> Result<Self> {
        let (mut slice, count) = (self.clone(), self.shape().batch);
        ensure!(
            range.start <= range.end && range.end <= count,
            InvalidInput,
            "matrices {range:?} are not within {count}"
        );
        let View { shape, codes, scale, shift, tensor_scale, .. } = &mut slice.0.view;
        shape.batch = range.len();
        for plane in [Some(codes), scale.as_mut(), shift.as_mut(), tensor_scale.as_mut()].into_iter().flatten() {
            (plane.offset, plane.shape.batch) = (plane.row_offset(range.start, 0), range.len());
        }
        Ok(slice)
    }
}

/// A call to [`Device::prepare`].
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Prepare<'a> {
    device: &'a Device,
    weight: &'a Tensor,
    activations: Format,
}

impl Device {
    /// Copies `weight`, still packed, into the order that this device multiplies fastest.
    pub fn prepare<'a>(&'a self, weight: &'a Tensor) -> Prepare<'a> {
        let activations = if weight.format() == Format::INT8 { Format::INT8 } else { Format::BF16 };
        let activations = if weight.format().is_plain_float() { weight.format() } else { activations };
        Prepare { device: self, weight, activations }
    }
}

impl Prepare<'_> {
    /// The format that A is expected in. It is a hint: the result is right with any other too, if slower.
    pub fn activations(mut self, format: Format) -> Self {
        self.activations = format;
        self
    }

    /// Records the copy.
    pub fn run(self) -> Result<Prepared> {
        let Self { device, weight, activations } = self;
        device.check_owns("the weight", weight)?;
        let source = &weight.view;
        let View { format, shape, transposed, .. } = *source;
        ensure!(format != Format::I32, InvalidInput, "i32 is a matmul's result, and can't be a weight");

        let order = plan::prepared_order(device.hardware(), source.operand(), activations);
        let planes = View::from_planes(format, shape, |plane| {
            let (element, stored) = format.plane_layout(plane, shape);
            let shape = match (order, plane) {
                (Order::Stored | Order::WithPeaks, _) => stored,
                (Order::Fragments { .. }, Plane::Codes) => {
                    plan::mma::fragment_plane(device.hardware(), element, weight.shape())
                }
                (Order::Fragments { .. }, _) if transposed => stored,
                (Order::Fragments { .. }, _) => stored.transposed(),
            };
            PlaneView::allocate(device.stream(), element, shape)
        })?;
        let target = View { transposed, order, perm: source.perm.clone(), ..planes };
        if !shape.is_empty() {
            device.launch(
                &Kernel::Prepare { source: source.operand(), order },
                &Task::Prepare { source, target: &target },
            )?;
        }
        Ok(Prepared(Tensor { device: device.clone(), view: target }))
    }
}
