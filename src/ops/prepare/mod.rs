//! Reordering a weight for the device's matrix instruction.

mod cpu;
mod layout;
mod native;
mod wgsl;

use std::ops::Range;

pub use layout::PreparedLayout;

use super::matmul::{gathered_format, plan};
use super::target::{Detours, is_in_vectors};
use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::plan::{Operand, Order};
use crate::{Device, Format, Result, Shape, Tensor};

/// Into another order than the stored one, or back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PrepareKernel {
    source: Operand,
    order: Order,
}

arguments! {
    /// One is in stored order. The rows of `target` are padded to 16 bytes.
    struct PrepareCall<'a> {
        read source: &'a View,
        write target: &'a View,
    }
}

impl Kernel for PrepareKernel {
    type Call<'a> = PrepareCall<'a>;
}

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
        let count = self.shape().batch;
        ensure!(
            range.start <= range.end && range.end <= count,
            InvalidInput,
            "matrices {range:?} are not within {count}"
        );
        Ok(Self(Tensor { device: self.0.device.clone(), view: self.0.view.matrices(&range) }))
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
        Prepare { device: self, weight, activations: usual_activations(weight.format()) }
    }

    /// A copy of the tensor that `weight` was prepared from, byte for byte.
    pub fn unprepare(&self, Prepared(weight): &Prepared) -> Result<Tensor> {
        self.check_owns("the weight", weight)?;
        let mut stored = self.zeros(weight.format(), weight.view.shape)?;
        (stored.view.transposed, stored.view.perm) = (weight.view.transposed, weight.view.perm.clone());
        self.reorder(&weight.view, &stored.view).map(|()| stored)
    }

    /// [`Self::unprepare`], into `out`, which has the weight's format, shape and act-order, and is transposed if it is.
    /// Once warm, this allocates nothing.
    pub fn unprepare_into(&self, Prepared(weight): &Prepared, out: &mut Tensor) -> Result<()> {
        self.check_owns("the weight", weight)?;
        let transposed = weight.view.transposed;
        let [weight, out] = [weight, out].map(|side| if transposed { side.transpose() } else { side.clone() });
        self.check_copy_target(&[&weight], &out, weight.format(), weight.shape())?;
        let mut detours = Detours::new(self);
        let target = detours.stand_in("unprepared", &out.view, |_, plane| is_in_vectors(plane))?;
        self.reorder(&View { transposed, ..weight.view }, &View { transposed, ..target })?;
        detours.finish(None)
    }

    /// Copies a weight between two views, of which at least one is in stored order.
    fn reorder(&self, source: &View, target: &View) -> Result<()> {
        match (source.order, target.order) {
            _ if source.shape.is_empty() => Ok(()),
            (Order::Stored | Order::WithPeaks | Order::Settled, Order::Stored) => self.copy_planes(source, target),
            (_, order) => {
                self.launch(&PrepareKernel { source: source.operand(), order }, &PrepareCall { source, target })
            }
        }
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
        let mut prepared = self.allocate(self.weight.shape().batch)?;
        self.run_into(&mut prepared).map(|()| prepared)
    }

    /// Room for `batch` matrices like the weight's.
    pub(super) fn allocate(&self, batch: usize) -> Result<Prepared> {
        let Self { device, weight, activations } = *self;
        let View { format, transposed, .. } = weight.view;
        let shape = Shape { batch, ..weight.view.shape }.checked()?;
        let gathered = weight.view.perm.as_ref().map(|_| gathered_format(device.hardware(), Operand::new(activations)));
        let order = plan::prepared_order(device.hardware(), self.source()?.operand(), gathered.unwrap_or(activations));
        let allocate =
            |element, shape, alignment| PlaneView::allocate_aligned(device.stream(), element, shape, alignment);
        let view = layout::prepared_view(
            device.hardware(),
            Operand { transposed, order, ..Operand::new(format) },
            shape,
            allocate,
        )?;
        Ok(Prepared(Tensor { device: device.clone(), view: View { perm: weight.view.perm.clone(), ..view } }))
    }

    /// Records the copy into `out`, which has the weight's format and shape, and keeps its own order.
    pub fn run_into(self, out: &mut Prepared) -> Result<()> {
        let (source, Prepared(out)) = (self.source()?, out);
        self.device.check_owns("the output", out)?;
        let kind = |view: &View| (view.format, view.shape, view.transposed);
        ensure!(kind(source) == kind(&out.view), InvalidInput, "{:?} can't be prepared into {out:?}", self.weight);
        ensure!(!source.may_overlap(&out.view), InvalidInput, "the output overlaps the weight");
        let belongs_to_stack = out.view.perm.as_ref().is_some_and(|perm| perm.is_slice);
        ensure!(
            !belongs_to_stack || source.has_order_of(&out.view),
            InvalidInput,
            "the output is part of a stack, which keeps its act-orders, and the weight has another"
        );
        out.view.perm.clone_from(&source.perm);
        self.device.reorder(source, &out.view)
    }

    fn source(&self) -> Result<&View> {
        self.device.check_owns("the weight", self.weight)?;
        check_format(self.weight.format()).map(|()| &self.weight.view)
    }
}

fn check_format(format: Format) -> Result<()> {
    ensure!(!format.element.is_index(), InvalidInput, "{format} is for sums or indices, and can't be a weight");
    Ok(())
}

/// The format that A is expected in, unless the caller names one.
fn usual_activations(weight: Format) -> Format {
    if weight == Format::INT8 || weight.is_plain_float() { weight } else { Format::BF16 }
}
