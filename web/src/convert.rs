//! The calls that move a tensor's values, into another format or another place.

use js_sys::Promise;
use tilemul::Format;
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::promise;
use crate::device::Device;
use crate::tensor::{Host, Tensor, shape_of};

#[wasm_bindgen]
impl Device {
    pub fn quantize(&self, tensor: &Tensor, format: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.quantize(&tensor.0, format.parse()?)?))
    }

    #[wasm_bindgen(js_name = quantizeInto)]
    pub fn quantize_into(&self, tensor: &Tensor, out: &Tensor) -> Result<()> {
        Ok(self.0.quantize_into(&tensor.0, &mut out.0.clone())?)
    }

    #[wasm_bindgen(js_name = quantizeChecked, unchecked_return_type = "Promise<Tensor>")]
    pub fn quantize_checked(&self, tensor: &Tensor, format: &str) -> Result<Promise> {
        let (device, tensor, format): (_, _, Format) = (self.0.clone(), tensor.0.clone(), format.parse()?);
        Ok(promise(async move { Ok(Tensor(device.quantize_checked_async(&tensor, format).await?)) }))
    }

    #[wasm_bindgen(js_name = quantizeCheckedInto, unchecked_return_type = "Promise<void>")]
    pub fn quantize_checked_into(&self, tensor: &Tensor, out: &Tensor) -> Promise {
        let (device, tensor, mut out) = (self.0.clone(), tensor.0.clone(), out.0.clone());
        promise(
            async move { Ok(device.quantize_checked_into_async(&tensor, &mut out).await.map(|()| JsValue::UNDEFINED)?) },
        )
    }

    pub fn dequantize(&self, tensor: &Tensor, format: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.dequantize(&tensor.0, format.parse()?)?))
    }

    #[wasm_bindgen(js_name = dequantizeInto)]
    pub fn dequantize_into(&self, tensor: &Tensor, out: &Tensor) -> Result<()> {
        Ok(self.0.dequantize_into(&tensor.0, &mut out.0.clone())?)
    }

    #[wasm_bindgen(js_name = dequantizeRows)]
    pub fn dequantize_rows(&self, tensor: &Tensor, rows: &[usize], format: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.dequantize_rows(&tensor.0, rows, format.parse()?)?))
    }

    #[wasm_bindgen(js_name = dequantizeRowsInto)]
    pub fn dequantize_rows_into(&self, tensor: &Tensor, rows: &[usize], out: &Tensor) -> Result<()> {
        Ok(self.0.dequantize_rows_into(&tensor.0, rows, &mut out.0.clone())?)
    }

    pub fn write(&self, tensor: &Tensor, host: Host) -> Result<()> {
        Ok(self.0.write_planes(&mut tensor.0.clone(), &host.copy_in()?)?)
    }

    pub fn reshape(&self, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor(self.0.reshape(&tensor.0, shape_of(shape))?))
    }

    pub fn copy(&self, tensor: &Tensor, out: &Tensor) -> Result<()> {
        Ok(self.0.copy_into(&tensor.0, &mut out.0.clone())?)
    }

    /// It promises a new tensor only if there is no `out`.
    #[wasm_bindgen(js_name = joinRows, unchecked_return_type = "Promise<Tensor>")]
    pub fn join_rows(&self, parts: Vec<Tensor>, out: Option<Tensor>) -> Promise {
        let device = self.0.clone();
        promise(async move {
            let parts: Vec<_> = parts.iter().map(|part| &part.0).collect();
            Ok(match out {
                Some(Tensor(mut out)) => device.join_rows_into_async(&parts, &mut out).await.map(|()| None)?,
                None => Some(Tensor(device.join_rows_async(&parts).await?)),
            })
        })
    }
}
