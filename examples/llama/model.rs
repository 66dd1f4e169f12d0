//! The transformer. Activations are f32 on the host, a row for each token.

use std::cell::Cell;

use tilemul::{Checkpoint, Device, Format, Tensor};

use crate::Outcome;
use crate::attention::{Attention, Past, dot};
use crate::config::Config;
use crate::linear::{self, Formats, Linear, Loader};

struct Layer {
    attention_norm: Vec<f32>,
    query_key_value: [Linear; 3],
    attention_output: [Linear; 1],
    mlp_norm: Vec<f32>,
    gate_up: [Linear; 2],
    down: [Linear; 1],
}

impl Layer {
    fn load(loader: &Loader, config: &Config, index: usize) -> Outcome<Self> {
        let (hidden, intermediate) = (config.hidden_size.get(), config.intermediate_size.get());
        let [queries, keys] = [config.num_attention_heads.get(), config.key_heads()]
            .map(|heads| heads.saturating_mul(config.head_size()));
        let norm = |name: &str| loader.vector(&format!("model.layers.{index}.{name}_layernorm.weight"), hidden);
        let linear = |name: &str, dims: [usize; 2]| loader.linear(&format!("model.layers.{index}.{name}_proj"), dims);
        Ok(Self {
            attention_norm: norm("input")?,
            query_key_value: [
                linear("self_attn.q", [queries, hidden])?,
                linear("self_attn.k", [keys, hidden])?,
                linear("self_attn.v", [keys, hidden])?,
            ],
            attention_output: [linear("self_attn.o", [hidden, queries])?],
            mlp_norm: norm("post_attention")?,
            gate_up: [linear("mlp.gate", [intermediate, hidden])?, linear("mlp.up", [intermediate, hidden])?],
            down: [linear("mlp.down", [hidden, intermediate])?],
        })
    }
}

pub struct Model {
    pub config: Config,
    device: Device,
    activations: Format,
    embedding: Tensor,
    layers: Vec<Layer>,
    attention: Attention,
    norm: Vec<f32>,
    head: [Linear; 1],
    matrix_bytes: f64,
}

impl Model {
    pub fn load(device: &Device, checkpoint: &Checkpoint, formats: Formats) -> Outcome<Self> {
        let config = Config::parse(checkpoint.config().ok_or("the model must be a folder with a config.json")?)?;
        let loader = Loader { device, checkpoint, formats, bytes: Cell::new(0.0) };
        let table = [config.vocab_size.get(), config.hidden_size.get()];
        let embedding = loader.matrix("model.embed_tokens.weight", table, formats.embedding)?;
        let layers = (0..config.num_hidden_layers).map(|index| Layer::load(&loader, &config, index));
        let layers = layers.collect::<Outcome<_>>()?;
        let head =
            if config.tie_word_embeddings { loader.linear_of(&embedding) } else { loader.linear("lm_head", table) };
        Ok(Self {
            device: device.clone(),
            activations: formats.activations,
            embedding,
            layers,
            attention: Attention::new(&config)?,
            norm: loader.vector("model.norm.weight", config.hidden_size.get())?,
            head: [head?],
            matrix_bytes: loader.bytes.get(),
            config,
        })
    }

    /// A tied embedding counts once, as in a file.
    pub fn matrix_bytes(&self) -> f64 {
        self.matrix_bytes
    }

    /// What each layer remembers of a text that has not begun.
    pub fn empty_past(&self) -> Vec<Past> {
        vec![Past::default(); self.layers.len()]
    }

    /// The last hidden state of each of `tokens`, which follow those in `past`.
    pub fn forward(&self, past: &mut [Past], tokens: &[u32]) -> Outcome<Vec<f32>> {
        let rows: Vec<usize> = tokens.iter().map(|&token| token as usize).collect();
        let mut hidden: Vec<f32> = self.device.dequantize_rows(&self.embedding, &rows, Format::F32)?.to_vec()?;
        for (layer, past) in self.layers.iter().zip(past) {
            let projections = self.project(&self.rms_norm(&hidden, &layer.attention_norm), &layer.query_key_value)?;
            add(&mut hidden, self.project(&self.attention.run(past, projections), &layer.attention_output)?);

            let [gate, up] = self.project(&self.rms_norm(&hidden, &layer.mlp_norm), &layer.gate_up)?;
            let gated: Vec<f32> = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            add(&mut hidden, self.project(&gated, &layer.down)?);
        }
        Ok(hidden)
    }

    /// For each row of hidden states, a score for every token that may come next.
    pub fn logits(&self, hidden: &[f32]) -> Outcome<Vec<f32>> {
        self.project(&self.rms_norm(hidden, &self.norm), &self.head).map(|[logits]| logits)
    }

    fn project<const COUNT: usize>(&self, input: &[f32], layers: &[Linear; COUNT]) -> Outcome<[Vec<f32>; COUNT]> {
        linear::project(&self.device, self.activations, input, layers)
    }

    fn rms_norm(&self, rows: &[f32], weights: &[f32]) -> Vec<f32> {
        let normalized = rows.chunks(weights.len()).flat_map(|row| {
            let scale = (dot(row, row) / row.len() as f32 + self.config.rms_norm_eps).sqrt().recip();
            row.iter().zip(weights).map(move |(value, weight)| value * scale * weight)
        });
        normalized.collect()
    }
}

fn add(hidden: &mut [f32], [update]: [Vec<f32>; 1]) {
    hidden.iter_mut().zip(update).for_each(|(value, change)| *value += change);
}
