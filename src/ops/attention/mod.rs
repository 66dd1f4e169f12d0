//! `softmax(scale · q·kᵀ) · v` for each head of each token, over the keys of a cache up to the token's position.

mod cache;
mod cpu;
mod native;
mod plan;
mod wgsl;

pub use cache::KvCache;
#[cfg(not(target_family = "wasm"))]
pub(crate) use cache::check_cache;
use plan::Tiling;

use super::target::{Detours, is_in_vectors};
use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::{Device, Element, Format, Hardware, Result, Shape, Tensor};

/// Kernels number the heads of all of a call's tokens in 32 bits.
const MOST_HEADS: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionKernel {
    queries: Element,
    /// f16, bf16 or `int8-row`.
    cache: Format,
    output: Element,
    sinks: Option<Element>,
    /// A multiple of 8, up to 256.
    head_dim: u32,
    /// The heads of queries that share a head of keys.
    group: u32,
    /// The rows of the queries start on 16 bytes. Those of the cache and of the output always do.
    is_aligned: bool,
    /// Only on CUDA and HIP.
    tiling: Option<Tiling>,
}

impl AttentionKernel {
    /// For aligned queries, a result of their type, and no sinks.
    pub fn typical(hardware: &Hardware, [queries, cache]: [Format; 2], sizes: [usize; 4]) -> Self {
        let [tokens, heads, kv_heads, head_dim] = sizes.map(|size| size as u32);
        let (queries, group) = (queries.element, heads / kv_heads);
        let rows = u64::from(tokens) * u64::from(group);
        let tiling = hardware.matrix_gpu().map(|gpu| Tiling::choose(&gpu.limits(), head_dim, rows, kv_heads.into()));
        Self { queries, cache, output: queries, sinks: None, head_dim, group, is_aligned: true, tiling }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn fields(&self) -> Vec<(String, String)> {
        self.tiling.map(Tiling::fields).unwrap_or_default()
    }
}

arguments! {
    /// A token whose position is not in the cache gets a row of NaN, and is reported as a `Fault::Position`.
    pub(crate) struct AttentionCall<'a> {
        /// `[T, heads * head_dim]`, as is `out`.
        read queries: &'a PlaneView,
        read keys: &'a View,
        read values: &'a View,
        /// `[T, 1]`, as [`Device::positions`] gives them.
        read positions: &'a PlaneView,
        /// `[1, heads]`.
        read sinks: Option<&'a PlaneView>,
        write out: &'a PlaneView,
        write fault_record: &'a PlaneView,
        value scale: f32,
        /// The most keys that a token sees: from 1 to the capacity.
        value window: u32,
    }
}

impl Kernel for AttentionKernel {
    type Call<'a> = AttentionCall<'a>;
}

/// A call to [`Device::attention`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct Attention<'a> {
    device: &'a Device,
    queries: &'a Tensor,
    cache: &'a KvCache,
    positions: &'a Tensor,
    scale: Option<f32>,
    window: Option<usize>,
    sinks: Option<&'a Tensor>,
    output: Option<Format>,
}

impl Device {
    /// Causal attention: token `t` sees the keys `0..=positions[t]` of `cache`, which already holds the token's own.
    ///
    /// `queries` is `[T, heads * head_dim]` in f32, f16 or bf16, as is the result. The heads are a multiple of the
    /// cache's. `positions` is one row or column of i32 or u32, which only the device reads. A position outside the cache
    /// makes its token's result NaN, and the next read fails.
    ///
    /// ```
    /// use tilemul::{Device, KvCache, f16};
    /// let device = Device::best()?;
    /// let rows = |first: f32, second: f32| [[f16::from_f32(first); 8], [f16::from_f32(second); 8]].concat();
    /// let (keys, values) = (device.upload(&rows(1.0, 1.0), [2, 8])?, device.upload(&rows(2.0, 4.0), [2, 8])?);
    /// let cache = KvCache::from_tensors(keys, values)?;
    /// let (queries, positions) = (device.upload(&[0.0_f32; 16], [2, 8])?, device.upload(&[0, 1], [1, 2])?);
    /// let mixed = device.attention(&queries, &cache, &positions).run()?;
    /// assert_eq!(mixed.to_vec::<f32>()?, [[2.0; 8], [3.0; 8]].concat());
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn attention<'a>(&'a self, queries: &'a Tensor, cache: &'a KvCache, positions: &'a Tensor) -> Attention<'a> {
        Attention { device: self, queries, cache, positions, scale: None, window: None, sinks: None, output: None }
    }
}

