//! Attention on the host's cores, a head of a token at a time.

use super::{AttentionCall, AttentionKernel};
use crate::Result;
use crate::backend::cpu::{Panel, Rows, for_each};
use crate::backend::{CpuKernel, View};
use crate::tensor::Fault;

impl CpuKernel for AttentionKernel {
    fn run(&self, call: &AttentionCall) -> Result<()> {
        let (head_dim, capacity) = (self.head_dim as usize, call.keys.shape.rows as u32);
        let (tokens, heads) = (call.queries.shape.rows, call.queries.shape.cols / head_dim);
        let positions = Rows::new(call.positions)?;
        if let Some(stray) = (0..tokens).map(|token| positions.code(0, token, 0)).find(|&place| place >= capacity) {
            Fault::Position.report_on_cpu(call.fault_record, (stray as i32).into(), capacity)?;
        }
        for_each(tokens * heads, |index| {
            let (token, head) = (index / heads, index % heads);
            let panel = Panel { batch: 0, rows: token..token + 1, cols: head * head_dim..(head + 1) * head_dim };
            let position = positions.code(0, token, 0);
            if position >= capacity {
                return panel.encode(call.out, &vec![f32::NAN; head_dim]);
            }
            let query = panel.values(&View::of_codes(call.queries))?;
            panel.encode(call.out, &self.attend(call, &query, head, position as usize)?)
        })
    }
}

impl AttentionKernel {
    fn attend(&self, call: &AttentionCall, query: &[f32], head: usize, position: usize) -> Result<Vec<f32>> {
        let rows = (position + 1).saturating_sub(call.window as usize)..position + 1;
        let seen = Panel { batch: head / self.group as usize, rows, cols: 0..query.len() };
        let logit = |key: &[f32]| call.scale * key.iter().zip(query).map(|(key, query)| key * query).sum::<f32>();
        let logits: Vec<f32> = seen.values(call.keys)?.chunks(query.len()).map(logit).collect();
        let sink = match call.sinks {
            Some(sinks) => sinks.element.decode(Rows::new(sinks)?.code(0, 0, head)),
            None => f32::NEG_INFINITY,
        };
        let peak = logits.iter().copied().fold(sink, f32::max);
        let (mut total, mut sums) = ((sink - peak).exp(), vec![0.0; query.len()]);
        for (logit, values) in logits.iter().zip(seen.values(call.values)?.chunks(query.len())) {
            let weight = (logit - peak).exp();
            total += weight;
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
        }
        Ok(sums.iter().map(|sum| sum / total).collect())
    }
}
