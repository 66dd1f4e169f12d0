//! Copying planes as they are.

mod cpu;
mod join;
mod native;
mod wgsl;

use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::{Device, Format, Result, Shape, Tensor};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CopyKernel;

arguments! {
    /// Two planes of one type and shape. They don't overlap, and what lies between the target's rows stays.
    pub(crate) struct CopyCall<'a> {
        read source: &'a PlaneView,
        write target: &'a PlaneView,
        /// One i32. Unless it is 0, nothing is copied.
        read skip: Option<&'a PlaneView>,
    }
}

impl Kernel for CopyKernel {
    type Call<'a> = CopyCall<'a>;
}

impl Device {
    /// Copies `tensor`, still packed, to `out`, which has its format, shape and act-order. Either may be a slice.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let table = device.zeros(Format::F32, [2, 2])?;
    /// device.copy_into(&device.upload(&[1.0_f32, 2.0], [1, 2])?, &mut table.slice_rows(1..2)?)?;
    /// assert_eq!(table.to_vec::<f32>()?, [0.0, 0.0, 1.0, 2.0]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn copy_into(&self, tensor: &Tensor, out: &mut Tensor) -> Result<()> {
        self.check_owns("the tensor", tensor)?;
        ensure!(!tensor.view.transposed, InvalidInput, "a transposed view can't be copied: transpose both sides");
        self.check_copy_target(&[tensor], out, tensor.format(), tensor.shape())?;
        self.copy_planes(&tensor.view, &out.view)
    }

    /// A copy of `tensor` with the same values, row by row, in another shape. It has no scales, and is not transposed.
    ///
    /// [`Tensor::reshape`] gives a view instead, where the rows lie so that one will do.
    pub fn reshape(&self, tensor: &Tensor, shape: impl Into<Shape>) -> Result<Tensor> {
        let (shape, format) = (tensor.check_count(shape.into())?, tensor.format());
        let is_plain = format.scaling.is_none() && format.element.bits() >= 8;
        ensure!(is_plain, Unsupported, "{format} can't be copied to another shape: dequantize it first");
        let (line, mut result) = (self.zeros(format, [1, shape.count() as usize])?, self.zeros(format, shape)?);
        self.copy_into(tensor, &mut line.reshape(tensor.shape())?)?;
        self.copy_into(&line.reshape(shape)?, &mut result).map(|()| result)
    }

    /// For an op that moves the codes of `sources`, and so keeps their act-order.
    pub(super) fn check_copy_target(
        &self,
        sources: &[&Tensor],
        out: &Tensor,
        format: Format,
        shape: Shape,
    ) -> Result<()> {
        let in_any_order = Tensor { device: out.device.clone(), view: View { perm: None, ..out.view.clone() } };
        self.check_target("the output", &in_any_order, format, shape)?;
        for Tensor { view, .. } in sources {
            ensure!(view.has_order_of(&out.view), InvalidInput, "the output and the input differ in act-order");
            ensure!(!view.may_overlap(&out.view), InvalidInput, "the output overlaps the input");
        }
        Ok(())
    }

    pub(super) fn copy_plane(&self, source: &PlaneView, target: &PlaneView, skip: Option<&PlaneView>) -> Result<()> {
        if target.shape.is_empty() { Ok(()) } else { self.launch(&CopyKernel, &CopyCall { source, target, skip }) }
    }

    /// Copies each plane between two views of one format and shape.
    pub(crate) fn copy_planes(&self, source: &View, target: &View) -> Result<()> {
        let mut pairs = source.planes().zip(target.planes());
        pairs.try_for_each(|(source, target)| self.copy_plane(source, target, None))
    }
}
