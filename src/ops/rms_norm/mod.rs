//! `x / sqrt(mean(x²) + ε) · weight` along each row, between a residual add and a quantization.

pub(super) mod cpu;
mod native;
mod wgsl;

use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::{Device, Element, Format, Result, Shape, Tensor};

/// One block of threads sums a whole row, and meets the error bound up to this length.
const LONGEST_ROW: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RmsNormKernel {
    input: Element,
    weight: Element,
    output: Format,
    has_residual: bool,
    /// The rows of the input and of the weight start on 16 bytes. Those that are written always do.
    is_aligned: bool,
}

impl RmsNormKernel {
    /// The type that the result is rounded to. A quantized result is that of quantizing the input's own type.
    fn rounding(&self) -> Element {
        if self.output.is_plain_float() { self.output.element } else { self.input }
    }
}

arguments! {
    struct RmsNormCall<'a> {
        read x: &'a PlaneView,
        read weight: &'a PlaneView,
        write residual: Option<&'a PlaneView>,
        write out: &'a View,
        value epsilon: f32,
    }
}

impl Kernel for RmsNormKernel {
    type Call<'a> = RmsNormCall<'a>;
}

/// A call to [`Device::rms_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct RmsNorm<'a> {
    device: &'a Device,
    x: &'a Tensor,
    weight: &'a Tensor,
    residual: Option<&'a Tensor>,
    epsilon: f32,
    output: Option<Format>,
}

impl Device {
    /// Divides each row of `x` by `sqrt(mean(x²) + epsilon)`, and multiplies it by `weight`, which is one row.
    ///
    /// Both are f32, f16 or bf16, and a row has at most 2^20 values.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let (x, weight) = (device.upload(&[1.0_f32, -1.0], [1, 2])?, device.upload(&[3.0_f32, 5.0], [1, 2])?);
    /// let mut stream = device.upload(&[7.0_f32, -7.0], [1, 2])?;
    /// let y = device.rms_norm(&x, &weight, 1e-6).add_to(&mut stream).output(Format::MXFP8).run()?;
    /// assert_eq!(stream.to_vec::<f32>()?, [8.0, -8.0]);
    /// assert_eq!(device.dequantize(&y, Format::F32)?.to_vec::<f32>()?, [3.0, -5.0]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn rms_norm<'a>(&'a self, x: &'a Tensor, weight: &'a Tensor, epsilon: f32) -> RmsNorm<'a> {
        RmsNorm { device: self, x, weight, residual: None, epsilon, output: None }
    }
}

impl<'a> RmsNorm<'a> {
    /// First adds `x` to `residual`, which has its type and shape. The rounded sum stays there, and is what is normalized.
    pub fn add_to(self, residual: &'a mut Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// The result's format. Unless set, it is that of `x`.
    ///
    /// It is f32, f16 or bf16; or `e4m3`, `e5m2` or `int8` with an f32 or e8m0 scale for each row or for each 32, 64, 128
    /// or 256 values. The bytes of those are what [`Device::quantize`] makes of the result in the type of `x`.
    pub fn output(self, format: Format) -> Self {
        Self { output: Some(format), ..self }
    }

    /// Records the op into a new tensor.
    pub fn run(self) -> Result<Tensor> {
        let format = self.kernel(self.output.unwrap_or(self.x.format()))?.output;
        let mut out = self.device.zeros(format, self.x.shape())?;
        self.run_into(&mut out).map(|()| out)
    }

    /// Records the op into `out`, whose format it takes. This allocates nothing once warm.
    ///
    /// The rows of `out` and of the residual start on a multiple of 16 bytes, as those of a new tensor do.
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        let (format, asked) = (out.format(), self.output.unwrap_or(out.format()));
        ensure!(asked == format, InvalidInput, "the output is {format}, but {asked} was asked for");
        let kernel = self.kernel(format)?;
        self.check_written("the output", out)?;
        let residual = self.residual.map(|residual| &residual.view.codes);
        let is_apart = residual.is_none_or(|residual| out.view.planes().all(|plane| !plane.shares_memory(residual)));
        ensure!(is_apart, InvalidInput, "the output and the residual can't be views of one tensor");
        if out.shape().is_empty() {
            return Ok(());
        }
        let (x, weight) = (&self.x.view.codes, &self.weight.view.codes);
        self.device.launch(&kernel, &RmsNormCall { x, weight, residual, out: &out.view, epsilon: self.epsilon })
    }

    fn kernel(&self, output: Format) -> Result<RmsNormKernel> {
        let Self { x, weight, residual, epsilon, .. } = *self;
        for (name, tensor) in [("the input", x), ("the weight", weight)] {
            self.device.check_owns(name, tensor)?;
            let format = tensor.format();
            ensure!(format.is_plain_float(), InvalidInput, "{name} is {format}, but must be f32, f16 or bf16");
            ensure!(!tensor.view.transposed, InvalidInput, "{name} of a norm can't be a transposed view");
        }
        let (cols, given) = (x.shape().cols, weight.shape());
        ensure!(cols <= LONGEST_ROW, InvalidInput, "rows of {cols} values are past a norm's limit of {LONGEST_ROW}");
        ensure!(given == Shape::from([1, cols]), InvalidInput, "the weight is {given}, but must be [1, {cols}]");
        let is_positive = epsilon.is_normal() && epsilon > 0.0;
        ensure!(is_positive, InvalidInput, "epsilon must be positive and finite, not {epsilon}");
        if let Some(residual) = residual {
            let (given, needed) = (residual.format(), x.format());
            ensure!(given == needed, InvalidInput, "the residual is {given}, but the input is {needed}");
            self.check_written("the residual", residual)?;
        }
        ensure!(
            output.is_plain_float() || output.is_for_activations(),
            Unsupported,
            "a norm gives f32, f16 or bf16; or e4m3, e5m2 or int8 with an f32 or e8m0 scale for each row or for each 32, \
             64, 128 or 256 values. For {output}, quantize its result"
        );
        Ok(RmsNormKernel {
            input: x.format().element,
            weight: weight.format().element,
            output,
            has_residual: residual.is_some(),
            is_aligned: [x, weight].iter().all(|tensor| tensor.view.codes.alignment() == 16),
        })
    }

    fn check_written(&self, name: &str, tensor: &Tensor) -> Result<()> {
        self.device.check_owns(name, tensor)?;
        let (view, given, needed) = (&tensor.view, tensor.shape(), self.x.shape());
        ensure!(given == needed, InvalidInput, "{name} is {given}, but the input is {needed}");
        ensure!(!view.transposed && view.perm.is_none(), InvalidInput, "{name} can't be transposed or in act-order");
        ensure!(!view.shares_scales, InvalidInput, "{name} is a slice that shares scales with values outside it");
        ensure!(view.codes.alignment() == 16, InvalidInput, "each row of {name} must start on a multiple of 16 bytes");
        let overlaps = [self.x, self.weight].iter().any(|input| input.view.may_overlap(view));
        ensure!(!overlaps, InvalidInput, "{name} overlaps the input or the weight");
        Ok(())
    }
}
