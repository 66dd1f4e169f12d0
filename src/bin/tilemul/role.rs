//! Which of a model's tensors are worth quantizing.

use tilemul::TensorInfo;

/// What a tensor is to a model, as far as its name, shape and type tell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A float matrix that a layer multiplies by, or a stack of them.
    Matrix,
    Quantized,
    Embedding,
    /// It picks experts, so a small error changes which run.
    Router,
    Vector,
    Other,
}

impl Role {
    pub fn of(info: &TensorInfo) -> Self {
        let name = info.name().to_lowercase();
        let parts: Vec<&str> = name.split(['.', '/']).collect();
        let is_within = |modules: &[&str]| parts.iter().any(|part| modules.contains(part));
        let is_expert = name.contains("experts.");
        match info.format() {
            _ if info.dims().len() < 2 || name.ends_with("bias") => Self::Vector,
            _ if name.contains("embed") || name.contains("embd") || is_within(&["wte", "wpe", "emb"]) => {
                Self::Embedding
            }
            _ if ["shared.weight", "relative_attention_bias.weight"].iter().any(|end| name.ends_with(end)) => {
                Self::Embedding
            }
            _ if name.contains("router") || name.contains("ffn_gate_inp") || is_within(&["shared_expert_gate"]) => {
                Self::Router
            }
            _ if parts.len() > 2 && is_within(&["gate"]) && !is_expert => Self::Router,
            Some(format) if format.block().is_some() => Self::Quantized,
            Some(format) if format.is_plain_float() && info.dims().len() <= 3 => Self::Matrix,
            _ => Self::Other,
        }
    }
}
