//! A matmul, built up one argument at a time, because wasm-bindgen has no optional references.

use std::rc::Rc;

use tilemul::{Activation, Format};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::device::Device;
use crate::experts::Gate;
use crate::prepare::Prepared;
use crate::routing::Routing;
use crate::tensor::Tensor;

#[wasm_bindgen]
pub struct Weight(pub(crate) Rc<dyn tilemul::Weight>);

#[wasm_bindgen]
impl Weight {
    pub fn of(tensor: &Tensor) -> Weight {
        Self(Rc::new(tensor.0.clone()))
    }

    pub fn prepared(weight: &Prepared) -> Weight {
        Self(Rc::new(weight.0.clone()))
    }
}

#[wasm_bindgen]
pub struct Matmul {
    device: tilemul::Device,
    a: tilemul::Tensor,
    b: Rc<dyn tilemul::Weight>,
    alpha: f32,
    bias: Option<tilemul::Tensor>,
    addend: Option<tilemul::Tensor>,
    activation: Option<Activation>,
    output: Option<Format>,
    gate: Option<tilemul::Gate>,
    up: Option<Rc<dyn tilemul::Weight>>,
    routing: Option<Routing>,
    rounding: Option<Format>,
    #[wasm_bindgen(js_name = f16Sums)]
    pub f16_sums: bool,
}

#[wasm_bindgen]
impl Matmul {
    pub fn of(device: &Device, a: &Tensor, b: &Weight, alpha: f32) -> Matmul {
        Self {
            device: device.0.clone(),
            a: a.0.clone(),
            b: b.0.clone(),
            alpha,
            bias: None,
            addend: None,
            activation: None,
            output: None,
            gate: None,
            up: None,
            routing: None,
            rounding: None,
            f16_sums: false,
        }
    }

    pub fn gate(&mut self, gate: &Gate) {
        self.gate = Some(gate.0);
    }

    pub fn up(&mut self, up: &Weight) {
        self.up = Some(up.0.clone());
    }

    pub fn routing(&mut self, routing: &Routing) {
        self.routing = Some(routing.clone());
    }

    pub fn bias(&mut self, bias: &Tensor) {
        self.bias = Some(bias.0.clone());
    }

    pub fn add(&mut self, addend: &Tensor) {
        self.addend = Some(addend.0.clone());
    }

    pub fn activation(&mut self, name: &str) -> Result<()> {
        self.activation = Some(name.parse()?);
        Ok(())
    }

    pub fn output(&mut self, format: &str) -> Result<()> {
        self.output = Some(format.parse()?);
        Ok(())
    }

    #[wasm_bindgen(js_name = roundActivations)]
    pub fn round_activations(&mut self, format: &str) -> Result<()> {
        self.rounding = Some(format.parse()?);
        Ok(())
    }

    #[wasm_bindgen(js_name = warmUp)]
    pub fn warm_up(&self, fewest_rows: usize, most_rows: usize) -> Result<()> {
        Ok(self.call().warm_up(fewest_rows..=most_rows)?)
    }

    pub fn run(&self) -> Result<Tensor> {
        Ok(Tensor(self.call().run()?))
    }

    #[wasm_bindgen(js_name = runInto)]
    pub fn run_into(&self, out: &Tensor) -> Result<()> {
        Ok(self.call().run_into(&mut out.0.clone())?)
    }

    /// `field=value`, with spaces between.
    pub fn plan(&self) -> Result<String> {
        Ok(self.call().plan()?.to_string())
    }

    fn call(&self) -> tilemul::Matmul<'_> {
        let call = self.device.matmul(&self.a, &*self.b).alpha(self.alpha);
        let call = self.bias.iter().fold(call, tilemul::Matmul::bias);
        let call = self.addend.iter().fold(call, tilemul::Matmul::add_matrix);
        let call = self.activation.into_iter().fold(call, tilemul::Matmul::activation);
        let call = self.gate.into_iter().fold(call, tilemul::Matmul::gated);
        let call = self.up.as_deref().into_iter().fold(call, tilemul::Matmul::up);
        let call = self.routing.iter().map(Routing::call).fold(call, tilemul::Matmul::routed);
        let call = self.rounding.into_iter().fold(call, tilemul::Matmul::round_activations);
        let call = if self.f16_sums { call.f16_sums() } else { call };
        self.output.into_iter().fold(call, tilemul::Matmul::output)
    }
}
