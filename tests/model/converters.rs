//! What other releases and options of llama.cpp's converter write.

use pollster::block_on;
use tilemul::checkpoint::GgufValue;
use tilemul::model::Source;
use tilemul::{Checkpoint, Format, Result};

use crate::gguf_writer::{array, file, string, value};
use crate::support::{assert_refused, cpu, data, exact, recorded, relative_error};

const U32: u32 = 4;
const F32: u32 = 6;
const BOOL: u32 = 7;

/// The error in a family's logits, from its GGUF file with more keys, and with the queries, keys and values fused.
fn error_with(family: &str, more: &[(&str, Vec<u8>)]) -> Result<f32> {
    let (original, device) = (Checkpoint::open(data(&format!("{family}.gguf")))?, cpu());
    let stored = |given| match given {
        GgufValue::Integer(number) => value(U32, &(number as u32).to_le_bytes()),
        GgufValue::F32(number) => value(F32, &number.to_le_bytes()),
        GgufValue::Text(text) => value(8, &string(&text)),
        other => panic!("{other:?}"),
    };
    let keys = Vec::from_iter(original.gguf_metadata().map(|(key, given)| (key.to_string(), stored(given))));
    let keys = Vec::from_iter(keys.iter().map(|(key, bytes)| (key.as_str(), bytes.clone())).chain(more.to_vec()));

    let mut tensors = Vec::new();
    for info in original.tensors().filter(|info| !["_k.", "_v."].iter().any(|part| info.name().contains(part))) {
        let parts = if info.name().contains("_q.") { &["_q.", "_k.", "_v."][..] } else { &["_q."] };
        let (mut dims, mut values) = (Vec::from_iter(info.dims().iter().map(|&size| size as u64)), Vec::new());
        for part in parts {
            let tensor = original.load(&device, &info.name().replace("_q.", part))?;
            values.extend(device.dequantize(&tensor, Format::F32)?.to_vec::<f32>()?);
        }
        dims[0] = values.len() as u64 / dims[1..].iter().product::<u64>();
        tensors.push((info.name().replace("_q.", "_qkv."), dims, values));
    }
    let tensors =
        tensors.iter().map(|(name, dims, values)| (name.as_str(), 0, &dims[..], bytemuck::cast_slice(values)));
    let bytes = file(&keys, &Vec::from_iter(tensors));
    let checkpoint = Checkpoint::from_bytes(&bytes, None)?;
    let mut model = block_on(exact().load(&device, &block_on(Source::new(&checkpoint))?, |_, _| {}))?;
    let logits = block_on(model.logits(&recorded("logits.safetensors", "tokens"), 0))?;
    Ok(relative_error(&logits, &recorded("logits.safetensors", family)))
}

#[test]
fn keys_that_spell_out_the_usual_change_no_logit() -> Result<()> {
    let (one, unit) = (value(U32, &1_u32.to_le_bytes()), value(F32, &1_f32.to_le_bytes()));
    let additions = [
        ("qwen2", "qwen2.pooling_type", one.clone()),
        ("smollm3", "smollm3.attention.rope_pattern", array(BOOL, 4, &[1, 1, 1, 0])),
        ("qwen3", "qwen3.rope.scaling.yarn_truncate", value(BOOL, &[1])),
        ("qwen3", "qwen3.rope.scaling.yarn_ext_factor", unit),
        ("qwen3", "qwen3.rope.scaling.yarn_attn_factor", value(F32, &0.88_f32.to_le_bytes())),
        ("qwen3-moe", "qwen3moe.expert_gating_func", one),
        ("gpt-oss", "gpt-oss.rope.scaling.yarn_truncate", value(BOOL, &[0])),
    ];
    for (family, key, given) in additions {
        assert!(error_with(family, &[(key, given)])? < 3e-3, "{key}");
    }
    Ok(())
}

#[test]
fn other_values_are_followed_or_refused() -> Result<()> {
    assert!(error_with("smollm3", &[("smollm3.attention.rope_pattern", array(BOOL, 4, &[0, 1, 1, 1]))])? > 0.05);
    assert!(error_with("qwen3", &[("qwen3.rope.scaling.yarn_truncate", value(BOOL, &[0]))])? > 3e-3);
    let sigmoid = [("qwen3moe.expert_gating_func", value(U32, &2_u32.to_le_bytes()))];
    assert_refused(error_with("qwen3-moe", &sigmoid), "expert_gating_func is 2");
    Ok(())
}
