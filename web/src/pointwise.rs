//! Norms and activations.

use wasm_bindgen::prelude::*;

use crate::Result;
use crate::device::Device;
use crate::tensor::{Tensor, run};

#[wasm_bindgen]
impl Device {
    #[wasm_bindgen(js_name = rmsNorm)]
    pub fn rms_norm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        output: Option<String>,
        mut residual: Option<Tensor>,
        out: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        let call = self.0.rms_norm(&x.0, &weight.0, epsilon);
        let call = residual.iter_mut().fold(call, |call, residual| call.add_to(&mut residual.0));
        let call = output.map(|format| format.parse()).transpose()?.into_iter().fold(call, tilemul::RmsNorm::output);
        run!(call, out)
    }

    #[expect(clippy::too_many_arguments, reason = "lib/ gathers them from one object")]
    pub fn activate(
        &self,
        x: &Tensor,
        op: &str,
        is_interleaved: bool,
        limit: Option<f32>,
        alpha: Option<f32>,
        grad: Option<Tensor>,
        out: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        let call = grad.iter().fold(self.0.activate(&x.0, op.parse()?), |call, grad| call.grad(&grad.0));
        let call = limit.into_iter().fold(call, tilemul::Activate::swiglu_limit);
        let call = alpha.into_iter().fold(call, tilemul::Activate::swiglu_alpha);
        run!(if is_interleaved { call.interleaved() } else { call }, out)
    }
}
