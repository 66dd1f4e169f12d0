//! A matmul, built up one argument at a time, because wasm-bindgen has no optional references.

use std::rc::Rc;

use tilemul::{Activation, Format};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::device::Device;
use crate::tensor::Tensor;

#[wasm_bindgen]
pub struct Weight(pub(crate) Rc<dyn tilemul::Weight>);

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
}

#[wasm_bindgen]
impl Matmul {
    #[wasm_bindgen(js_name = ofPrepared)]
    pub fn of_prepared(device: &Device, a: &Tensor, b: &Weight, alpha: f32) -> Matmul {
        let (device, a, b) = (device.0.clone(), a.0.clone(), b.0.clone());
        Self { device, a, b, alpha, bias: None, addend: None, activation: None, output: None }
    }

    pub fn of(device: &Device, a: &Tensor, b: &Tensor, alpha: f32) -> Matmul {
        Self::of_prepared(device, a, &Weight(Rc::new(b.0.clone())), alpha)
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
        self.output.into_iter().fold(call, tilemul::Matmul::output)
    }
}
