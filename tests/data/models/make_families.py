"""Writes a tiny random model of each family, as a folder and as a GGUF file, and transformers' f32 logits for it.

Needs torch, transformers and gguf.
"""

import json
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
SIZES = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"rope_theta": 500.0, "original_max_position_embeddings": 256}
EXPERTS: dict[str, object] = {"num_local_experts": 4, "num_experts_per_tok": 2}
YARN = {"rope_type": "yarn", "factor": 4.0, **SHORT}
# Each folder's type, its architecture in GGUF if that can hold it, and its settings.
FAMILIES: dict[str, tuple[str, str | None, dict[str, object]]] = {
    "llama": ("llama", "llama", {"rope_parameters": LLAMA3 | SHORT, "head_dim": 16}),
    "mistral": ("mistral", None, {"sliding_window": 5}),
    "smollm3": (
        "smollm3",
        "smollm3",
        {"num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    ),
    "qwen2": (
        "qwen2",
        "qwen2",
        {"tie_word_embeddings": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "qwen2-sliding": ("qwen2", None, {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "qwen3": ("qwen3", "qwen3", {"head_dim": 16, "rope_parameters": YARN}),
    "qwen3-moe": ("qwen3_moe", "qwen3moe", EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", None, EXPERTS | {"moe_intermediate_size": 32, "mlp_only_layers": [0]}),
    "gpt-oss": (
        "gpt_oss",
        "gpt-oss",
        EXPERTS
        | {"intermediate_size": 32, "head_dim": 8, "sliding_window": 5, "rope_parameters": YARN | {"truncate": False}},
    ),
}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
# gpt-oss's experts are e2m1 values times this power of two, so that MXFP4 holds them exactly.
EXPONENT = -3


def is_gpt_oss_stack(model: transformers.PreTrainedModel, name: str) -> bool:
    return model.config.model_type == "gpt_oss" and name.endswith("_proj")


@torch.no_grad()
def random_model(kind: str, settings: dict[str, object]) -> transformers.PreTrainedModel:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter) * (0.25 if parameter.dim() > 1 else 1.0)
        if is_gpt_oss_stack(model, name):
            values = E2M1[torch.randint(16, parameter.shape)] * 2.0**EXPONENT
        parameter.copy_(values.bfloat16())
    return model


def start_gguf(path: Path, architecture: str, config: transformers.PretrainedConfig) -> gguf.GGUFWriter:
    out, rope = gguf.GGUFWriter(path, architecture), config.rope_parameters
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_rope_freq_base(rope["rope_theta"])
    if head_dim := getattr(config, "head_dim", None):
        out.add_key_length(head_dim)
        out.add_value_length(head_dim)
    if rope["rope_type"] in ("linear", "yarn"):
        out.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        out.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        out.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if experts := getattr(config, "num_local_experts", None):
        out.add_expert_count(experts)
        out.add_expert_used_count(config.num_experts_per_tok)
        out.add_expert_feed_forward_length(getattr(config, "moe_intermediate_size", config.intermediate_size))
    if architecture == "gpt-oss":
        out.add_sliding_window(config.sliding_window)
    return out


def gguf_tensors(model: transformers.PreTrainedModel, architecture: str) -> dict[str, torch.Tensor]:
    """With transformers' names, but laid out as llama.cpp takes them."""
    config, tensors = model.config, {}
    for name, values in model.named_parameters():
        heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}.get(name.split(".")[-2])
        if heads and architecture in ("llama", "smollm3"):
            values = values.reshape(heads, 2, -1, config.hidden_size).transpose(1, 2).reshape(values.shape)
        if is_gpt_oss_stack(model, name):
            values = values.mT
        if ".experts." in name or name.endswith("sinks"):
            name = name.replace("_bias", ".bias") if name.endswith("_bias") else f"{name}.weight"
        if "gate_up" in name:
            halves = (values[:, ::2], values[:, 1::2]) if architecture == "gpt-oss" else values.chunk(2, dim=1)
            tensors[name.replace("gate_up", "gate")], tensors[name.replace("gate_up", "up")] = halves
        else:
            tensors[name] = values
    return tensors


@torch.no_grad()
def finish_gguf(out: gguf.GGUFWriter, model: transformers.PreTrainedModel) -> None:
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == out.arch)
    names = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers)
    types = gguf.GGMLQuantizationType
    for name, values in gguf_tensors(model, out.arch).items():
        is_matrix = values.dim() > 1 and name.endswith("weight")
        stored = (
            types.F32 if not is_matrix else types.MXFP4 if out.arch == "gpt-oss" and values.dim() == 3 else types.BF16
        )
        codes = gguf.quantize(values.contiguous().numpy(), stored)
        assert np.array_equal(gguf.dequantize(codes, stored), values.numpy())
        out.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), codes, raw_dtype=stored)
    if model.config.rope_parameters["rope_type"] == "llama3":
        scaled, base = model.model.rotary_emb.inv_freq.float(), model.config.rope_parameters["rope_theta"]
        out.add_tensor("rope_freqs.weight", (base ** -(torch.arange(len(scaled)) / len(scaled)) / scaled).numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def write_folder(folder: Path, model: transformers.PreTrainedModel) -> None:
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def pack_as_published(source: Path, folder: Path) -> None:
    """gpt-oss with its experts in MXFP4."""
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        values = tensors.pop(name).mT.float() / 2.0**EXPONENT
        codes = (values[..., None] == E2M1).byte().argmax(-1).byte().unflatten(-1, (-1, 32))
        tensors[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).contiguous()
        tensors[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 + EXPONENT, dtype=torch.uint8)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


@torch.no_grad()
def main() -> None:
    tokens = torch.randint(32, (1, 24), generator=torch.Generator().manual_seed(0))
    logits = {"tokens": tokens[0].int()}
    for name, (kind, architecture, settings) in FAMILIES.items():
        model = random_model(kind, settings)
        logits[name] = model(tokens).logits[0]
        if architecture:
            finish_gguf(start_gguf(HERE / f"{name}.gguf", architecture, model.config), model)
        write_folder(HERE / name, model)
    pack_as_published(HERE / "gpt-oss", HERE / "gpt-oss-mxfp4")
    save_file(logits, HERE / "logits.safetensors")


if __name__ == "__main__":
    main()
