//! `quantize`, `dequantize` and `inspect`.

use safetensors::Dtype;

use crate::support::{Array, Sandbox, backends, relative_error};

#[test]
fn each_format_round_trips_with_the_same_bytes_on_every_backend() {
    let (sandbox, weight) = (Sandbox::new(), Array::random(&[33, 161], 1));
    sandbox.save("in", &[("w", &weight)]);
    let bounds = [
        ("f16", 1e-4),
        ("int8-row", 0.005),
        ("int4-g128", 0.08),
        ("int4-g32-zp", 0.07),
        ("E4M3-128x128", 0.03),
        ("mxfp8", 0.03),
        ("nvfp4", 0.12),
    ];
    for (format, bound) in bounds {
        for backend in backends() {
            sandbox.run(&format!("quantize in -o {backend} --format {format} --backend {backend}"));
            assert_eq!(sandbox.read(backend), sandbox.read("cpu"), "{format} on {backend}");
        }
        sandbox.run("dequantize cpu -o back");
        let back = sandbox.load("back");
        assert_eq!((back.len(), back["w"].dtype, &back["w"].shape), (1, Dtype::F32, &weight.shape));
        let error = relative_error(&back["w"].values(), &weight.values());
        assert!(error < bound, "{format}: {error}");
    }
}

#[test]
fn any_safetensors_reader_lists_the_planes() {
    let sandbox = Sandbox::new();
    let own_scale = Array::random(&[3], 2);
    sandbox.save(
        "in",
        &[("w", &Array::random(&[2, 5, 161], 1)), ("v", &Array::random(&[4, 8], 1)), ("v.scale", &own_scale)],
    );
    sandbox.run("quantize in -o out --format int4-g128-zp");
    let out = sandbox.load("out");
    let layout = |name: &str| (out[name].dtype, &out[name].shape[..]);
    assert_eq!(layout("w"), (Dtype::U8, &[2, 5, 81][..]));
    assert_eq!(layout("w.scale"), (Dtype::BF16, &[2, 5, 2][..]));
    assert_eq!(layout("w.zero"), (Dtype::I8, &[2, 5, 2][..]));
    assert_eq!(out["v.scale"], own_scale, "a model's own tensor keeps its name");
    sandbox.run("dequantize out -o back");
    assert!(sandbox.load("back").keys().eq(["v", "v.scale", "w"]));
}

#[test]
fn only_the_layers_matrices_are_quantized() {
    let (sandbox, matrix, vector) = (Sandbox::new(), Array::random(&[8, 64], 1), Array::random(&[64], 2));
    let (ids, kernel) = (Array::new(Dtype::I64, &[1, 3], &[0i64, -1, 1 << 40]), Array::random(&[2, 2, 3, 3], 3));
    let kept = [
        ("model.embed_tokens.weight", &matrix),
        ("layers.0.mlp.gate.weight", &matrix),
        ("layers.0.mlp.router.weight", &matrix),
        ("layers.0.mlp.experts.down_proj_bias", &matrix),
        ("lm_head.weight", &matrix),
        ("norm.weight", &vector),
        ("conv.weight", &kernel),
        ("positions", &ids),
    ];
    sandbox.save("in", &[&kept[..], &[("layers.0.mlp.gate_proj.weight", &matrix)]].concat());
    let summary = sandbox.run("quantize in -o out --format int8-row --skip lm_*");
    for words in ["quantized to int8-row", "embeddings", "routers", "vectors", "skipped"] {
        assert!(summary.contains(words), "{summary}");
    }
    let out = sandbox.load("out");
    assert_eq!(out["layers.0.mlp.gate_proj.weight.codes"].dtype, Dtype::I8);
    kept.iter().for_each(|(name, array)| assert_eq!(&out[*name], *array, "{name}"));

    assert!(sandbox.run("quantize out -o again --format int4-g32 --skip lm_*").contains("already quantized"));
    assert_eq!(sandbox.read("again"), sandbox.read("out"));
    sandbox.run("dequantize out -o back");
    assert_eq!(sandbox.load("back")["positions"], Array::new(Dtype::F32, &[1, 3], &[0.0, -1.0, 2f32.powi(40)]));
}

