//! Each family's logits.

use std::convert::Infallible;
use std::fs;
use std::ops::Range;

use pollster::block_on;
use tilemul::model::{Model, ModelOptions, Source};
use tilemul::{Format, Result};

use crate::present::devices;
use crate::support::{cpu, data, exact, load, recorded, relative_error};

/// Each name in logits.safetensors, and the endings of the files that hold that model.
const FAMILIES: [(&str, &[&str]); 9] = [
    ("llama", &["", ".gguf"]),
    ("mistral", &[""]),
    ("smollm3", &["", ".gguf"]),
    ("qwen2", &["", ".gguf"]),
    ("qwen2-sliding", &[""]),
    ("qwen3", &["", ".gguf"]),
    ("qwen3-moe", &["", ".gguf"]),
    ("qwen3-moe-mixed", &[""]),
    ("gpt-oss", &["", ".gguf", "-mxfp4"]),
];

/// Through a prompt, one more token, and a prompt that follows those.
fn error_of(model: &mut Model, family: &str) -> Result<f32> {
    let (tokens, mut logits) = (recorded::<u32>("logits.safetensors", "tokens"), Vec::new());
    for piece in [0..13, 13..14, 14..tokens.len()] {
        logits.extend(block_on(model.logits(&tokens[..piece.end], piece.start))?);
    }
    Ok(relative_error(&logits, &recorded("logits.safetensors", family)))
}

#[test]
fn each_family_has_the_logits_of_transformers() -> Result<()> {
    for device in devices() {
        for (family, endings) in FAMILIES {
            for name in endings.iter().map(|ending| format!("{family}{ending}")) {
                let error = error_of(&mut load(&device, data(&name), exact())?, family)?;
                println!("{name} on {device:?}: {error}");
                assert!(error < 3e-3, "{name} on {device:?}: {error}");
            }
        }
    }
    Ok(())
}

#[test]
fn fewer_bits_cost_only_their_rounding() -> Result<()> {
    let usual = ModelOptions::new();
    let variants = [
        ("qwen3", usual),
        ("gpt-oss", usual),
        ("qwen3", exact().cache(Format::INT8_ROW)),
        ("qwen3", usual.activations("int8-g32".parse()?).format("q8_0".parse()?)),
        ("qwen2", exact().embedding(Format::INT8_ROW)),
        ("gpt-oss", exact().format("int8-g32".parse()?)),
    ];
    for device in devices() {
        for (family, options) in variants {
            let error = error_of(&mut load(&device, data(family), options)?, family)?;
            println!("{family} with {options:?} on {device:?}: {error}");
            assert!(error < 0.05, "{family} with {options:?} on {device:?}: {error}");
        }
    }
    Ok(())
}

#[test]
fn ranged_reads_give_the_same_model_and_report_every_byte() -> Result<()> {
    let folder = |name| ["config.json", "model.safetensors"].map(|file| data(name).join(file)).to_vec();
    let models = [("gpt-oss", vec![data("gpt-oss.gguf")]), ("qwen3-moe", folder("qwen3-moe"))];
    for (family, paths) in models {
        let contents = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
        let names = paths.iter().map(|path| path.file_name().unwrap().to_str().unwrap());
        let files = Vec::from_iter(names.zip(contents.iter().map(|bytes| bytes.len() as u64)));
        let fetch = async |file: usize, range: Range<u64>| {
            Ok::<_, Infallible>(contents[file][range.start as usize..range.end as usize].to_vec())
        };
        let (source, mut reports) = (block_on(Source::ranged(&files, fetch))?, Vec::new());
        let mut model = block_on(exact().load(&cpu(), &source, |loaded, total| reports.push((loaded, total))))?;
        assert!(error_of(&mut model, family)? < 3e-3);
        assert!(reports.len() > 10 && reports.is_sorted());
        assert_eq!(reports.last(), Some(&(source.bytes(), source.bytes())));
    }
    Ok(())
}
