//! From plain floats to any format.

mod checked;
mod cpu;
mod native;
mod wgsl;

use super::target::{Detours, is_in_vectors};
use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::format::Slot;
use crate::format::fit::MOST_VALUES;
use crate::plan::Operand;
use crate::{Device, Format, Result, Tensor};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QuantizeKernel {
    source: Operand,
    target: Format,
}

arguments! {
    /// Both have one logical shape. `source` may be transposed. The padding of `target`'s aligned codes may be written.
    struct QuantizeCall<'a> {
        read source: &'a View,
        write target: &'a View,
        /// Not 0 if `target` was just allocated: it is zeros, and the call won't be repeated.
        value is_new: u32,
    }
}

impl Kernel for QuantizeKernel {
    type Call<'a> = QuantizeCall<'a>;
}

impl Device {
    /// `tensor`, which is f32, f16 or bf16, in another format. The bytes are the same on every backend.
    pub fn quantize(&self, tensor: &Tensor, format: Format) -> Result<Tensor> {
        self.check_quantizable(tensor, format)?;
        let result = self.zeros(format, tensor.shape())?;
        self.encode(&tensor.view, &result.view, true).map(|()| result)
    }

    /// [`Self::quantize`], into `out`, whose format it takes. Once warm, this allocates nothing.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let cache = device.zeros(Format::MXFP8, [3, 2])?;
    /// device.quantize_into(&device.upload(&[1.0_f32, 2.0], [1, 2])?, &mut cache.slice_rows(1..2)?)?;
    /// assert_eq!(device.dequantize(&cache, Format::F32)?.to_vec::<f32>()?, [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn quantize_into(&self, tensor: &Tensor, out: &mut Tensor) -> Result<()> {
        self.check_quantizable(tensor, out.format())?;
        self.check_target_of(tensor, out, tensor.shape())?;
        let mut detours = Detours::new(self);
        let target = detours.stand_in("quantized", &out.view, |slot, plane| is_direct(&out.view, slot, plane))?;
        self.encode(&tensor.view, &target, false)?;
        detours.finish(None)
    }

    fn check_quantizable(&self, tensor: &Tensor, format: Format) -> Result<()> {
        self.check_owns("the tensor", tensor)?;
        let from = tensor.format();
        ensure!(from.is_plain_float(), InvalidInput, "only f32, f16 and bf16 can be quantized, not {from}");
        check_format(format)
    }

    pub(super) fn encode(&self, source: &View, target: &View, is_new: bool) -> Result<()> {
        if source.shape.is_empty() {
            return Ok(());
        }
        let kernel = QuantizeKernel { source: source.operand(), target: target.format };
        self.launch(&kernel, &QuantizeCall { source, target, is_new: is_new.into() })
    }
}

pub(super) fn check_format(format: Format) -> Result<()> {
    ensure!(!format.element.is_index(), InvalidInput, "{format} is for sums or indices, not a format to quantize to");
    ensure!(
        !format.is_lost_without_fitting(),
        InvalidInput,
        "{format} would lose most values: {0} needs blocks of at most {MOST_VALUES}, with f32, f16 or bf16 scales, as in \
         {0}-g128",
        format.element
    );
    Ok(())
}

/// Whether the kernels can write this plane of the caller's `target` where it is.
pub(super) fn is_direct(target: &View, slot: Slot, plane: &PlaneView) -> bool {
    match slot {
        Slot::Codes => is_in_vectors(plane),
        Slot::Scale => true,
        // One shader writes them all, and WebGPU refuses writable bindings that overlap.
        _ => target.side_planes.iter().all(|(other, beside)| *other == slot || !beside.shares_memory(plane)),
    }
}
