//! The keys of published models' configs, on the small models.

use pollster::block_on;
use serde_json::{Value, json};
use tilemul::model::Source;
use tilemul::{Checkpoint, Result};

use crate::support::{cpu, edited, exact, load, recorded, relative_error};

fn logits_with(family: &str, keys: Value) -> Result<Vec<f32>> {
    let folder = edited(family, "config.json", keys);
    block_on(load(&cpu(), &folder, exact())?.logits(&recorded("logits.safetensors", "tokens"), 0))
}

#[test]
fn the_spellings_of_published_configs_change_no_logit() -> Result<()> {
    let llama3 = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 256});
    let yarn = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256});
    let configs = [
        ("llama", json!({"rope_parameters": null, "rope_scaling": llama3, "rope_theta": 500, "pretraining_tp": 1})),
        ("llama", json!({"use_sliding_window": false, "sliding_window": 5, "max_window_layers": 0})),
        ("mistral", json!({"rope_parameters": null, "rope_theta": 1e4, "head_dim": null, "attention_bias": false})),
        ("qwen2", json!({"layer_types": null, "sliding_window": 5, "max_window_layers": 0, "use_mrope": false})),
        ("qwen2", json!({"attention_bias": true, "attention_config": {}})),
        ("qwen3", json!({"rope_parameters": {"rope_type": "default", "rope_theta": 500}, "rope_scaling": yarn})),
        ("qwen3-moe", json!({"num_local_experts": null, "num_experts": 4, "qkv_bias": false, "rope_scaling": null})),
        ("gpt-oss", json!({"experts_per_token": 2, "initial_context_length": 256, "swiglu_limit": 7})),
    ];
    for (family, keys) in configs {
        let error = relative_error(&logits_with(family, keys.clone())?, &recorded("logits.safetensors", family));
        assert!(error < 3e-3, "{keys}: {error}");
    }
    Ok(())
}

#[test]
fn deepseeks_attn_factor_takes_back_the_gain_of_yarn() -> Result<()> {
    let with = |key: &str, value: f64| {
        let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, key: value});
        logits_with("qwen3", json!({"rope_scaling": yarn}))
    };
    assert!(relative_error(&with("attn_factor", 0.8782488562869419)?, &with("attention_factor", 1.0)?) < 1e-5);
    Ok(())
}

#[test]
fn the_context_ends_where_chunked_attention_would_start() -> Result<()> {
    let chunks = json!({"chunk_size": 512, "local_size": 16, "original_max_position_embeddings": 512});
    let folder = edited("qwen2", "config.json", json!({"dual_chunk_attention_config": chunks}));
    assert_eq!(block_on(Source::new(&Checkpoint::open(&folder)?))?.context(), 512);
    Ok(())
}
