//! A cast, built up one argument at a time like a matmul.

use tilemul::{Axes, Format, Op, ScaleRule};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::device::Device;
use crate::tensor::Tensor;

#[wasm_bindgen]
pub struct Cast {
    device: tilemul::Device,
    input: tilemul::Tensor,
    grad: Option<tilemul::Tensor>,
    skip: Option<tilemul::Tensor>,
    /// For the rowwise result, the columnwise one, dbias and amax.
    targets: [Option<tilemul::Tensor>; 4],
    format: Format,
    op: Op,
    axes: Axes,
    rule: ScaleRule,
    pub limit: Option<f32>,
    pub alpha: Option<f32>,
    pub interleaved: bool,
    pub swizzle: bool,
    pub dbias: bool,
    pub amax: bool,
}

#[wasm_bindgen]
impl Cast {
    pub fn of(device: &Device, input: &Tensor, format: &str, op: &str, axes: &str, rule: &str) -> Result<Cast> {
        Ok(Self {
            device: device.0.clone(),
            input: input.0.clone(),
            grad: None,
            skip: None,
            targets: Default::default(),
            format: format.parse()?,
            op: op.parse()?,
            axes: axes.parse()?,
            rule: rule.parse()?,
            limit: None,
            alpha: None,
            interleaved: false,
            swizzle: false,
            dbias: false,
            amax: false,
        })
    }

    pub fn grad(&mut self, grad: &Tensor) {
        self.grad = Some(grad.0.clone());
    }

    #[wasm_bindgen(js_name = skipIf)]
    pub fn skip_if(&mut self, flag: &Tensor) {
        self.skip = Some(flag.0.clone());
    }

    pub fn target(&mut self, index: usize, tensor: &Tensor) {
        self.targets[index] = Some(tensor.0.clone());
    }

    pub fn run(&self) -> Result<CastOutput> {
        Ok(CastOutput(self.call().run()?))
    }

    #[wasm_bindgen(js_name = runInto)]
    pub fn run_into(&self, out: &mut CastOutput) -> Result<()> {
        Ok(self.call().run_into(&mut out.0)?)
    }

    fn call(&self) -> tilemul::Cast<'_> {
        let call = self.device.cast(&self.input, self.format).op(self.op).axes(self.axes).rule(self.rule);
        let call = self.grad.iter().fold(call, tilemul::Cast::grad);
        let call = self.limit.into_iter().fold(call, tilemul::Cast::swiglu_limit);
        let call = self.alpha.into_iter().fold(call, tilemul::Cast::swiglu_alpha);
        let call = if self.interleaved { call.interleaved() } else { call };
        let call = self.skip.iter().fold(call, tilemul::Cast::skip_if);
        let [row, col, dbias, amax] = &self.targets;
        let call = row.iter().fold(call, tilemul::Cast::row_into);
        let call = col.iter().fold(call, tilemul::Cast::col_into);
        let call = dbias.iter().fold(call, tilemul::Cast::dbias_into);
        let call = amax.iter().fold(call, tilemul::Cast::amax_into);
        let call = if self.swizzle { call.swizzle() } else { call };
        let call = if self.dbias { call.dbias() } else { call };
        if self.amax { call.amax() } else { call }
    }
}

#[wasm_bindgen]
pub struct CastOutput(tilemul::CastOutput);

#[wasm_bindgen]
impl CastOutput {
    pub fn row(&self) -> Option<Tensor> {
        self.0.row().ok().cloned().map(Tensor)
    }

    pub fn col(&self) -> Option<Tensor> {
        self.0.col().ok().cloned().map(Tensor)
    }

    /// The codes and the scales, or nothing.
    pub fn swizzled(&self, is_rowwise: bool) -> Vec<Tensor> {
        let side = if is_rowwise { self.0.swizzled_row() } else { self.0.swizzled_col() };
        side.iter().flat_map(|side| [side.codes(), side.scales()]).cloned().map(Tensor).collect()
    }

    pub fn dbias(&self) -> Option<Tensor> {
        self.0.dbias().ok().cloned().map(Tensor)
    }

    pub fn amax(&self) -> Option<Tensor> {
        self.0.amax().ok().cloned().map(Tensor)
    }
}
