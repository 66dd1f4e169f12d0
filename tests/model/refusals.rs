//! What is refused before any weight is read.

use pollster::block_on;
use serde_json::{Value, json};
use tilemul::model::{ModelOptions, Source};
use tilemul::{Checkpoint, ErrorKind, Format, Result};

use crate::present::devices;
use crate::support::{assert_refused, cpu, data, edited, load, renamed};

fn open_with(family: &str, keys: Value) -> Result<()> {
    let folder = edited(family, "config.json", keys);
    block_on(Source::new(&Checkpoint::open(folder.path())?)).map(drop)
}

#[test]
fn a_config_that_would_be_run_wrongly_is_refused_by_its_key() {
    let configs = [
        (json!({"model_type": "gemma2"}), "\"gemma2\" is not supported"),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "architectures"),
        (json!({"hidden_act": "gelu"}), "hidden_act is \"gelu\""),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "\"longrope\""),
        (json!({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 0.7}}), "rope_scaling.mscale"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"attn_logit_softcapping": 50}), "attn_logit_softcapping"),
        (json!({"residual_multiplier": 0.22}), "residual_multiplier"),
        (json!({"rope_interleaved": true}), "rope_interleaved"),
        (json!({"num_attention_heads": 0}), "num_attention_heads"),
        (json!({"num_key_value_heads": 3}), "4 heads can't share 3"),
        (json!({"hidden_size": null}), "hidden_size is missing"),
        (json!({"num_hidden_layers": 4_000_000_000_u32}), "past the limit"),
        (json!({"num_hidden_layers": 3}), "lacks the tensor model.layers.2."),
        (json!({"num_hidden_layers": 1}), "model.layers.1.input_layernorm.weight, for which"),
        (json!({"attention_bias": true}), "q_proj.bias"),
        (json!({"intermediate_size": 48}), "is [64, 32], but the model's config makes it [48, 32]"),
    ];
    for (keys, words) in configs {
        assert_refused(open_with("llama", keys), words);
    }
    assert_refused(open_with("qwen3-moe", json!({"num_experts_per_tok": 5})), "5 of 4 experts");
    assert_refused(open_with("qwen2", json!({"tie_word_embeddings": false})), "lm_head.weight");
    assert_refused(open_with("qwen3-moe", json!({"shared_expert_intermediate_size": 64})), "shared_expert");
}

#[test]
fn notes_and_settings_that_are_off_are_passed_over() -> Result<()> {
    let notes = json!({"unsloth_version": "2025.1", "is_llama_config": true, "_attn_implementation_autoset": true});
    open_with("llama", notes)?;
    open_with("llama", json!({"rope_interleaved": false, "attention_dropout": 0.1, "partial_rotary_factor": 1}))?;
    open_with("qwen3-moe", json!({"shared_expert_intermediate_size": 0, "use_qk_norm": true, "max_window_layers": 48}))
}

#[test]
fn a_gguf_file_is_held_to_the_same() -> Result<()> {
    let changes = [
        ("qwen3", "gemma3", "\"gemma3\" is not supported"),
        ("qwen3.rope.freq_base", "qwen3.attn_logit_softcapping", "qwen3.attn_logit_softcapping is 500"),
        ("yarn", "longrope", "\"longrope\""),
        ("output.weight", "cls.output.weight", "cls.output.weight"),
    ];
    for (old, new, words) in changes {
        let file = renamed("qwen3.gguf", old, new);
        assert_refused(block_on(Source::new(&Checkpoint::from_bytes(&file, None)?)), words);
    }
    Ok(())
}

#[test]
fn a_model_too_large_for_the_device_is_refused_before_it_is_read() -> Result<()> {
    let checkpoint = Checkpoint::open(data("llama"))?;
    let source = block_on(Source::new(&checkpoint))?;
    for device in devices() {
        let loading = ModelOptions::new().context(1 << 34).load(&device, &source, |_, _| panic!("a weight was read"));
        let refusal = block_on(loading).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
        assert!(refusal.to_string().contains("a context of 17179869184 tokens 4398.05 GB"), "{refusal}");
        load(&device, data("llama"), ModelOptions::new())?;
    }
    Ok(())
}

#[test]
fn a_format_that_would_round_everything_to_zero_is_refused() {
    assert_refused(load(&cpu(), data("llama"), ModelOptions::new().format(Format::INT8)), "int8-g32");
    assert_refused(load(&cpu(), data("llama"), ModelOptions::new().activations(Format::INT8)), "a norm gives");
}
