//! The ops between a decoder's matmuls, and recordings.

use js_sys::Function;
use tilemul::{Format, RopeLayout, RopeScaling};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::Failure;
use crate::device::Device;
use crate::matmul::Weight;
use crate::tensor::{Tensor, run};

fn format_of(name: Option<String>) -> Result<Option<Format>> {
    Ok(name.map(|name| name.parse()).transpose()?)
}

#[wasm_bindgen]
pub struct Scaling(RopeScaling);

#[wasm_bindgen]
impl Scaling {
    pub fn linear(factor: f64) -> Scaling {
        Self(RopeScaling::Linear { factor })
    }

    pub fn llama3(factor: f64, original_context: usize, low_freq_factor: f64, high_freq_factor: f64) -> Scaling {
        Self(RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context })
    }

    pub fn yarn(
        factor: f64,
        original_context: usize,
        beta_fast: f64,
        beta_slow: f64,
        truncate: bool,
        attention_factor: Option<f64>,
    ) -> Scaling {
        Self(RopeScaling::Yarn { factor, original_context, beta_fast, beta_slow, truncate, attention_factor })
    }

    pub fn factors(factors: Vec<f32>) -> Scaling {
        Self(RopeScaling::Factors(factors))
    }
}

#[wasm_bindgen]
pub struct Rope(tilemul::Rope);

#[wasm_bindgen]
impl Rope {
    pub fn share(&self) -> Rope {
        Self(self.0.clone())
    }
}

#[wasm_bindgen]
pub struct KvCache(tilemul::KvCache);

#[wasm_bindgen]
impl KvCache {
    pub fn of(keys: &Tensor, values: &Tensor) -> Result<KvCache> {
        Ok(Self(tilemul::KvCache::from_tensors(keys.0.clone(), values.0.clone())?))
    }
}

/// The weights of the queries' and the keys' norms, and their epsilon.
#[wasm_bindgen]
pub struct HeadNorms(tilemul::Tensor, tilemul::Tensor, f32);

#[wasm_bindgen]
impl HeadNorms {
    pub fn of(queries: &Tensor, keys: &Tensor, epsilon: f32) -> HeadNorms {
        Self(queries.0.clone(), keys.0.clone(), epsilon)
    }
}

#[wasm_bindgen]
pub struct Recording(tilemul::Recording);

#[wasm_bindgen]
impl Recording {
    pub fn replay(&self) -> Result<()> {
        Ok(self.0.replay()?)
    }
}

#[wasm_bindgen]
#[expect(clippy::too_many_arguments, reason = "lib/ gathers them from one object")]
impl Device {
    pub fn embed(
        &self,
        table: &Weight,
        ids: &Tensor,
        output: Option<String>,
        out: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        run!(format_of(output)?.into_iter().fold(self.0.embed(&*table.0, &ids.0), tilemul::Embed::output), out)
    }

    #[wasm_bindgen(js_name = ropeTable)]
    pub fn rope_table(
        &self,
        head_dim: usize,
        base: f64,
        has_pairs: bool,
        rotated: Option<usize>,
        scaling: Option<Scaling>,
    ) -> Result<Rope> {
        let layout = if has_pairs { RopeLayout::Pairs } else { RopeLayout::Halves };
        let call =
            rotated.into_iter().fold(self.0.rope_table(head_dim, base).layout(layout), tilemul::RopeTable::rotated);
        Ok(Rope(scaling.into_iter().fold(call, |call, scaling| call.scaling(scaling.0)).run()?))
    }

    pub fn rope(&self, x: &Tensor, rope: &Rope, positions: &Tensor, out: Option<Tensor>) -> Result<Option<Tensor>> {
        run!(self.0.rope(&x.0, &rope.0, &positions.0), out)
    }

    /// The keys and the values.
    #[wasm_bindgen(js_name = kvCache)]
    pub fn kv_cache(&self, format: &str, heads: usize, capacity: usize, head_dim: usize) -> Result<Vec<Tensor>> {
        let cache = self.0.kv_cache(format.parse()?, heads, capacity, head_dim)?;
        Ok(vec![Tensor(cache.keys().clone()), Tensor(cache.values().clone())])
    }

    pub fn append(
        &self,
        cache: &mut KvCache,
        keys: &Tensor,
        values: &Tensor,
        positions: &Tensor,
        norms: Option<HeadNorms>,
        rope: Option<Rope>,
        mut queries: Option<Tensor>,
    ) -> Result<()> {
        let call = self.0.append(&mut cache.0, &keys.0, &values.0, &positions.0);
        let call =
            norms.iter().fold(call, |call, HeadNorms(queries, keys, epsilon)| call.norms(queries, keys, *epsilon));
        let call = rope.iter().fold(call, |call, rope| call.rope(&rope.0));
        Ok(queries.iter_mut().fold(call, |call, queries| call.queries(&mut queries.0)).run()?)
    }

    pub fn attention(
        &self,
        queries: &Tensor,
        cache: &KvCache,
        positions: &Tensor,
        scale: Option<f32>,
        window: Option<usize>,
        output: Option<String>,
        sinks: Option<Tensor>,
        out: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        let call =
            scale.into_iter().fold(self.0.attention(&queries.0, &cache.0, &positions.0), tilemul::Attention::scale);
        let call = window.into_iter().fold(call, tilemul::Attention::window);
        let call = sinks.iter().fold(call, |call, sinks| call.sinks(&sinks.0));
        run!(format_of(output)?.into_iter().fold(call, tilemul::Attention::output), out)
    }

    pub fn sample(
        &self,
        logits: &Tensor,
        temperature: f32,
        top_k: Option<usize>,
        top_p: Option<f32>,
        seed: u32,
        advances: bool,
        mut positions: Option<Tensor>,
        out: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        let call = self.0.sample(&logits.0).temperature(temperature).seed(seed.into());
        let call = top_k.into_iter().fold(call, tilemul::Sample::top_k);
        let call = top_p.into_iter().fold(call, tilemul::Sample::top_p);
        let call = match &mut positions {
            Some(Tensor(positions)) if advances => call.advance(positions),
            Some(Tensor(positions)) => call.positions(positions),
            None => call,
        };
        run!(call, out)
    }

    pub fn record(&self, calls: &Function) -> Result<Recording> {
        self.0.record(|| calls.call0(&JsValue::NULL).map(drop).map_err(Failure)).map(Recording)
    }
}
