//! The parts of `config.json` that shape the computation.

use std::f32::consts::TAU;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::Value;

use crate::Outcome;

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    pub hidden_size: NonZeroUsize,
    pub intermediate_size: NonZeroUsize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<NonZeroUsize>,
    head_dim: Option<NonZeroUsize>,
    pub vocab_size: NonZeroUsize,
    pub rms_norm_eps: f32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    sliding_window: Option<NonZeroUsize>,
    #[serde(default)]
    use_sliding_window: bool,
    /// transformers 5 writes `rope_parameters`, and earlier versions the other two.
    rope_parameters: Option<Rope>,
    rope_scaling: Option<Rope>,
    rope_theta: Option<f32>,
    /// One id, or a list.
    #[serde(default)]
    eos_token_id: Value,
}

#[derive(Clone, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Rope {
    fn scale(&self, frequency: f32) -> Outcome<f32> {
        let required = |setting: Option<f32>| setting.ok_or("config.json lacks a setting of its RoPE scaling");
        match self.rope_type.as_deref().or(self.older_type.as_deref()) {
            None | Some("default") => Ok(frequency),
            // Slow waves are stretched, fast ones kept, and those between blended.
            Some("llama3") => {
                let (low, high) = (required(self.low_freq_factor)?, required(self.high_freq_factor)?);
                let turns = required(self.original_max_position_embeddings)? * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                Ok(frequency * (kept + (1.0 - kept) / required(self.factor)?))
            }
            Some(other) => Err(format!("this example has no RoPE scaling of type {other:?}").into()),
        }
    }
}

impl Config {
    pub fn parse(json: &str) -> Outcome<Self> {
        let config: Self =
            serde_json::from_str(json).map_err(|cause| format!("config.json is not a Llama model's: {cause}"))?;
        let Self { model_type, hidden_act, .. } = &config;
        let refusal = if !["llama", "mistral", "qwen2"].contains(&model_type.as_str()) {
            format!("this example runs llama, mistral and qwen2 models, not {model_type:?}")
        } else if hidden_act != "silu" {
            format!("this example's MLP uses silu, not {hidden_act:?}")
        } else if config.use_sliding_window {
            "this example has no sliding window for only some layers".into()
        } else if config.head_size() == 0 || config.head_size() % 2 == 1 {
            format!("RoPE can't turn heads of {} values", config.head_size())
        } else if !config.num_attention_heads.get().is_multiple_of(config.key_heads()) {
            format!("{} heads can't share {} key heads", config.num_attention_heads, config.key_heads())
        } else {
            return Ok(config);
        };
        Err(refusal.into())
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.map_or(self.hidden_size.get() / self.num_attention_heads, NonZeroUsize::get)
    }

    pub fn key_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads).get()
    }

    /// How many tokens each one attends to, itself included.
    pub fn reach(&self) -> usize {
        self.sliding_window.filter(|_| self.model_type == "mistral").map_or(usize::MAX, NonZeroUsize::get)
    }

    /// The radians that each pair of a head's values turns by, from one position to the next.
    pub fn rope_frequencies(&self) -> Outcome<Vec<f32>> {
        let rope = self.rope_parameters.clone().or_else(|| self.rope_scaling.clone()).unwrap_or_default();
        let (theta, pairs) = (rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0), self.head_size() / 2);
        (0..pairs).map(|pair| rope.scale(theta.powf(-(pair as f32) / pairs as f32))).collect()
    }

    pub fn ends_text(&self, token: u32) -> bool {
        self.eos_token_id == token || self.eos_token_id.as_array().is_some_and(|ids| ids.iter().any(|id| *id == token))
    }
}
