//! A file's header, and one tensor from the byte ranges that lib/ has read for it.

use js_sys::{Object, Uint8Array};
use tilemul::TensorInfo;
use tilemul::checkpoint::{self, Parsed};
use wasm_bindgen::prelude::*;

use crate::tensor::{copy_in, copy_out};
use crate::{Result, numbers, object};

#[wasm_bindgen]
pub struct Header(checkpoint::Header);

#[wasm_bindgen]
impl Header {
    /// The header, or how many bytes from the start of the file it needs.
    #[wasm_bindgen(unchecked_return_type = "Header | number")]
    pub fn parse(start: &Uint8Array, file_size: f64) -> Result<JsValue> {
        Ok(match checkpoint::Header::parse(&copy_in(start)?, file_size as u64)? {
            Parsed::Complete(header) => Self(header).into(),
            Parsed::Needs(bytes) => (bytes as f64).into(),
        })
    }

    /// Each is lib/'s `StoredTensor`.
    pub fn tensors(&self) -> Result<Vec<Object>> {
        let describe = |info: &TensorInfo| {
            object([("name", info.name().into()), ("format", info.type_name().into()), ("shape", numbers(info.dims()))])
        };
        Ok(self.0.tensors()?.iter().map(describe).collect())
    }

    #[wasm_bindgen(unchecked_return_type = "{ start: number, end: number }[]")]
    pub fn ranges(&self, name: &str) -> Vec<Object> {
        let offset = |bytes: u64| JsValue::from(bytes as f64);
        let ranges = self.0.ranges_of(name);
        ranges.map(|(_, range)| object([("start", offset(range.start)), ("end", offset(range.end))])).collect()
    }

    /// `parts` holds the bytes of each of the tensor's ranges.
    pub fn read(&self, name: &str, parts: Vec<Uint8Array>, config: Option<String>) -> Result<Object> {
        let parts = parts.iter().map(copy_in).collect::<Result<Vec<_>>>()?;
        let names = self.0.ranges_of(name).map(|(name, _)| name);
        Ok(copy_out(&self.0.import(names.zip(parts), config.as_deref())?.read(name)?))
    }
}
