//! A model's files, of which lib/ reads the ranges that the library asks for.

use std::rc::Rc;

use js_sys::{Function, Object, Promise};
use tilemul::TensorInfo;
use tilemul::checkpoint::RangedCheckpoint;
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::{fetch, object, promise};
use crate::tensor::{copy_out, numbers};

#[wasm_bindgen]
pub struct Checkpoint {
    model: Rc<RangedCheckpoint>,
    read_range: Function,
}

#[wasm_bindgen]
impl Checkpoint {
    pub async fn open(
        names: Vec<String>,
        sizes: Vec<f64>,
        #[wasm_bindgen(unchecked_param_type = "(file: number, start: number, end: number) => Promise<Uint8Array>")]
        read_range: Function,
    ) -> Result<Checkpoint> {
        let files: Vec<_> = names.iter().zip(sizes).map(|(name, size)| (name.as_str(), size as u64)).collect();
        let model = RangedCheckpoint::open(&files, async |file, range| fetch(&read_range, file, range).await).await?;
        Ok(Self { model: Rc::new(model), read_range })
    }

    #[wasm_bindgen(unchecked_return_type = "{ name: string, format: string, shape: number[] }[]")]
    pub fn tensors(&self) -> Vec<Object> {
        let describe = |info: &TensorInfo| {
            object([("name", info.name().into()), ("format", info.type_name().into()), ("shape", numbers(info.dims()))])
        };
        self.model.tensors().map(describe).collect()
    }

    #[wasm_bindgen(js_name = fileOf)]
    pub fn file_of(&self, name: &str) -> Result<usize> {
        Ok(self.model.file_of(name)?)
    }

    pub fn read(&self, name: String, rows: Option<usize>) -> Promise {
        let (model, read_range) = (self.model.clone(), self.read_range.clone());
        promise(async move {
            let fetch = async |file, range| fetch(&read_range, file, range).await;
            Ok(match rows {
                Some(rows) => copy_out(&model.read_rows(&name, rows, fetch).await?),
                None => copy_out(&model.import(&name, fetch).await?.read(&name)?),
            })
        })
    }
}
