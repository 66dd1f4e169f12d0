//! Models that other tools have quantized.

use std::fs;
use std::path::Path;

use pollster::block_on;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;
use tempfile::TempDir;
use tilemul::{Checkpoint, Format, Result, f16};

use crate::present::devices;
use crate::support::{assert_refused, cpu, data, edited, exact, load, recorded, relative_error};

/// It has a dense layer, and one of experts.
const FAMILY: &str = "qwen3-moe-mixed";
const GROUP: usize = 16;

/// A name, or the end of one, and the tensor.
type Stored = (String, Dtype, Vec<usize>, Vec<u8>);

fn stored<T: bytemuck::Pod>(name: &str, dtype: Dtype, dims: &[usize], value: impl FnMut() -> T) -> Stored {
    let values = Vec::from_iter(std::iter::repeat_with(value).take(dims.iter().product()));
    (name.into(), dtype, dims.into(), bytemuck::pod_collect_to_vec(&values))
}

/// Random codes and scales for a layer.
fn quantized(method: &str, [rows, cols]: [usize; 2], random: &mut fastrand::Rng) -> Vec<Stored> {
    if method == "fp8" {
        let codes = stored("weight", Dtype::F8_E4M3, &[rows, cols], || random.u8(..) & 0xBF);
        return vec![codes, stored("weight_scale_inv", Dtype::F32, &[1, 1], || 0.2 + 0.2 * random.f32())];
    }
    let words = if method == "awq" { [cols, rows / 8] } else { [cols / 8, rows] };
    let mut parts = vec![
        stored("qweight", Dtype::I32, &words, || random.u32(..)),
        stored("qzeros", Dtype::I32, &[cols / GROUP, rows / 8], || random.u32(..) & 0x1111_1111 | 0x6666_6666),
        stored("scales", Dtype::F16, &[cols / GROUP, rows], || f16::from_f32(0.02 + 0.04 * random.f32())),
    ];
    if method == "gptq" {
        let mut groups = Vec::from_iter((0..cols).map(|col| (col / GROUP) as i32));
        random.shuffle(&mut groups);
        parts.push(stored("g_idx", Dtype::I32, &[cols], || groups.pop().unwrap()));
    }
    parts
}

/// Gives `folder` the tensors of `source` in f32, or what `replace` makes of a name and its sizes.
fn rewrite(source: &Path, folder: &TempDir, mut replace: impl FnMut(&str, &[usize]) -> Vec<Stored>) -> Result<()> {
    let (checkpoint, device, mut tensors) = (Checkpoint::open(source)?, cpu(), Vec::new());
    for info in checkpoint.tensors() {
        let mut parts = replace(info.name(), info.dims());
        if parts.is_empty() {
            let values = device.dequantize(&checkpoint.load(&device, info.name())?, Format::F32)?.to_vec::<f32>()?;
            parts.push((info.name().into(), Dtype::F32, info.dims().into(), bytemuck::pod_collect_to_vec(&values)));
        }
        tensors.extend(parts);
    }
    let views =
        tensors.iter().map(|(name, dtype, dims, bytes)| (name, TensorView::new(*dtype, dims.clone(), bytes).unwrap()));
    fs::write(folder.path().join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    Ok(())
}

#[test]
fn a_quantized_model_has_the_logits_of_its_values() -> Result<()> {
    let schemes = [
        json!({"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": true, "sym": false}),
        json!({"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": true}),
        json!({"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}),
    ];
    let (tokens, mut random) = (recorded::<u32>("logits.safetensors", "tokens"), fastrand::Rng::with_seed(0));
    for scheme in schemes {
        let method = scheme["quant_method"].as_str().unwrap();
        let [packed, plain] =
            [json!({"quantization_config": scheme}), json!({})].map(|keys| edited(FAMILY, "config.json", keys));
        rewrite(&data(FAMILY), &packed, |name, dims| {
            let Some(module) = name.strip_suffix("_proj.weight") else { return Vec::new() };
            let mut parts = quantized(method, [dims[0], dims[1]], &mut random);
            parts.iter_mut().for_each(|(name, ..)| *name = format!("{module}_proj.{name}"));
            parts
        })?;
        rewrite(packed.path(), &plain, |_, _| Vec::new())?;
        let expected = block_on(load(&cpu(), &plain, exact())?.logits(&tokens, 0))?;
        for device in devices() {
            let error = relative_error(&block_on(load(&device, &packed, exact())?.logits(&tokens, 0))?, &expected);
            assert!(error < 3e-3, "{method} on {device:?}: {error}");
        }
    }
    Ok(())
}

#[test]
fn a_square_stack_of_experts_lies_as_its_neighbour_does() -> Result<()> {
    let dequantized = edited("gpt-oss", "config.json", json!({}));
    rewrite(&data("gpt-oss-mxfp4"), &dequantized, |_, _| Vec::new())?;
    let logits = block_on(load(&cpu(), &dequantized, exact())?.logits(&recorded("logits.safetensors", "tokens"), 0))?;
    assert!(relative_error(&logits, &recorded("logits.safetensors", "gpt-oss")) < 3e-3);
    Ok(())
}

#[test]
fn only_a_scale_of_activations_is_passed_over() -> Result<()> {
    let folder = edited("llama", "config.json", json!({}));
    let load_with = |dtype, scale: Option<&str>| {
        rewrite(&data("llama"), &folder, |name, dims| {
            let Some(module) = name.strip_suffix("up_proj.weight") else { return Vec::new() };
            let bytes = vec![1; dims[0] * dims[1] * Dtype::bitsize(&dtype) / 8];
            let scale = scale.map(|scale| stored(&format!("{module}up_proj.{scale}"), Dtype::F32, &[1], || 2.0_f32));
            scale.into_iter().chain([(name.into(), dtype, dims.into(), bytes)]).collect()
        })?;
        load(&cpu(), &folder, exact())
    };
    load_with(Dtype::BF16, Some("input_scale"))?;
    for scale in ["weight_scale", "_pre_quant_scale", "weight_zero_point"] {
        assert_refused(load_with(Dtype::BF16, Some(scale)), scale);
    }
    assert_refused(load_with(Dtype::I8, None), "has no scale");
    Ok(())
}
