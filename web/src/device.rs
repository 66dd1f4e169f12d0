//! A device, and other handles to it.

use js_sys::Promise;
use tilemul::{BackendKind, DeviceOptions};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::promise;
use crate::tensor::{Tensor, shape_of};

#[wasm_bindgen]
pub struct Device(pub(crate) tilemul::Device);

#[wasm_bindgen]
impl Device {
    pub async fn open() -> Result<Device> {
        Ok(Self(DeviceOptions::new().backend(BackendKind::WebGpu).open_async().await?))
    }

    pub fn instructions(&self) -> Vec<String> {
        self.0.hardware().matrix_instructions()
    }

    #[wasm_bindgen(js_name = batchInvariant)]
    pub fn batch_invariant(&self) -> Device {
        Self(self.0.batch_invariant())
    }

    pub fn pinned(&self, field: &str, value: &str) -> Result<Device> {
        Ok(Self(self.0.pinned(field, value)?))
    }

    pub fn zeros(&self, format: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor(self.0.zeros(format.parse()?, shape_of(shape))?))
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.0.flush()?)
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<void>")]
    pub fn synchronize(&self) -> Promise {
        let device = self.0.clone();
        promise(async move { Ok(device.synchronize_async().await.map(|()| JsValue::UNDEFINED)?) })
    }
}
