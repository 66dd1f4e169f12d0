//! `config.json`, with the meanings and the defaults that transformers gives its keys.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::settings::Settings;
use super::{Biases, Config, ExpertsConfig, Family, LayerConfig, RopeConfig};
use super::{GPT_OSS_CLAMP, NO_ROPE_INTERVAL, YARN_BETAS};
use crate::{Result, RopeLayout, RopeScaling};

const FAMILIES: [(&str, Family); 7] = [
    ("llama", Family::Llama),
    ("mistral", Family::Mistral),
    ("smollm3", Family::SmolLm3),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("qwen3_moe", Family::Qwen3Moe),
    ("gpt_oss", Family::GptOss),
];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

impl Config {
    pub fn from_transformers(json: Map<String, Value>) -> Result<Self> {
        let mut keys = Settings::new("config.json's ".into(), json);
        let family = Family::named(&keys.require::<String>("model_type")?, &FAMILIES)?;
        check_classes(&mut keys)?;
        keys.expect("hidden_act", "silu")?;
        keys.expect("use_qk_norm", family.norms_heads())?;
        keys.expect("is_causal", true)?;
        keys.ignore(&["output_router_logits", "experts_per_token"]);

        let (is_gpt_oss, context) = (family == Family::GptOss, context(&mut keys)?);
        let (width, heads) = (keys.size("hidden_size")?, keys.size("num_attention_heads")?);
        let mlp_width = keys.size("intermediate_size")?;
        let (is_qwen2, attention) = (family == Family::Qwen2, keys.take("attention_bias")?.unwrap_or(is_gpt_oss));
        let mlp = keys.take("mlp_bias")?.unwrap_or(is_gpt_oss);
        let mut clamp = is_gpt_oss.then_some(GPT_OSS_CLAMP);
        for (value, key) in clamp.iter_mut().flatten().zip(["swiglu_limit", "swiglu_alpha"]) {
            *value = keys.take(key)?.unwrap_or(*value);
        }
        let config = Self {
            family,
            vocabulary: keys.size("vocab_size")?,
            context,
            width,
            heads,
            kv_heads: keys.take_size("num_key_value_heads")?.unwrap_or(heads),
            head_dim: keys.take_size("head_dim")?.unwrap_or(width / heads),
            mlp_width,
            epsilon: keys.take("rms_norm_eps")?.unwrap_or(if is_gpt_oss { 1e-5 } else { 1e-6 }),
            rope: rope(&mut keys, family, context)?,
            clamp,
            is_tied: keys.take("tie_word_embeddings")?.unwrap_or(family == Family::SmolLm3),
            biases: Biases { qkv: attention || is_qwen2, output: attention && !is_qwen2, mlp },
            layers: layers(&mut keys, family, mlp_width)?,
        };
        keys.finish().map(|()| config)
    }
}

/// A classifier, or a model with code of its own, has its family's `model_type` too.
fn check_classes(keys: &mut Settings) -> Result<()> {
    let is_known = |class: &str| {
        FAMILIES.iter().any(|(name, _)| class.eq_ignore_ascii_case(&format!("{}ForCausalLM", name.replace('_', ""))))
    };
    let classes: Vec<String> = keys.take("architectures")?.unwrap_or_default();
    let is_runnable = classes.is_empty() || classes.iter().any(|class| is_known(class));
    if is_runnable { Ok(()) } else { Err(keys.unsupported("architectures", classes)) }
}

/// Qwen's models for a million tokens have the usual attention up to the length that they were first trained for.
fn context(keys: &mut Settings) -> Result<usize> {
    let longest = keys.size("max_position_embeddings")?;
    let Some(mut chunked) = keys.nested("dual_chunk_attention_config")? else { return Ok(longest) };
    Ok(longest.min(chunked.size("original_max_position_embeddings")?))
}

fn rope(keys: &mut Settings, family: Family, context: usize) -> Result<RopeConfig> {
    keys.expect("partial_rotary_factor", 1.0)?;
    let usual_base = match family {
        Family::GptOss => 150_000.0,
        Family::SmolLm3 => 2_000_000.0,
        _ => 10_000.0,
    };
    // transformers 5 writes the second. Earlier versions write the first, and model cards tell users to add it.
    let (older, mut newer) = (keys.nested("rope_scaling")?, keys.nested("rope_parameters")?);
    let newer_base = newer.as_mut().map_or(Ok(None), |newer| newer.take("rope_theta"))?;
    let base = newer_base.or(keys.take("rope_theta")?).unwrap_or(usual_base);
    let mut rope = match older.or(newer) {
        Some(rope) => rope,
        None if family == Family::GptOss => return Err(keys.unsupported("rope_parameters", Value::Null)),
        None => return Ok(RopeConfig { base, layout: RopeLayout::Halves, scaling: None }),
    };
    rope.expect("partial_rotary_factor", 1.0)?;
    let original_context = rope.take_size("original_max_position_embeddings")?.unwrap_or(context);
    let scaling = match rope.take::<String>("rope_type")?.or(rope.take("type")?).as_deref() {
        None | Some("default") => None,
        Some("linear") => Some(RopeScaling::Linear { factor: rope.require("factor")? }),
        Some("llama3") => Some(RopeScaling::Llama3 {
            factor: rope.require("factor")?,
            low_freq_factor: rope.require("low_freq_factor")?,
            high_freq_factor: rope.require("high_freq_factor")?,
            original_context,
        }),
        Some("yarn") => Some(yarn(&mut rope, original_context)?),
        Some(other) => return Err(rope.unsupported("rope_type", other)),
    };
    let base = rope.take("rope_theta")?.unwrap_or(base);
    rope.finish().map(|()| RopeConfig { base, layout: RopeLayout::Halves, scaling })
}

