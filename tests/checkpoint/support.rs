//! The samples, and ways to change them.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tilemul::checkpoint::StoredTensor;
use tilemul::{BackendKind, Checkpoint, Device, Format, Result};

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// The folder of each sample of another tool's checkpoints.
pub fn samples() -> Vec<PathBuf> {
    let paths = fs::read_dir(data("imports")).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}

pub fn values(model: &Checkpoint, name: &str) -> Result<Vec<f32>> {
    let device = Device::new(BackendKind::Cpu)?;
    device.dequantize(&device.upload_planes(&model.read(name)?)?, Format::F32)?.to_vec()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message} lacks one of {words:?}");
}

#[derive(Clone)]
pub struct Stored {
    pub name: String,
    pub dtype: Dtype,
    pub dims: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Stored {
    /// With every byte 0x38, which is 1 in e4m3.
    pub fn filled(name: &str, dtype: Dtype, dims: &[usize]) -> Self {
        let bytes = vec![0x38; dims.iter().product::<usize>() * dtype.bitsize() / 8];
        Self { name: name.into(), dtype, dims: dims.into(), bytes }
    }
}

pub fn serialize(tensors: &[Stored]) -> Vec<u8> {
    let views =
        tensors.iter().map(|each| (&each.name, TensorView::new(each.dtype, each.dims.clone(), &each.bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

/// A safetensors sample, taken apart.
#[derive(Clone)]
pub struct Sample {
    pub tensors: Vec<Stored>,
    /// Its `quantization_config`.
    pub settings: Value,
}

impl Sample {
    pub fn load(name: &str) -> Self {
        let read = |file| fs::read(data("imports").join(name).join(file)).unwrap();
        let stored = |(name, view): (&str, TensorView)| Stored {
            name: name.into(),
            dtype: view.dtype(),
            dims: view.shape().into(),
            bytes: view.data().into(),
        };
        let mut tensors: Vec<_> =
            SafeTensors::deserialize(&read("model.safetensors")).unwrap().iter().map(stored).collect();
        tensors.sort_by_key(|tensor| tensor.name.clone());
        let mut config: Value = serde_json::from_slice(&read("config.json")).unwrap();
        Self { tensors, settings: config["quantization_config"].take() }
    }

    pub fn tensor(&mut self, suffix: &str) -> &mut Stored {
        self.tensors.iter_mut().find(|tensor| tensor.name.ends_with(suffix)).expect(suffix)
    }

    pub fn import(&self) -> Result<Checkpoint<'_>> {
        let raw = self
            .tensors
            .iter()
            .map(|each| StoredTensor::new(&each.name, &format!("{:?}", each.dtype), &each.dims, &each.bytes));
        Checkpoint::from_tensors(raw.collect::<Result<Vec<_>>>()?, Some(&self.settings.to_string()))
    }
}
