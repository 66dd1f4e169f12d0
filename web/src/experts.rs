//! A gate, and a whole layer of experts.

use std::rc::Rc;

use tilemul::Format;
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::device::Device;
use crate::matmul::Weight;
use crate::routing::Routing;
use crate::tensor::Tensor;

#[wasm_bindgen]
pub struct Gate(pub(crate) tilemul::Gate);

#[wasm_bindgen]
impl Gate {
    /// Only the clamped SwiGLU uses `limit` and `alpha`.
    pub fn of(op: &str, is_interleaved: bool, limit: f32, alpha: f32) -> Result<Gate> {
        let gate = match op.parse()? {
            tilemul::Op::ClampedSwiglu => tilemul::Gate::clamped_swiglu(limit, alpha),
            op => tilemul::Gate::new(op),
        };
        Ok(Self(if is_interleaved { gate.interleaved() } else { gate }))
    }
}

#[wasm_bindgen]
pub struct Experts {
    device: tilemul::Device,
    x: tilemul::Tensor,
    gate_up: Rc<dyn tilemul::Weight>,
    down: Rc<dyn tilemul::Weight>,
    routing: Routing,
    gate: Option<tilemul::Gate>,
    up: Option<Rc<dyn tilemul::Weight>>,
    gate_up_bias: Option<tilemul::Tensor>,
    down_bias: Option<tilemul::Tensor>,
    addend: Option<tilemul::Tensor>,
    hidden: Option<Format>,
    rounding: Option<Format>,
    output: Option<Format>,
}

#[wasm_bindgen]
impl Experts {
    pub fn of(device: &Device, x: &Tensor, gate_up: &Weight, down: &Weight, routing: &Routing) -> Experts {
        Self {
            device: device.0.clone(),
            x: x.0.clone(),
            gate_up: gate_up.0.clone(),
            down: down.0.clone(),
            routing: routing.clone(),
            gate: None,
            up: None,
            gate_up_bias: None,
            down_bias: None,
            addend: None,
            hidden: None,
            rounding: None,
            output: None,
        }
    }

    pub fn gate(&mut self, gate: &Gate) {
        self.gate = Some(gate.0);
    }

    pub fn up(&mut self, up: &Weight) {
        self.up = Some(up.0.clone());
    }

    #[wasm_bindgen(js_name = gateUpBias)]
    pub fn gate_up_bias(&mut self, bias: &Tensor) {
        self.gate_up_bias = Some(bias.0.clone());
    }

    #[wasm_bindgen(js_name = downBias)]
    pub fn down_bias(&mut self, bias: &Tensor) {
        self.down_bias = Some(bias.0.clone());
    }

    pub fn add(&mut self, addend: &Tensor) {
        self.addend = Some(addend.0.clone());
    }

    pub fn hidden(&mut self, format: &str) -> Result<()> {
        self.hidden = Some(format.parse()?);
        Ok(())
    }

    #[wasm_bindgen(js_name = roundActivations)]
    pub fn round_activations(&mut self, format: &str) -> Result<()> {
        self.rounding = Some(format.parse()?);
        Ok(())
    }

    pub fn output(&mut self, format: &str) -> Result<()> {
        self.output = Some(format.parse()?);
        Ok(())
    }

    pub fn run(&self) -> Result<Tensor> {
        Ok(Tensor(self.call().run()?))
    }

    #[wasm_bindgen(js_name = runInto)]
    pub fn run_into(&self, out: &Tensor) -> Result<()> {
        Ok(self.call().run_into(&mut out.0.clone())?)
    }

    fn call(&self) -> tilemul::Experts<'_> {
        let call = self.device.experts(&self.x, &*self.gate_up, &*self.down, self.routing.call());
        let call = self.gate.into_iter().fold(call, tilemul::Experts::gate);
        let call = self.up.as_deref().into_iter().fold(call, tilemul::Experts::up);
        let call = self.gate_up_bias.iter().fold(call, tilemul::Experts::gate_up_bias);
        let call = self.down_bias.iter().fold(call, tilemul::Experts::down_bias);
        let call = self.addend.iter().fold(call, tilemul::Experts::add_matrix);
        let call = self.hidden.into_iter().fold(call, tilemul::Experts::hidden);
        let call = self.rounding.into_iter().fold(call, tilemul::Experts::round_activations);
        self.output.into_iter().fold(call, tilemul::Experts::output)
    }
}