fn yarn(rope: &mut Settings, original_context: usize) -> Result<RopeScaling> {
    let factor: f64 = rope.require("factor")?;
    // DeepSeek's Qwen3 has this key of vLLM's, which transformers passes over.
    let multiplied = rope.take::<f64>("attn_factor")?.map(|by| by * (0.1 * factor.max(1.0).ln() + 1.0));
    Ok(RopeScaling::Yarn {
        factor,
        original_context,
        beta_fast: rope.take("beta_fast")?.unwrap_or(YARN_BETAS[0]),
        beta_slow: rope.take("beta_slow")?.unwrap_or(YARN_BETAS[1]),
        truncate: rope.take("truncate")?.unwrap_or(true),
        attention_factor: rope.take("attention_factor")?.or(multiplied),
    })
}

fn layers(keys: &mut Settings, family: Family, mlp_width: usize) -> Result<Vec<LayerConfig>> {
    let count = keys.layer_count("num_hidden_layers")?;
    let (mut rope_flags, mut no_rope_interval) = (None::<Vec<u8>>, usize::MAX);
    if family == Family::SmolLm3 {
        rope_flags = keys.by_layer("no_rope_layers", count)?;
        no_rope_interval = keys.take_size("no_rope_layer_interval")?.unwrap_or(NO_ROPE_INTERVAL);
    }
    let experts = experts(keys, family, mlp_width)?;
    let (dense_layers, sparse_step): (Vec<usize>, _) =
        (keys.take("mlp_only_layers")?.unwrap_or_default(), keys.take_size("decoder_sparse_step")?.unwrap_or(1));

    let (window, types) = (window(keys, family)?, keys.by_layer::<LayerType>("layer_types", count)?);
    let first_sliding = keys.take("max_window_layers")?.unwrap_or(28);
    let layer = |index: usize| {
        let is_every = |interval| (index + 1).is_multiple_of(interval);
        let has_rope = rope_flags.as_ref().map_or(!is_every(no_rope_interval), |flags| flags[index] != 0);
        let slides = match (family, &types) {
            (Family::Llama | Family::Mistral, None) | (Family::Qwen3Moe, _) => true,
            (_, Some(types)) => types[index] == LayerType::SlidingAttention,
            (Family::Qwen2 | Family::Qwen3, None) => index >= first_sliding,
            (Family::SmolLm3, None) => !has_rope,
            (Family::GptOss, None) => !is_every(2),
        };
        let is_sparse = is_every(sparse_step) && !dense_layers.contains(&index);
        LayerConfig { window: window.filter(|_| slides), has_rope, experts: experts.filter(|_| is_sparse) }
    };
    Ok((0..count).map(layer).collect())
}

fn window(keys: &mut Settings, family: Family) -> Result<Option<usize>> {
    let usual = match family {
        Family::Llama if !keys.has("use_sliding_window") => return Ok(None),
        Family::Llama => keys.expect("use_sliding_window", false).map(|()| None)?,
        Family::SmolLm3 => None,
        Family::GptOss => Some(128),
        _ => Some(4096),
    };
    if !matches!(family, Family::Mistral | Family::GptOss) && keys.take("use_sliding_window")? != Some(true) {
        keys.ignore(&["sliding_window"]);
        return Ok(None);
    }
    if keys.has("sliding_window") { keys.take_size("sliding_window") } else { Ok(usual) }
}

fn experts(keys: &mut Settings, family: Family, mlp_width: usize) -> Result<Option<ExpertsConfig>> {
    let (width, renormalizes) = match family {
        Family::Qwen3Moe => (keys.size("moe_intermediate_size")?, keys.take("norm_topk_prob")?.unwrap_or(false)),
        Family::GptOss => (mlp_width, true),
        _ => return Ok(None),
    };
    let count = match [keys.take_size("num_local_experts")?, keys.take_size("num_experts")?] {
        [Some(count), _] | [_, Some(count)] => count,
        _ => keys.size("num_experts")?,
    };
    Ok(Some(ExpertsConfig { count, top: keys.size("num_experts_per_tok")?, width, renormalizes }))
}
