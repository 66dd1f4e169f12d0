//! The small models, and changed copies of them.

use std::fs;
use std::path::{Path, PathBuf};

use pollster::block_on;
use serde_json::Value;
use tempfile::TempDir;
use tilemul::model::{Model, ModelOptions, Source};
use tilemul::{BackendKind, Checkpoint, Device, Format, Result};

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/models").join(name)
}

pub fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn recorded<T: bytemuck::Pod>(file: &str, name: &str) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&Checkpoint::open(data(file)).unwrap().read_bytes(name).unwrap())
}

pub fn cpu() -> Device {
    Device::new(BackendKind::Cpu).unwrap()
}

/// Only the cache is then rounded, to f16.
pub fn exact() -> ModelOptions {
    ModelOptions::new().activations(Format::F32)
}

pub fn load(device: &Device, path: impl AsRef<Path>, options: ModelOptions) -> Result<Model> {
    let checkpoint = Checkpoint::open(path)?;
    block_on(async { options.load(device, &Source::new(&checkpoint).await?, |_, _| {}).await })
}

/// The RMS of the difference, as a share of `expected`'s.
pub fn relative_error(got: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(got.len(), expected.len());
    let noise: f32 = got.iter().zip(expected).map(|(got, expected)| (got - expected).powi(2)).sum();
    (noise / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// A copy of a folder, with these keys set in one of its files.
pub fn edited(name: &str, file: &str, keys: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(data(name)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let mut json = read_json(data(name).join(file));
    json.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    fs::write(folder.path().join(file), json.to_string()).unwrap();
    folder
}

/// A GGUF file with another key or text in place of `old`.
pub fn renamed(name: &str, old: &str, new: &str) -> Vec<u8> {
    let [old, new] = [old, new].map(|text| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat());
    let file = fs::read(data(name)).unwrap();
    let start = file.windows(old.len()).position(|window| window == old).unwrap();
    // One more key, of one byte, makes the header grow by whole units of the tensors' alignment.
    let length = 32 + (old.len() + 64 - 13 - new.len()) % 32;
    let filler = [&(length as u64).to_le_bytes()[..], &b"x".repeat(length), &[0; 5]].concat();
    let keys = u64::from_le_bytes(file[16..24].try_into().unwrap()) + 1;
    [&file[..16], &keys.to_le_bytes(), &filler, &file[24..start], &new, &file[start + old.len()..]].concat()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
