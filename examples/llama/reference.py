"""Writes reference/: what Hugging Face transformers computes in f32, for tests.rs to compare with.

Run it with torch and transformers installed: python examples/llama/reference.py
"""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
TOKENS = 64
# tests.rs takes the same share of the vocabulary.
VOCABULARY_STEP = 256

# Tiny random models, for what SmolLM2 lacks: scaled RoPE, an untied output layer, a sliding window and biases.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}
VARIANTS: dict[str, dict[str, object]] = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "head_dim": 12},
    "mistral": {"sliding_window": 5},
    "qwen2": {"tie_word_embeddings": True},
}


def write_real_model(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer((HERE / "opticks.txt").read_text(), return_tensors="pt").input_ids[:, :TOKENS]
    output = model(tokens, labels=tokens)
    logits = output.logits[0, :, ::VOCABULARY_STEP].contiguous()
    save_file({"tokens": tokens[0].int(), "logits": logits}, folder / "smollm2.safetensors")
    continued = model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=6, do_sample=False)
    facts = {
        "transformers": transformers.__version__,
        "perplexity": output.loss.exp().item(),
        "prompt": PROMPT,
        "continued": tokenizer.decode(continued[0], skip_special_tokens=True),
    }
    (folder / "smollm2.json").write_text(json.dumps(facts, indent=2) + "\n")


def write_variant(folder: Path, kind: str) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=32,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        **VARIANTS[kind],
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for parameter in model.parameters():
        parameter.copy_((torch.randn_like(parameter) * (0.25 if parameter.dim() == 2 else 1.0)).bfloat16())
    tokens = torch.randint(32, (1, 24))
    save_file({"tokens": tokens[0].int(), "logits": model(tokens).logits[0]}, folder / f"{kind}.safetensors")
    model.bfloat16().save_pretrained(folder / kind)
    (folder / kind / "generation_config.json").unlink()


def main() -> None:
    folder = HERE / "reference"
    folder.mkdir(exist_ok=True)
    with torch.no_grad():
        write_real_model(folder)
        for kind in VARIANTS:
            write_variant(folder, kind)


if __name__ == "__main__":
    main()