#[test]
fn scalars_and_empty_tensors_pass_through() {
    let sandbox = Sandbox::new();
    let shapes: [&[usize]; 4] = [&[], &[0, 8], &[8, 0], &[0, 2, 2]];
    for shape in shapes {
        sandbox.save("in", &[("w", &Array::random(shape, 1))]);
        sandbox.run("quantize in -o out --format int8-row");
        sandbox.run("inspect out");
        sandbox.run("dequantize out -o back");
        assert_eq!(sandbox.load("back")["w"].shape, shape);
    }
}

#[test]
fn a_sharded_folder_gives_a_folder_with_its_config_and_tokenizer() {
    let sandbox = Sandbox::new();
    sandbox.save("model/one.safetensors", &[("a.weight", &Array::random(&[8, 64], 1))]);
    sandbox.save("model/two.safetensors", &[("b.weight", &Array::random(&[8, 64], 2))]);
    let index = r#"{"weight_map": {"a.weight": "one.safetensors", "b.weight": "two.safetensors"}}"#;
    sandbox.write("model/model.safetensors.index.json", index);
    sandbox.write("model/config.json", r#"{"hidden_size": 64}"#);
    sandbox.write("model/tokenizer.json", "{}");
    for format in ["int8-row", "mxfp4"] {
        sandbox.run(&format!("quantize model -o out/ --format {format}"));
        assert_eq!(sandbox.list("out"), ["config.json", "model.safetensors", "tokenizer.json"]);
        assert_eq!(sandbox.run("inspect out").matches(format).count(), 2);
    }
    assert!(String::from_utf8(sandbox.read("out/config.json")).unwrap().contains("hidden_size"));
}

#[test]
fn a_file_can_be_quantized_in_place() {
    let sandbox = Sandbox::new();
    sandbox.save("in", &[("w", &Array::random(&[4, 256], 1))]);
    sandbox.run("quantize in -o in --format int4-g128");
    let listing: serde_json::Value = serde_json::from_str(&sandbox.run("inspect in --json")).unwrap();
    let expected = serde_json::json!([
        {"name": "w", "shape": [4, 256], "format": "int4-g128", "act_order": false, "readable": true,
         "bits_per_weight": 4.125, "bytes": 528}
    ]);
    assert_eq!(listing, expected);
}

#[test]
fn an_empty_matrix_gets_no_scales() {
    let sandbox = Sandbox::new();
    sandbox.save("in", &[("w", &Array::random(&[1 << 20, 0], 1))]);
    assert!(sandbox.run("quantize in -o out --format int8-row").contains("kept: empty"));
    assert_eq!(sandbox.load("out"), sandbox.load("in"));
}

#[test]
fn dequantize_keeps_the_type_of_values_that_f32_would_change() {
    let sandbox = Sandbox::new();
    let kept = [
        ("i32", &Array::new(Dtype::I32, &[2], &[1i32, (1 << 24) + 1])),
        ("i64", &Array::new(Dtype::I64, &[1], &[i64::MAX])),
        ("u32", &Array::new(Dtype::U32, &[1], &[u32::MAX])),
        ("u64", &Array::new(Dtype::U64, &[1], &[u64::MAX])),
        ("huge", &Array::new(Dtype::F64, &[1], &[1e300f64])),
        ("tiny", &Array::new(Dtype::F64, &[1], &[1e-300f64])),
    ];
    let (whole, double) = (Array::new(Dtype::I32, &[1], &[1i32 << 24]), Array::new(Dtype::F64, &[2], &[0.1f64, 0.0]));
    sandbox.save("in", &[&kept[..], &[("whole", &whole), ("double", &double)]].concat());
    assert!(sandbox.run("dequantize in -o out").contains("i64 (I64)"));
    let out = sandbox.load("out");
    kept.iter().for_each(|(name, array)| assert_eq!(&out[*name], *array, "{name}"));
    assert_eq!(out["whole"], Array::new(Dtype::F32, &[1], &[16_777_216f32]));
    assert_eq!(out["double"], Array::new(Dtype::F32, &[2], &[0.1f32, 0.0]));
}
