//! The llama example's own code, on a folder that the command wrote.

#[path = "../../examples/llama"]
pub mod example {
    pub mod attention;
    pub mod config;
    pub mod linear;
    pub mod model;

    pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
}

use std::path::Path;

use tilemul::{Checkpoint, Device, Format};

use crate::support::{Sandbox, backends, succeeds};
use example::Outcome;
use example::linear::Formats;
use example::model::Model;

const QWEN2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/llama/reference/qwen2");

fn load(backend: &str, folder: &Path, weights: Option<Format>) -> Outcome<Model> {
    let formats = Formats { weights, embedding: None, activations: Format::F32 };
    Model::load(&Device::new(backend.parse()?)?, &Checkpoint::open(folder)?, formats)
}

fn logits(backend: &str, folder: &Path, weights: Option<Format>) -> Outcome<Vec<f32>> {
    let model = load(backend, folder, weights)?;
    model.logits(&model.forward(&mut model.empty_past(), &Vec::from_iter(1..20))?)
}

#[test]
fn a_quantized_folder_has_the_same_logits_on_every_backend() -> Outcome {
    let (sandbox, original) = (Sandbox::new(), Path::new(QWEN2));
    for format in ["int4-g32-zp", "mxfp8"] {
        succeeds(sandbox.command(&format!("quantize -o out --format {format}")).arg(original));
        let expected = logits("cpu", original, Some(format.parse()?))?;
        assert_ne!(expected, logits("cpu", original, None)?);
        for backend in backends() {
            let got = logits(backend, &sandbox.path("out"), None)?;
            assert_eq!(got.len(), expected.len());
            assert!(
                got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-3),
                "{format} on {backend}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_quantized_folder_stays_packed_and_keeps_its_stop_tokens() -> Outcome {
    let (sandbox, original) = (Sandbox::new(), Path::new(QWEN2));
    let config = std::fs::read_to_string(original.join("config.json"))?;
    std::fs::create_dir(sandbox.path("in"))?;
    std::fs::copy(original.join("model.safetensors"), sandbox.path("in/model.safetensors"))?;
    sandbox.write("in/config.json", config.replace(r#""eos_token_id": null"#, r#""eos_token_id": [2, 5]"#));
    sandbox.run("quantize in -o out --format mxfp8");

    let model = load("cpu", &sandbox.path("out"), None)?;
    assert_eq!(model.matrix_bytes(), load("cpu", original, Some(Format::MXFP8))?.matrix_bytes());
    assert!(model.matrix_bytes() < load("cpu", original, None)?.matrix_bytes());
    assert_eq!(Vec::from_iter((0..32).filter(|&token| model.config.ends_text(token))), [2, 5]);
    Ok(())
}
