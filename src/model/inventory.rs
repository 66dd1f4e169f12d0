//! Which of a checkpoint's tensors plays each part, checked before any is read.

use std::collections::BTreeMap;

use super::config::{Config, ExpertsConfig, Family};
use crate::error::{ensure, error};
use crate::{Block, Checkpoint, Format, Result, TensorInfo};

/// A name in transformers, and in GGUF.
type Name = [&'static str; 2];

const QKV: [Name; 3] = [["self_attn.q_proj", "attn_q"], ["self_attn.k_proj", "attn_k"], ["self_attn.v_proj", "attn_v"]];
const FUSED_QKV: Name = ["self_attn.qkv_proj", "attn_qkv"];
const MLP: [Name; 3] = [["mlp.gate_proj", "ffn_gate"], ["mlp.up_proj", "ffn_up"], ["mlp.down_proj", "ffn_down"]];

/// The ways in which files name a layer's experts: the gate, the up projection unless that is joined to it, and the
/// down projection. A `*` stands for an expert's number.
const EXPERTS: [&[&str]; 6] = [
    &["mlp.experts.*.gate_proj", "mlp.experts.*.up_proj", "mlp.experts.*.down_proj"],
    &["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    &["mlp.experts.gate_proj", "mlp.experts.up_proj", "mlp.experts.down_proj"],
    &["mlp.switch_mlp.gate_proj", "mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"],
    &["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
    &["ffn_gate_up_exps", "ffn_down_exps"],
];

/// The ends of the names of tensors that can be left out: what follows from the config, and what would quantize the
/// activations or the cache.
const UNNEEDED: &str = ".inv_freq input_scale input_global_scale input_zero_point output_scale output_zero_point \
    activation_scale .q_scale .k_scale .v_scale .kv_scale .prob_scale .q_zero_point .k_zero_point .v_zero_point _amax";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Embedding,
    Linear,
    /// With the share of the experts that a token uses.
    Expert(f64),
    /// A norm, a bias or a router, which keeps its precision.
    Small,
}

#[derive(Debug)]
pub(super) struct Linear {
    pub weight: String,
    pub bias: Option<String>,
    pub outputs: usize,
    /// It is stored `[K, N]`.
    pub is_transposed: bool,
}

#[derive(Debug)]
pub(super) struct LayerNames {
    pub attention_norm: String,
    pub qkv: Vec<Linear>,
    pub head_norms: Option<[String; 2]>,
    pub sinks: Option<String>,
    pub output: Linear,
    pub mlp_norm: String,
    pub router: Option<Linear>,
    /// As in [`EXPERTS`].
    pub mlp: Vec<Linear>,
}

#[derive(Debug)]
pub(super) struct Inventory {
    pub embedding: String,
    pub rope_factors: Option<String>,
    pub layers: Vec<LayerNames>,
    pub norm: String,
    /// None if it is the embedding.
    pub head: Option<Linear>,
    /// Every tensor that is read.
    pub roles: BTreeMap<String, Role>,
}

/// Narrow values with no scale are too coarse, or are codes.
pub(super) fn holds_weights(format: Format) -> bool {
    format.is_plain_float() || format.block().is_some()
}

/// The tensors that `pattern` stands for.
pub(super) fn expand(pattern: &str, experts: usize) -> impl Iterator<Item = String> {
    (0..if pattern.contains('*') { experts } else { 1 }).map(|expert| pattern.replace('*', &expert.to_string()))
}

impl Inventory {
    pub fn new(checkpoint: &Checkpoint, config: &Config, is_gguf: bool) -> Result<Self> {
        let mut finder = Finder { checkpoint, config, is_gguf, prefix: String::new(), roles: BTreeMap::new() };
        let table = [config.vocabulary, config.width];
        let embedding = finder.name(["model.embed_tokens.weight", "token_embd.weight"]);
        let embedding = finder.claim(embedding, &table, Role::Embedding)?;
        let norm = finder.vector(["model.norm.weight", "output_norm.weight"], config.width)?;
        let has_head = !config.is_tied || finder.has(&finder.name(["lm_head.weight", "output.weight"]));
        let head = has_head.then(|| finder.linear(["lm_head", "output"], table, false, Role::Linear)).transpose()?;
        let factors = "rope_freqs.weight";
        let rope_factors = finder.has(factors).then(|| finder.vector([factors; 2], config.head_dim / 2)).transpose()?;
        let layers = (0..config.layers.len()).map(|index| finder.layer(index)).collect::<Result<_>>()?;

        let is_needed = |name: &&str| !UNNEEDED.split(' ').any(|end| name.ends_with(end));
        let mut unused = checkpoint.tensors().map(TensorInfo::name).filter(|name| !finder.roles.contains_key(*name));
        if let Some(name) = unused.find(is_needed) {
            return Err(error!(Unsupported, "the model has a tensor {name}, for which its architecture has no place"));
        }
        Ok(Self { embedding, rope_factors, layers, norm, head, roles: finder.roles })
    }
}

struct Finder<'a> {
    checkpoint: &'a Checkpoint<'a>,
    config: &'a Config,
    is_gguf: bool,
    /// That of the present layer's names.
    prefix: String,
    roles: BTreeMap<String, Role>,
}

impl Finder<'_> {
    fn name(&self, name: Name) -> String {
        format!("{}{}", self.prefix, name[usize::from(self.is_gguf)])
    }

    fn has(&self, pattern: &str) -> bool {
        self.checkpoint.info(&pattern.replace('*', "0")).is_ok()
    }

    fn claim(&mut self, name: String, dims: &[usize], role: Role) -> Result<String> {
        let info = self.checkpoint.info(&name).map_err(|_| error!(InvalidFile, "the model lacks the tensor {name}"))?;
        if !self.checkpoint.can_read(&name) {
            self.checkpoint.read(&name)?;
        }
        let (stored, kind) = (info.dims(), info.type_name());
        ensure!(info.format().is_some_and(holds_weights), InvalidFile, "{name} is {kind}, but has no scale");
        ensure!(stored == dims, InvalidFile, "{name} is {stored:?}, but the model's config makes it {dims:?}");
        self.roles.insert(name.clone(), role);
        Ok(name)
    }

    fn vector(&mut self, name: Name, length: usize) -> Result<String> {
        self.claim(self.name(name), &[length], Role::Small)
    }

    fn linear(&mut self, module: Name, dims: [usize; 2], needs_bias: bool, role: Role) -> Result<Linear> {
        let [weight, bias] = ["weight", "bias"].map(|part| format!("{}.{part}", self.name(module)));
        let weight = self.claim(weight, &dims, role)?;
        let bias = (needs_bias || self.has(&bias)).then(|| self.claim(bias, &dims[..1], Role::Small)).transpose()?;
        Ok(Linear { weight, bias, outputs: dims[0], is_transposed: false })
    }

    fn layer(&mut self, index: usize) -> Result<LayerNames> {
        self.prefix = format!("{}.{index}.", if self.is_gguf { "blk" } else { "model.layers" });
        let config @ &Config { family, width, head_dim, mlp_width, biases, .. } = self.config;
        let (is_gpt_oss, widths) = (family == Family::GptOss, config.qkv_widths());
        let qkv = match self.has(&format!("{}.weight", self.name(FUSED_QKV))) {
            true => vec![(FUSED_QKV, widths.into_iter().fold(0, usize::saturating_add))],
            false => QKV.into_iter().zip(widths).collect(),
        };
        let qkv = qkv.into_iter().map(|(name, rows)| self.linear(name, [rows, width], biases.qkv, Role::Linear));
        let qkv = qkv.collect::<Result<_>>()?;
        let mut head_norms = None;
        if family.norms_heads() {
            let queries = self.vector(["self_attn.q_norm.weight", "attn_q_norm.weight"], head_dim)?;
            head_norms = Some([queries, self.vector(["self_attn.k_norm.weight", "attn_k_norm.weight"], head_dim)?]);
        }
        let sinks = is_gpt_oss.then(|| self.vector(["self_attn.sinks", "attn_sinks.weight"], config.heads));

        let (router, mlp) = if let Some(experts) = config.layers[index].experts {
            let router = [if is_gpt_oss { "mlp.router" } else { "mlp.gate" }, "ffn_gate_inp"];
            (Some(self.linear(router, [experts.count, width], biases.mlp, Role::Small)?), self.experts(experts)?)
        } else {
            let parts = MLP.into_iter().zip([[mlp_width, width], [mlp_width, width], [width, mlp_width]]);
            let parts = parts.map(|(name, dims)| self.linear(name, dims, biases.mlp, Role::Linear));
            (None, parts.collect::<Result<_>>()?)
        };
        let mlp_norm = if is_gpt_oss { "post_attention_norm.weight" } else { "ffn_norm.weight" };
        Ok(LayerNames {
            attention_norm: self.vector(["input_layernorm.weight", "attn_norm.weight"], width)?,
            qkv,
            head_norms,
            sinks: sinks.transpose()?,
            output: self.linear(
                ["self_attn.o_proj", "attn_output"],
                [width, widths[0]],
                biases.output,
                Role::Linear,
            )?,
            mlp_norm: self.vector(["post_attention_layernorm.weight", mlp_norm], width)?,
            router,
            mlp,
        })
    }

    fn experts(&mut self, experts: ExpertsConfig) -> Result<Vec<Linear>> {
        let is_present = |names: &&[&str]| self.has(&self.weight_and_bias(names[0])[0]);
        let names = EXPERTS.into_iter().find(is_present);
        let names = names.ok_or_else(|| error!(InvalidFile, "the model lacks the experts of {}*", self.prefix))?;
        let (width, factors) = (self.config.width, names.len() - 1);
        let dims = |part| match part < factors {
            true => [experts.width.saturating_mul(2 / factors), width],
            false => [width, experts.width],
        };
        let parts = Vec::from_iter(names.iter().enumerate().map(|(part, &name)| (name, dims(part))));
        parts
            .iter()
            .map(|&(name, dims)| self.stack(name, experts, dims, self.is_transposed(name, dims, &parts)))
            .collect()
    }

    /// Whether a stack is stored `[K, N]`. A square one lies as another of the layer's `parts` that is stored alike.
    fn is_transposed(&self, module: &str, dims: [usize; 2], parts: &[(&str, [usize; 2])]) -> bool {
        let info = |module| self.checkpoint.info(&self.weight_and_bias(module)[0]).ok();
        let Some(own) = info(module) else { return false };
        let by_shape = [(module, dims)].iter().chain(parts).find_map(|&(module, [outputs, inputs])| {
            let alike = info(module).filter(|other| has_blocks_in_rows(other) == has_blocks_in_rows(own));
            alike.filter(|_| outputs != inputs).map(|other| other.dims().ends_with(&[inputs, outputs]))
        });
        let is_bare = !own.name().ends_with(".weight");
        by_shape.unwrap_or(self.config.family == Family::GptOss && is_bare && !has_blocks_in_rows(own))
    }

    /// A stack may be a module, or a bare parameter.
    fn weight_and_bias(&self, module: &str) -> [String; 2] {
        let module = format!("{}{module}", self.prefix);
        (if self.has(&module) { ["", "_bias"] } else { [".weight", ".bias"] }).map(|end| format!("{module}{end}"))
    }

    fn stack(
        &mut self,
        module: &str,
        experts: ExpertsConfig,
        [outputs, inputs]: [usize; 2],
        is_transposed: bool,
    ) -> Result<Linear> {
        let [weight, bias] = self.weight_and_bias(module);
        let bias = Some(bias).filter(|bias| self.config.biases.mlp || self.has(bias));
        let matrix = if is_transposed { [inputs, outputs] } else { [outputs, inputs] };
        let role = Role::Expert(experts.top as f64 / experts.count as f64);
        for (pattern, dims, role) in [(Some(&weight), &matrix[..], role), (bias.as_ref(), &[outputs], Role::Small)] {
            let Some(pattern) = pattern else { continue };
            let dims = if pattern.contains('*') { dims.into() } else { [&[experts.count], dims].concat() };
            expand(pattern, experts.count).try_for_each(|name| self.claim(name, &dims, role).map(drop))?;
        }
        Ok(Linear { weight, bias, outputs, is_transposed })
    }
}

/// gpt-oss stores its experts `[K, N]`, unless they are quantized. Blocks lie along K, which tells a square's axes apart.
fn has_blocks_in_rows(info: &TensorInfo) -> bool {
    match info.format().and_then(|format| format.block()) {
        Some(Block::Row) => true,
        Some(Block::Tile { rows, cols }) => rows < cols,
        _ => false,
    }
}
