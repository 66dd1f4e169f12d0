//! The rotation and the append on the host's cores, a token at a time.

use std::f64::consts::TAU;

use super::{RopeCall, RopeKernel};
use crate::Result;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::{Panel, Quantizer, Rows, RowsMut, codecs, for_each};
use crate::backend::{CpuKernel, PlaneView, View};
use crate::ops::rms_norm::cpu::{normalize, store_quantized};
use crate::ops::route::cpu::read_words;
use crate::tensor::Fault;

impl CpuKernel for RopeKernel {
    fn run(&self, call: &RopeCall) -> Result<()> {
        let positions = call.positions.map_or(Ok(Vec::new()), read_words)?;
        let stray = positions.iter().find(|&&position| position >= call.capacity);
        if let Some((&stray, record)) = stray.zip(call.fault_record) {
            Fault::Position.report_on_cpu(record, (stray as i32).into(), call.capacity)?;
        }
        let turns = call.turns.map_or(Ok(Vec::new()), read_words)?;
        let [query_weight, key_weight] =
            [call.query_weight, call.key_weight].map(|weight| weight.map(|row| values_in(row, 0)));
        let (query_weight, key_weight) = (query_weight.transpose()?, key_weight.transpose()?);
        for_each(positions.len(), |token| {
            let position = positions[token];
            let angles: Vec<_> = turns.as_chunks().0.iter().map(|&words| angle(words, position, call.gain)).collect();
            let turned = |plane: &PlaneView, weight: Option<&[f32]>| {
                let mut heads = values_in(plane, token)?;
                for head in heads.chunks_mut(self.head_dim as usize) {
                    weight.inspect(|weight| vectorized!(normalize(head, weight, call.epsilon)));
                    vectorized!(self.rotate(head, &angles));
                }
                Ok(heads)
            };
            if let Some((queries, out)) = call.queries.zip(call.out) {
                let mut heads = turned(queries, query_weight.as_deref())?;
                if position >= call.capacity {
                    heads.fill(f32::NAN);
                }
                codecs::encode(out.element, &heads, RowsMut::new(out)?.row(0, token));
            }
            if let Some((keys, cache)) = call.keys.zip(call.key_cache).filter(|_| position < call.capacity) {
                store(cache, position as usize, &turned(keys, key_weight.as_deref())?)?;
            }
            if let Some((values, cache)) = call.values.zip(call.value_cache).filter(|_| position < call.capacity) {
                store(cache, position as usize, &values_in(values, token)?)?;
            }
            Ok(())
        })
    }
}

impl RopeKernel {
    #[inline(always)]
    fn rotate(&self, head: &mut [f32], angles: &[[f32; 2]]) {
        let turn =
            |x: &mut f32, y: &mut f32, &[cos, sin]: &[f32; 2]| (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
        if self.half() == 0 {
            return head.as_chunks_mut().0.iter_mut().zip(angles).for_each(|([x, y], angle)| turn(x, y, angle));
        }
        let (first, second) = head.split_at_mut(angles.len());
        first.iter_mut().zip(second).zip(angles).for_each(|((x, y), angle)| turn(x, y, angle));
    }
}

/// The cosine and the sine, times `gain`.
fn angle([low, high]: [u32; 2], position: u32, gain: f32) -> [f32; 2] {
    let phase = (u64::from(high) << 32 | u64::from(low)).wrapping_mul(position.into());
    let (sin, cos) = libm::sincos(phase as i64 as f64 * (TAU / u64::MAX as f64));
    [cos as f32 * gain, sin as f32 * gain]
}

fn values_in(plane: &PlaneView, row: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0; plane.shape.cols];
    codecs::decode(plane.element, Rows::new(plane)?.row(0, row), 0, &mut values);
    Ok(values)
}

fn store(cache: &View, position: usize, heads: &[f32]) -> Result<()> {
    let head_dim = cache.shape.cols;
    let mut quantizer = cache.format.scaling.map(|_| Quantizer::new(cache.format, head_dim));
    heads.chunks(head_dim).enumerate().try_for_each(|(batch, head)| match &mut quantizer {
        Some(quantizer) => store_quantized(quantizer, head, cache, [batch, position]),
        None => Panel { batch, rows: position..position + 1, cols: 0..head_dim }.encode(&cache.codes, head),
    })
}
