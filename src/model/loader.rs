//! From the files to the device, a few tensors at a time.

use std::slice;

use super::activations::Precision;
use super::inventory::{Linear, expand};
use super::layer::{Ends, Layer, Projection};
use super::source::Source;
use crate::error::ensure;
use crate::{Checkpoint, Device, ErrorKind, Format, Gate, KvCache, Prepared, Result, Rope, RopeScaling, Tensor};

pub(super) struct Loader<'a, 's> {
    pub device: &'a Device,
    pub source: &'a Source<'s>,
    pub precision: Precision,
    /// What the linear layers become, unless they stay as they are stored.
    pub format: Option<Format>,
    /// It is told of the bytes of each read.
    pub progress: &'a mut dyn FnMut(u64),
}

impl Loader<'_, '_> {
    pub async fn ends(&mut self, embedding_format: Option<Format>) -> Result<Ends> {
        let Source { config, inventory, .. } = self.source;
        let mut head = None;
        if let Some(linear) = &inventory.head {
            head = Some(self.projection(slice::from_ref(linear), self.format, self.precision.normed).await?);
        }
        let table = self.matrix(&inventory.embedding, embedding_format).await?;
        let (embedding, head) = match head {
            Some(head) => (Some(table), head),
            None => (None, Projection { weights: vec![self.prepare(table, self.precision.normed)?], bias: None }),
        };
        Ok(Ends { embedding, epsilon: config.epsilon, norm: self.vector(&inventory.norm).await?, head })
    }

    pub async fn rope(&mut self) -> Result<Rope> {
        let Source { config, inventory, .. } = self.source;
        let mut scaling = config.rope.scaling.clone();
        if let Some(name) = &inventory.rope_factors {
            let is_alone = scaling.is_none();
            ensure!(is_alone, Unsupported, "the model has both {name} and another scaling of RoPE");
            scaling = Some(RopeScaling::Factors(self.vector(name).await?.to_vec_async().await?));
        }
        let mut table = self.device.rope_table(config.head_dim, config.rope.base).layout(config.rope.layout);
        if let Some(scaling) = scaling {
            table = table.scaling(scaling);
        }
        table.run()
    }

    pub async fn layer(&mut self, index: usize, rope: &Rope, cache: KvCache) -> Result<Layer> {
        let (Source { config, inventory, .. }, Precision { normed, gated, .. }) = (self.source, self.precision);
        let (names, layer) = (&inventory.layers[index], config.layers[index]);
        let (gate_up, down) = names.mlp.split_at(names.mlp.len() - 1);
        let gate = match config.clamp {
            Some([limit, alpha]) if gate_up.len() == 1 => Gate::clamped_swiglu(limit, alpha).interleaved(),
            Some([limit, alpha]) => Gate::clamped_swiglu(limit, alpha),
            None => Gate::SWIGLU,
        };
        let (router, gate_up, down) = match names.router.as_ref().zip(layer.experts) {
            Some((router, experts)) => (
                Some((self.projection(slice::from_ref(router), None, normed).await?, experts)),
                self.experts(gate_up, experts.count, normed).await?,
                self.experts(down, experts.count, gated).await?,
            ),
            None => (
                None,
                self.projection(gate_up, self.format, normed).await?,
                self.projection(down, self.format, gated).await?,
            ),
        };
        Ok(Layer {
            epsilon: config.epsilon,
            qkv: self.projection(&names.qkv, self.format, normed).await?,
            output: self.projection(slice::from_ref(&names.output), self.format, normed).await?,
            head_norms: match &names.head_norms {
                Some([queries, keys]) => Some([self.vector(queries).await?, self.vector(keys).await?]),
                None => None,
            },
            sinks: match &names.sinks {
                Some(name) => Some(self.vector(name).await?),
                None => None,
            },
            attention_norm: self.vector(&names.attention_norm).await?,
            mlp_norm: self.vector(&names.mlp_norm).await?,
            rope: layer.has_rope.then(|| rope.clone()),
            cache,
            window: layer.window,
            router,
            gate_up,
            down,
            gate,
        })
    }

    async fn read<T>(&mut self, names: &[String], read: impl AsyncFnOnce(&Checkpoint) -> Result<T>) -> Result<T> {
        let files = &self.source.files;
        let result = files.with(names, read).await?;
        (self.progress)(names.iter().map(|name| Ok(files.headers().info(name)?.bytes())).sum::<Result<_>>()?);
        Ok(result)
    }