impl<'a> Attention<'a> {
    /// What multiplies each `q·k`. It is positive, and unless set `1 / sqrt(head_dim)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A token sees only its last `keys` keys, its own among them.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// One more logit for each head, which joins the softmax unscaled and has no value: `[1, heads]` in f32, f16 or bf16.
    pub fn sinks(self, sinks: &'a Tensor) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// The result's type: f32, f16 or bf16. Unless set, it is that of the queries.
    pub fn output(self, format: Format) -> Self {
        Self { output: Some(format), ..self }
    }

    /// Records the op into a new tensor.
    pub fn run(self) -> Result<Tensor> {
        let format = self.output.unwrap_or(self.queries.format());
        self.kernel(format)?;
        let mut out = self.device.zeros(format, self.queries.shape())?;
        self.run_into(&mut out).map(|()| out)
    }

    /// Records the op into `out`, whose type it takes. This allocates nothing once warm.
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        let Self { device, queries, cache, .. } = self;
        let format = self.output.unwrap_or(out.format());
        let kernel = self.kernel(format)?;
        let positions = device.token_list("the positions", self.positions, Some(queries.shape().rows))?;
        device.check_target("the output", out, format, queries.shape())?;
        let mut inputs = [queries, cache.keys(), cache.values(), self.positions].into_iter().chain(self.sinks);
        ensure!(!inputs.any(|input| input.view.may_overlap(&out.view)), InvalidInput, "the output overlaps an input");
        if out.shape().is_empty() {
            return Ok(());
        }
        let mut detours = Detours::new(device);
        let target = detours.stand_in("attended", &out.view, |_, plane| is_in_vectors(plane))?;
        let call = AttentionCall {
            queries: &queries.view.codes,
            keys: &cache.keys().view,
            values: &cache.values().view,
            positions: &positions,
            sinks: self.sinks.map(|sinks| &sinks.view.codes),
            out: &target.codes,
            fault_record: device.fault_record(out)?,
            scale: self.scale.unwrap_or((cache.head_dim() as f64).sqrt().recip() as f32),
            window: self.window.unwrap_or(usize::MAX).min(cache.capacity()) as u32,
        };
        device.launch(&kernel, &call)?;
        detours.finish(None)
    }

    fn kernel(&self, output: Format) -> Result<AttentionKernel> {
        let Self { device, queries, cache, sinks, .. } = *self;
        device.check_owns("the cache", cache.keys())?;
        self.check_floats("the tensor of queries", queries)?;
        let (shape, kv_heads, head_dim) = (queries.shape(), cache.kv_heads(), cache.head_dim());
        ensure!(
            shape.batch == 1 && shape.cols > 0 && shape.cols.is_multiple_of(kv_heads * head_dim),
            InvalidInput,
            "the queries are {shape}, but must be [T, heads * {head_dim}] with a multiple of {kv_heads} heads"
        );
        let heads = shape.cols / head_dim;
        let fits = shape.count() / (head_dim as u64) < MOST_HEADS;
        ensure!(fits, InvalidInput, "the queries of {shape} are past a call's limit of {MOST_HEADS} heads in all");
        if let Some(sinks) = sinks {
            self.check_floats("the tensor of sinks", sinks)?;
            let given = sinks.shape();
            ensure!(given == Shape::from([1, heads]), InvalidInput, "the sinks are {given}, but must be [1, {heads}]");
        }
        if let Some(scale) = self.scale {
            let is_positive = scale.is_normal() && scale > 0.0;
            ensure!(is_positive, InvalidInput, "the scale must be positive and finite, not {scale}");
        }
        ensure!(self.window != Some(0), InvalidInput, "a window holds at least one key");
        ensure!(output.is_plain_float(), Unsupported, "attention gives f32, f16 or bf16, not {output}");
        let formats = [queries.format(), cache.format()];
        Ok(AttentionKernel {
            output: output.element,
            sinks: sinks.map(|sinks| sinks.format().element),
            is_aligned: queries.view.codes.alignment() == 16,
            ..AttentionKernel::typical(device.hardware(), formats, [shape.rows, heads, kv_heads, head_dim])
        })
    }

    fn check_floats(&self, name: &str, tensor: &Tensor) -> Result<()> {
        self.device.check_owns(name, tensor)?;
        let (format, view) = (tensor.format(), &tensor.view);
        ensure!(format.is_plain_float(), InvalidInput, "{name} is {format}, but must be f32, f16 or bf16");
        ensure!(!view.transposed && view.perm.is_none(), InvalidInput, "{name} can't be transposed or in act-order");
        Ok(())
    }
}
