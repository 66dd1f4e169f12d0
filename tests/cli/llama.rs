//! The llama example's own code, on a folder that the command wrote.

#[path = "../../examples/llama"]
#[allow(dead_code, reason = "generating text is not tested here")]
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

fn logits(backend: &str, folder: &Path, weights: Option<Format>) -> Outcome<Vec<f32>> {
    let formats = Formats { weights, embedding: None, activations: Format::F32 };
    let model = Model::load(&Device::new(backend.parse()?)?, &Checkpoint::open(folder)?, formats)?;
    model.logits(&model.forward(&mut model.empty_past(), &Vec::from_iter(1..20))?)
}

#[test]
fn a_quantized_folder_has_the_same_logits_on_every_backend() -> Outcome {
    let (sandbox, original) =
        (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/llama/reference/qwen2"));
    for format in ["int4-g32-zp", "mxfp8"] {
        succeeds(sandbox.command(&format!("quantize -o out --format {format}")).arg(&original));
        let expected = logits("cpu", &original, Some(format.parse()?))?;
        assert_ne!(expected, logits("cpu", &original, None)?);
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