    async fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let device = self.device;
        self.read(&[name.into()], async |checkpoint| checkpoint.load(device, name)).await
    }

    async fn vector(&mut self, name: &str) -> Result<Tensor> {
        self.device.dequantize(&self.tensor(name).await?, Format::F32)
    }

    async fn matrix(&mut self, name: &str, format: Option<Format>) -> Result<Tensor> {
        let stored = self.tensor(name).await?;
        match format.filter(|&format| format != stored.format()) {
            Some(format) => convert(self.device, &stored, format),
            None => Ok(stored),
        }
    }

    /// It takes the weight, so that the stored copy is freed at once.
    fn prepare(&self, weight: Tensor, input: Format) -> Result<Prepared> {
        self.device.prepare(&weight).activations(input).run()
    }

    async fn projection(&mut self, parts: &[Linear], format: Option<Format>, input: Format) -> Result<Projection> {
        let (device, mut matrices, mut weights) = (self.device, Vec::new(), Vec::new());
        for part in parts {
            matrices.push(self.matrix(&part.weight, format).await?);
        }
        while !matrices.is_empty() {
            let (joined, count) = join_first(device, &matrices).await?;
            matrices.drain(..count);
            weights.push(self.prepare(joined, input)?);
        }
        if parts.iter().all(|part| part.bias.is_none()) {
            return Ok(Projection { weights, bias: None });
        }
        let (bias, mut start) = (device.zeros(Format::F32, [1, parts.iter().map(|part| part.outputs).sum()])?, 0);
        for part in parts {
            if let Some(name) = &part.bias {
                device
                    .dequantize_into(&self.tensor(name).await?, &mut bias.slice_cols(start..start + part.outputs)?)?;
            }
            start += part.outputs;
        }
        Ok(Projection { weights, bias: Some(bias) })
    }

    async fn experts(&mut self, parts: &[Linear], count: usize, input: Format) -> Result<Projection> {
        let (device, format) = (self.device, self.format);
        let all = |patterns: &[&String]| Vec::from_iter(patterns.iter().flat_map(|pattern| expand(pattern, count)));
        let stacks = async |checkpoint: &Checkpoint| {
            let stack = async |parts| stack(device, checkpoint, (parts, count), format, input).await;
            match (stack(parts).await, parts) {
                (Err(error), [_, _]) if error.kind() == ErrorKind::InvalidInput => {
                    Ok(vec![stack(&parts[..1]).await?, stack(&parts[1..]).await?])
                }
                (joined, _) => Ok(vec![joined?]),
            }
        };
        let weights = self.read(&all(&Vec::from_iter(parts.iter().map(|part| &part.weight))), stacks).await?;
        let (biases, mut bias) = (Vec::from_iter(parts.iter().filter_map(|part| part.bias.as_ref())), None);
        if !biases.is_empty() {
            let stack = async |file: &Checkpoint| device.stack(file.read_experts(&biases, 0..count)?).run_async().await;
            bias = Some(self.read(&all(&biases), stack).await?);
        }
        Ok(Projection { weights, bias })
    }
}

/// As many of the first matrices as can be one weight, and their number.
async fn join_first(device: &Device, matrices: &[Tensor]) -> Result<(Tensor, usize)> {
    for count in (2..=matrices.len()).rev() {
        match device.join_rows_async(&Vec::from_iter(&matrices[..count])).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            joined => return Ok((joined?, count)),
        }
    }
    Ok((matrices[0].clone(), 1))
}

/// One stack, in which each of `count` experts has the rows of all the parts.
async fn stack(
    device: &Device,
    checkpoint: &Checkpoint<'_>,
    (parts, count): (&[Linear], usize),
    format: Option<Format>,
    input: Format,
) -> Result<Prepared> {
    let names = Vec::from_iter(parts.iter().map(|part| &part.weight));
    let (mut stack, mut format) = (device.stack(checkpoint.read_experts(&names, 0..count)?), format);
    if parts[0].is_transposed {
        stack = stack.transposed();
        // Plain values can be turned with no loss, and the fastest kernels need that.
        let stored = checkpoint.info(names[0])?.format();
        format = format.or(stored.filter(|stored| stored.is_plain_float()));
    }
    let Some(format) = format else { return stack.prepare_async(input).await };
    let converted = convert(device, &stack.run_async().await?, format)?;
    device.prepare(&converted).activations(input).run()
}

fn convert(device: &Device, stored: &Tensor, format: Format) -> Result<Tensor> {
    let converted = device.zeros(format, stored.shape())?;
    for index in 0..stored.shape().batch() {
        let values = device.dequantize(&stored.slice_batch(index..index + 1)?, Format::F32)?;
        device.quantize_into(&values, &mut converted.slice_batch(index..index + 1)?)?;
    }
    Ok(converted)
}
