//! Into a format, and back out.

use crate::backend::Task;
use crate::error::ensure;
use crate::plan::Kernel;
use crate::{Device, Element, Format, Result, Tensor};

impl Device {
    /// `tensor`, which is f32, f16 or bf16, in another format. The bytes are the same on every backend.
    pub fn quantize(&self, tensor: &Tensor, format: Format) -> Result<Tensor> {
        self.check_owns("the tensor", tensor)?;
        let from = tensor.format();
        ensure!(from.is_plain_float(), InvalidInput, "only f32, f16 and bf16 can be quantized, not {from}");
        ensure!(format != Format::I32, InvalidInput, "i32 is a matmul's result, not a format to quantize to");
        let result = self.zeros(format, tensor.shape())?;
        if !tensor.shape().is_empty() {
            let (source, target) = (&tensor.view, &result.view);
            self.launch(
                &Kernel::Quantize { source: source.operand(), target: format },
                &Task::Quantize { source, target },
            )?;
        }
        Ok(result)
    }

    /// The values of `tensor`, computed in f32 and rounded to `format`, which is f32, f16 or bf16.
    pub fn dequantize(&self, tensor: &Tensor, format: Format) -> Result<Tensor> {
        self.check_owns("the tensor", tensor)?;
        ensure!(format.is_plain_float(), InvalidInput, "dequantize gives f32, f16 or bf16, not {format}");
        if let Some(perm) = &tensor.view.perm {
            return self.dequantize_permuted(tensor, perm, format);
        }
        let result = self.zeros(format, tensor.shape())?;
        if !tensor.shape().is_empty() {
            let (source, target): (_, Element) = (&tensor.view, format.element);
            let task = Task::Dequantize { source, target: &result.view.codes };
            self.launch(&Kernel::Dequantize { source: source.operand(), target }, &task)?;
        }
        Ok(result)
    }
}
