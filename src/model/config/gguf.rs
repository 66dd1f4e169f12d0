//! A GGUF file's keys. Much that `config.json` spells out follows there from the architecture's name.

use serde_json::Value;

use super::settings::Settings;
use super::{Biases, Config, ExpertsConfig, Family, LayerConfig, RopeConfig};
use super::{GPT_OSS_CLAMP, NO_ROPE_INTERVAL, YARN_BETAS};
use crate::checkpoint::GgufValue;
use crate::{Checkpoint, Result, RopeLayout, RopeScaling};

/// Mistral's files say `llama`.
const FAMILIES: [(&str, Family); 6] = [
    ("llama", Family::Llama),
    ("smollm3", Family::SmolLm3),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("qwen3moe", Family::Qwen3Moe),
    ("gpt-oss", Family::GptOss),
];

const SOFTMAX: u32 = 1;

fn json(value: GgufValue) -> Value {
    match value {
        GgufValue::Bool(flag) => flag.into(),
        GgufValue::Integer(number) => i64::try_from(number).map_or(Value::from(number as f64), Value::from),
        GgufValue::F32(number) => number.into(),
        GgufValue::F64(number) => number.into(),
        GgufValue::Text(text) => text.into(),
        GgufValue::Array(values) => values.map(json).collect(),
    }
}

impl Config {
    pub fn from_gguf(file: &Checkpoint, architecture: &str) -> Result<Self> {
        let (family, prefix) = (Family::named(architecture, &FAMILIES)?, format!("{architecture}."));
        let own =
            file.gguf_metadata().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), json(value))));
        let mut keys = Settings::new(prefix.clone(), own.collect());

        let (is_gpt_oss, context) = (family == Family::GptOss, keys.size("context_length")?);
        let (width, heads) = (keys.size("embedding_length")?, keys.size("attention.head_count")?);
        let head_dim = keys.take_size("attention.key_length")?.unwrap_or(width / heads);
        keys.expect("attention.value_length", head_dim)?;
        keys.expect("rope.dimension_count", head_dim)?;
        keys.expect("attention.causal", true)?;

        let mlp_width = keys.size("feed_forward_length")?;
        let experts = experts(&mut keys, mlp_width)?;
        let window = is_gpt_oss.then(|| keys.size("attention.sliding_window")).transpose()?;
        let count = keys.layer_count("block_count")?;
        let rope_flags = keys.by_layer::<bool>("attention.rope_pattern", count)?;
        let has_usual_rope = |index: usize| family != Family::SmolLm3 || !(index + 1).is_multiple_of(NO_ROPE_INTERVAL);
        let layer = |index: usize| LayerConfig {
            window: window.filter(|_| index.is_multiple_of(2)),
            has_rope: rope_flags.as_ref().map_or(has_usual_rope(index), |flags| flags[index]),
            experts,
        };
        let config = Self {
            family,
            vocabulary: file.info("token_embd.weight")?.shape()?.rows(),
            context,
            width,
            heads,
            kv_heads: keys.take_size("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            mlp_width,
            epsilon: keys.require("attention.layer_norm_rms_epsilon")?,
            rope: rope(&mut keys, family, context)?,
            clamp: is_gpt_oss.then_some(GPT_OSS_CLAMP),
            is_tied: true,
            biases: Biases { qkv: is_gpt_oss || family == Family::Qwen2, output: false, mlp: is_gpt_oss },
            layers: (0..count).map(layer).collect(),
        };
        keys.finish().map(|()| config)
    }
}

fn experts(keys: &mut Settings, mlp_width: usize) -> Result<Option<ExpertsConfig>> {
    let Some(count @ 1..) = keys.take("expert_count")? else { return Ok(None) };
    keys.expect("expert_gating_func", SOFTMAX)?;
    let width = keys.take_size("expert_feed_forward_length")?.unwrap_or(mlp_width);
    let renormalizes = keys.take("expert_weights_norm")?.unwrap_or(true);
    Ok(Some(ExpertsConfig { count, top: keys.size("expert_used_count")?, width, renormalizes }))
}

fn rope(keys: &mut Settings, family: Family, context: usize) -> Result<RopeConfig> {
    let base = keys.take("rope.freq_base")?.unwrap_or(10_000.0);
    keys.expect("rope.freq_base_swa", base)?;
    keys.expect("rope.scaling.attn_factor", 1.0)?;
    keys.expect("rope.scaling.yarn_ext_factor", 1.0)?;
    // The converter writes either a gain or its multiplier there, and llama.cpp reads it for none of these families.
    keys.ignore(&["rope.scaling.yarn_attn_factor"]);
    let factor = keys.take("rope.scaling.factor")?.or(keys.take("rope.scale_linear")?).filter(|&factor| factor != 0.0);
    let original_context = keys.take_size("rope.scaling.original_context_length")?.unwrap_or(context);
    let scaling = match keys.take::<String>("rope.scaling.type")?.as_deref() {
        Some("none") => None,
        None | Some("linear") => factor.map(|factor| RopeScaling::Linear { factor }),
        Some("yarn") => Some(RopeScaling::Yarn {
            factor: factor.unwrap_or(1.0),
            original_context,
            beta_fast: keys.take("rope.scaling.yarn_beta_fast")?.unwrap_or(YARN_BETAS[0]),
            beta_slow: keys.take("rope.scaling.yarn_beta_slow")?.unwrap_or(YARN_BETAS[1]),
            // Older files lack the key, and gpt-oss was trained without.
            truncate: keys.take("rope.scaling.yarn_truncate")?.unwrap_or(family != Family::GptOss),
            attention_factor: None,
        }),
        Some(other) => return Err(keys.unsupported("rope.scaling.type", other)),
    };
    // Converting these two reorders the rows of their query and key weights.
    let layout = if matches!(family, Family::Llama | Family::SmolLm3) { RopeLayout::Pairs } else { RopeLayout::Halves };
    Ok(RopeConfig { base, layout, scaling })
}
