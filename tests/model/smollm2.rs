//! A trained model from the hub, from text to text.

use std::process::Command;

use pollster::block_on;
use serde_json::Value;
use tilemul::model::{Source, Tokenizer};
use tilemul::{Checkpoint, Result};

use crate::support::{cpu, data, exact, read_json, recorded, relative_error};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn output_of(command: &str, arguments: &[&str]) -> String {
    let mut tilemul = Command::new(env!("CARGO_BIN_EXE_tilemul"));
    let output = tilemul.args([command, MODEL, "--backend", "cpu"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "downloads 270 MB"]
fn it_computes_and_says_what_it_does_in_transformers() -> Result<()> {
    let (facts, checkpoint) = (read_json(data("smollm2.json")), Checkpoint::open_or_download(MODEL, |_| {})?);
    let (fact, source) = (|key: &str| facts[key].as_str().unwrap(), block_on(Source::new(&checkpoint))?);
    let tokens = block_on(Tokenizer::read(&source))?.encode(fact("text"))?;
    assert_eq!(tokens, recorded::<u32>("smollm2.safetensors", "tokens"));
    let logits = block_on(block_on(exact().load(&cpu(), &source, |_, _| {}))?.logits(&tokens, 0))?;
    let sampled = Vec::from_iter(logits.into_iter().step_by(256));
    let error = relative_error(&sampled, &recorded("smollm2.safetensors", "logits"));
    assert!(error < 3e-3, "{error}");

    let continuation = output_of("run", &[fact("prompt"), "--raw", "--temperature", "0", "--max-tokens", "6"]);
    assert_eq!(continuation.trim_end(), fact("continuation"));
    assert_eq!(output_of("run", &[fact("question"), "--temperature", "0"]).trim_end(), fact("answer"));

    let text = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&text, fact("text")).unwrap();
    let arguments = ["--text", text.path().to_str().unwrap(), "--json", "--format", "q8_0", "--against", MODEL];
    let figures: Value = serde_json::from_str(&output_of("perplexity", &arguments)).unwrap();
    let figure = |key: &str| figures[key].as_f64().unwrap();
    assert!((figure("reference_perplexity") / facts["perplexity"].as_f64().unwrap() - 1.0).abs() < 1e-3, "{figures}");
    assert!((1e-5..0.02).contains(&figure("kl_divergence")) && figure("top1_agreement") > 0.85, "{figures}");
    Ok(())
}
