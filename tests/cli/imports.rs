//! Other tools' checkpoints, against the values that their makers' code decodes.

use std::fs;

use crate::support::{Array, Sandbox, product, relative_error};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/imports");

/// Copies a sample to `model`, and its values to `expected`.
fn sandbox_with(sample: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("expected", fs::read(format!("{SAMPLES}/{sample}.expected.safetensors")).unwrap());
    for file in fs::read_dir(format!("{SAMPLES}/{sample}")).unwrap().map(Result::unwrap) {
        sandbox.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    sandbox
}

#[test]
fn every_sample_dequantizes_to_its_makers_values_also_after_conversion() {
    let entries = fs::read_dir(SAMPLES).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let samples: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert_eq!(samples.len(), 17);
    for sample in samples {
        let sandbox = sandbox_with(&sample);
        sandbox.run("dequantize model -o out");
        let out = sandbox.load("out");
        for (name, expected) in sandbox.load("expected") {
            // Its maker divides by the global scale, where we multiply by the reciprocal.
            if sample == "ct-nvfp4" {
                let is_near = |(got, exact): (f64, f64)| (got - exact).abs() <= exact.abs() * 2f64.powi(-22);
                assert!(
                    out[&name].shape == expected.shape
                        && out[&name].values().into_iter().zip(expected.values()).all(is_near)
                );
            } else {
                assert!(out[&name] == expected, "{sample}: {name}");
            }
        }
        sandbox.run("quantize model -o ours --format f32");
        sandbox.run("dequantize ours -o again");
        assert!(sandbox.load("again") == out, "{sample}");
    }
}

#[test]
fn an_imported_weight_is_an_operand() {
    let sandbox = sandbox_with("gptq-v1-actorder");
    let (name, weight) = sandbox.load("expected").pop_first().unwrap();
    assert!(sandbox.run("inspect model").contains("int4-g32-f16-zp, act-order"));
    let x = Array::random(&[3, weight.shape[1]], 1);
    sandbox.save("x", &[("x", &x)]);
    sandbox.run(&format!("matmul x model/model.safetensors:{name} -o out"));
    assert!(relative_error(&sandbox.load("out")["c"].values(), &product(&x, &weight)) < 0.005);
}

#[test]
fn the_key_of_the_settings_may_be_in_any_case() {
    let sandbox = sandbox_with("awq");
    let (listing, config) = (sandbox.run("inspect model"), sandbox.read("model/config.json"));
    let config = String::from_utf8(config).unwrap().replace("quantization_config", "Quantization_Config");
    sandbox.write("model/config.json", format!(r#"{{"Text_Config": {config}}}"#));
    assert_eq!(sandbox.run("inspect model"), listing);
}

#[test]
fn an_unknown_scheme_is_named_with_its_tensor() {
    let sandbox = sandbox_with("awq");
    sandbox.write("model/config.json", r#"{"quantization_config": {"quant_method": "hqq"}}"#);
    sandbox.refuses("dequantize model -o out", &["\"hqq\"", "qweight"]);
}

#[test]
fn inspect_shows_metadata_and_marks_a_type_that_it_does_not_know() {
    let sandbox = sandbox_with("gguf");
    let listing = sandbox.run("inspect model --metadata");
    let metadata: serde_json::Value = serde_json::from_str(&sandbox.run("inspect model --metadata --json")).unwrap();
    let architecture = metadata["general.architecture"].as_str().unwrap();
    assert!(
        listing.lines().any(|line| line.split_whitespace().eq(["general.architecture", architecture])),
        "{listing}"
    );
    assert!(metadata.as_object().unwrap().values().any(|value| value.is_array()));

    let (mut file, name) = (sandbox.read("model/model.gguf"), sandbox.load("expected").pop_first().unwrap().0);
    let axes = file.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap() + name.len();
    let kind = axes + 4 + 8 * usize::from(file[axes]);
    file[kind] = 137;
    sandbox.write("model/model.gguf", file);
    let listing = sandbox.run("inspect model");
    let marked: Vec<_> = listing.lines().filter(|line| line.contains("unsupported")).collect();
    assert!(marked.len() == 1 && marked[0].starts_with(&name) && marked[0].contains("unknown type 137"), "{listing}");
    for command in
        ["dequantize model", "quantize model --format int8-row", "quantize model/model.gguf --format q4_k --skip *"]
    {
        let summary = sandbox.run(&format!("{command} -o out.safetensors"));
        assert!(summary.lines().any(|line| line.contains("can't decode") && line.contains(&name)), "{summary}");
        assert_eq!(sandbox.run("inspect out.safetensors").matches("unknown type 137, unsupported").count(), 1);
        assert!(sandbox.run("inspect out.safetensors --metadata").contains(architecture));
        sandbox.refuses(&format!("cast out.safetensors:{name} -o x"), &[&name, "137"]);
    }
}
