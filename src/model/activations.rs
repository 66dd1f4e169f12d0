//! What passes between a decoder's ops, and in which formats.

use std::ops::Range;

use super::config::Config;
use crate::{BackendKind, Device, Format, Result, Tensor};

/// The residual stream, the router's logits and the model's own are always f32.
#[derive(Clone, Copy, Debug)]
pub(super) struct Precision {
    /// What a norm or attention gives a matmul. The norm's weight or the cache's values bound it, so f16 is safe.
    pub normed: Format,
    /// What the gate gives the down projection, which in some models is past the range of f16.
    pub gated: Format,
    /// The queries, keys and values.
    pub projected: Format,
    pub cache: Format,
}

impl Precision {
    pub fn new(backend: BackendKind, activations: Option<Format>, cache: Option<Format>) -> Self {
        let [normed, gated, projected] = match backend {
            BackendKind::Cpu => [Format::F32; 3],
            // Its matrix instructions take only f16.
            BackendKind::WebGpu => [Format::F16, Format::BF16, Format::F32],
            _ => [Format::BF16; 3],
        };
        let projected = activations.filter(|format| format.is_plain_float()).unwrap_or(projected);
        Self {
            normed: activations.unwrap_or(normed),
            gated: activations.unwrap_or(gated),
            projected,
            cache: cache.unwrap_or(if projected == Format::BF16 { Format::BF16 } else { Format::F16 }),
        }
    }
}

/// A row for each of some tokens. Every layer uses the same memory.
#[derive(Clone, Debug)]
pub(super) struct Activations {
    pub ids: Tensor,
    pub positions: Tensor,
    /// None of the tokens sees more keys. Attention shares out its work by that.
    pub reach: usize,
    pub residual: Tensor,
    /// What attention or an MLP has made, which the next norm adds to the residual.
    pub update: Tensor,
    pub has_update: bool,
    pub normed: Tensor,
    pub qkv: Tensor,
    pub attended: Tensor,
    /// `attended` again, if the matmuls take quantized activations.
    pub quantized: Option<Tensor>,
    pub gated: Tensor,
    pub router_logits: Tensor,
}

impl Activations {
    pub fn new(device: &Device, config: &Config, precision: Precision, tokens: usize) -> Result<Self> {
        let Precision { normed, gated, projected, .. } = precision;
        let (zeros, widths) = (|format, cols| device.zeros(format, [tokens, cols]), config.qkv_widths());
        let experts = config.layers.iter().find_map(|layer| layer.experts);
        let is_dense = config.layers.iter().any(|layer| layer.experts.is_none());
        Ok(Self {
            ids: device.zeros(Format::I32, [1, tokens])?,
            positions: device.zeros(Format::I32, [1, tokens])?,
            reach: if tokens == 1 { Self::reach_at(0) } else { usize::MAX },
            residual: zeros(Format::F32, config.width)?,
            update: zeros(Format::F32, config.width)?,
            has_update: false,
            normed: zeros(normed, config.width)?,
            qkv: zeros(projected, widths.iter().sum())?,
            attended: zeros(if normed.is_plain_float() { normed } else { projected }, widths[0])?,
            quantized: (!normed.is_plain_float()).then(|| zeros(normed, widths[0])).transpose()?,
            gated: zeros(gated, if is_dense { config.mlp_width } else { 0 })?,
            router_logits: zeros(Format::F32, experts.map_or(0, |experts| experts.count))?,
        })
    }

    /// The reach of a step. It seldom changes, since each needs a recording of its own.
    pub fn reach_at(position: usize) -> usize {
        (position + 1).next_power_of_two().max(256)
    }

    pub fn tokens(&self) -> usize {
        self.ids.shape().cols()
    }

    /// Those of some of the tokens, in the same memory.
    pub fn slice(&self, tokens: Range<usize>) -> Result<Self> {
        let rows = |tensor: &Tensor| tensor.slice_rows(tokens.clone());
        Ok(Self {
            ids: self.ids.slice_cols(tokens.clone())?,
            positions: self.positions.slice_cols(tokens.clone())?,
            reach: self.reach,
            residual: rows(&self.residual)?,
            update: rows(&self.update)?,
            has_update: self.has_update,
            normed: rows(&self.normed)?,
            qkv: rows(&self.qkv)?,
            attended: rows(&self.attended)?,
            quantized: self.quantized.as_ref().map(rows).transpose()?,
            gated: rows(&self.gated)?,
            router_logits: rows(&self.router_logits)?,
        })
    }

    /// Brings the residual up to date, and leaves its norm in `normed`.
    pub fn normalize(&mut self, device: &Device, weight: &Tensor, epsilon: f32) -> Result<()> {
        let norm = match std::mem::take(&mut self.has_update) {
            true => device.rms_norm(&self.update, weight, epsilon).add_to(&mut self.residual),
            false => device.rms_norm(&self.residual, weight, epsilon),
        };
        norm.run_into(&mut self.normed)
    }
}
