//! Loading a model: the choices, and what is checked before the first weight is read.

use super::activations::{Activations, Precision};
use super::config::Config;
use super::decoder::Model;
use super::inventory::{Role, holds_weights};
use super::loader::Loader;
use super::source::Source;
use super::warm_up::WarmUp;
use crate::error::{ensure, error};
use crate::{BackendKind, Device, ErrorKind, Format, Result, Tensor};

/// How to load a [`Model`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "nothing happens until `load`"]
pub struct ModelOptions {
    context: Option<usize>,
    pub(super) format: Option<Format>,
    embedding: Option<Format>,
    activations: Option<Format>,
    cache: Option<Format>,
    expected_prompt: Option<usize>,
}

impl ModelOptions {
    /// The context that a model gets unless one is asked for, or it was trained for less.
    pub const USUAL_CONTEXT: usize = 4096;

    /// The weights as they are stored, with float activations.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens of a prompt and its continuation together. The cache has room for them all.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Converts the linear layers and experts as they load, rounding to nearest. Routers stay as they are.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Converts the embedding, and with it a tied output layer.
    pub fn embedding(self, format: Format) -> Self {
        Self { embedding: Some(format), ..self }
    }

    /// The format of each matmul's input: any that [`Device::rms_norm`] gives.
    ///
    /// Unless set, it is f32 on the CPU, where `int8-g32` is faster, and 16 bits on a GPU.
    pub fn activations(self, format: Format) -> Self {
        Self { activations: Some(format), ..self }
    }

    /// The format of the [cache](crate::KvCache). Unless set, it is bf16 beside bf16 activations, and otherwise f16.
    pub fn cache(self, format: Format) -> Self {
        Self { cache: Some(format), ..self }
    }

    /// Also compiles the kernels for a prompt of this length while loading. Any other length works too.
    pub fn expected_prompt(self, tokens: usize) -> Self {
        Self { expected_prompt: Some(tokens), ..self }
    }

    /// Puts the model on `device`. `progress` is given the bytes that have been read, and their total.
    ///
    /// The host holds one tensor at a time, or from [`Source::ranged`] one layer's experts.
    pub async fn load(self, device: &Device, source: &Source<'_>, mut progress: impl FnMut(u64, u64)) -> Result<Model> {
        for format in [self.format, self.embedding].into_iter().flatten() {
            ensure!(
                holds_weights(format),
                InvalidInput,
                "{format} has no scale, and would round weights to 0: try {format}-g32"
            );
        }
        let (config, precision) = (&source.config, self.precision(device));
        let (context, (_, step_bytes)) = (self.context_for(config), self.sizes(source));
        drop(self.reserve(device, source).await?);
        device.synchronize_async().await?;

        let new_cache = |_| device.kv_cache(precision.cache, config.kv_heads, context, config.head_dim);
        let caches = config.layers.iter().map(new_cache).collect::<Result<Vec<_>>>()?;
        let mut step = Activations::new(device, config, precision, 1)?;
        // This refuses a format that a norm can't give.
        step.normalize(device, &step.update.clone(), config.epsilon)?;
        let chunk = Activations::new(device, config, precision, chunk_tokens(device).min(context))?;
        let prompt = self.expected_prompt.map(|tokens| chunk.slice(0..tokens.clamp(1, chunk.tokens()))).transpose()?;
        let mut warm_up = WarmUp::new(device, &step, prompt);

        let (mut loaded, total) = (0, source.bytes());
        let progress = &mut |bytes| {
            loaded += bytes;
            progress(loaded, total);
        };
        let mut loader = Loader { device, source, precision, format: self.format, progress };
        // The largest tensors go first, while there is room for their passing copies.
        let (rope, ends) = (loader.rope().await?, loader.ends(self.embedding).await?);
        warm_up.add_ends(&ends);
        let mut layers = Vec::new();
        for (index, cache) in caches.into_iter().enumerate() {
            // Until then, the device holds on to each upload.
            device.synchronize_async().await?;
            layers.push(loader.layer(index, &rope, cache).await?);
            warm_up.add_layer(&layers[index]);
        }
        warm_up.finish()?;
        device.synchronize_async().await?;
        Model::new(device, (ends, layers), [step, chunk], step_bytes as u64)
    }

    /// As much of the device's memory as the model would take, or the error of [`Self::load`] if it does not fit.
    ///
    /// Keep the result to learn whether another fits beside it. Drop it before you load.
    pub async fn reserve(self, device: &Device, source: &Source<'_>) -> Result<Tensor> {
        self.hold(device, &source.config, self.sizes(source).0).await
    }

    fn precision(&self, device: &Device) -> Precision {
        Precision::new(device.backend(), self.activations, self.cache)
    }

    fn context_for(&self, config: &Config) -> usize {
        self.context.unwrap_or(config.context.min(Self::USUAL_CONTEXT))
    }

    /// Asks for all the memory at once. That also counts what other programs hold.
    pub(super) async fn hold(&self, device: &Device, config: &Config, weight_bytes: f64) -> Result<Tensor> {
        const ROW_BYTES: usize = 1 << 20;
        let context = self.context_for(config);
        let cache_values = 2.0 * config.layers.len() as f64 * config.qkv_widths()[1] as f64 * context as f64;
        let cache_bytes = cache_values * self.precision(device).cache.bits_per_weight([1, config.head_dim]) / 8.0;
        let rows = ((weight_bytes + cache_bytes) / ROW_BYTES as f64).min(f64::from(1 << 24)) as usize;
        let asked = device.zeros(Format::INT8, [rows, ROW_BYTES]);
        match device.synchronize_async().await.and(asked) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error!(
                OutOfMemory,
                "the model does not fit on {device:?}: its weights take {:.2} GB, and a context of {context} tokens {:.2} GB",
                weight_bytes / 1e9,
                cache_bytes / 1e9
            )),
            other => other,
        }
    }

    /// The bytes of the weights on the device, and of those that a token's step reads.
    fn sizes(&self, source: &Source) -> (f64, f64) {
        source.tensors().fold((0.0, 0.0), |(all, read), (info, role)| {
            let (format, share) = match role {
                Role::Embedding => (self.embedding, f64::from(source.inventory.head.is_none())),
                Role::Linear => (self.format, 1.0),
                Role::Expert(share) => (self.format, share),
                Role::Small => (None, 1.0),
            };
            let converted = format.zip(info.shape().ok()).map(|(format, shape)| format.bits_per_weight(shape));
            let bytes = converted.map_or(info.bytes() as f64, |bits| bits / 8.0 * info.count() as f64);
            (all + bytes, read + bytes * share)
        })
    }
}

/// The most tokens of a prompt that pass through the layers together.
fn chunk_tokens(device: &Device) -> usize {
    match device.backend() {
        BackendKind::Cpu => 256,
        BackendKind::WebGpu => 512,
        _ => 2048,
    }
}
