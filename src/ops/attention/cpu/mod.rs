//! Attention on the host's cores: tiles of rows for a prompt, and splits of the keys for a few tokens.

mod operands;
mod softmax;
mod tile;
mod token;

use std::sync::OnceLock;

use operands::Operands;

use super::{AttentionCall, AttentionKernel};
use crate::Result;
use crate::backend::CpuKernel;
use crate::backend::cpu::for_each;
use crate::backend::cpu::simd::LANES;
use crate::tensor::Fault;

impl CpuKernel for AttentionKernel {
    fn run(&self, call: &AttentionCall) -> Result<()> {
        let (operands, capacity) = (Operands::new(self, call)?, call.keys.shape.rows as u32);
        let (tokens, heads) = (call.queries.shape.rows, call.keys.shape.batch);
        if let Some(stray) = (0..tokens).map(|token| operands.position(token)).find(|&place| place >= capacity) {
            Fault::Position.report_on_cpu(call.fault_record, (stray as i32).into(), capacity)?;
        }
        let rows = tokens * operands.group;
        if tokens < 4 || rows < LANES {
            return (0..tokens).try_for_each(|token| attend_in_splits(&operands, heads, token));
        }
        // The last rows of a prompt see the most keys, so they start first.
        let tiles = rows.div_ceil(tile::ROWS);
        for_each(heads * tiles, |job| {
            let first = (tiles - 1 - job % tiles) * tile::ROWS;
            tile::attend(&operands, job / tiles, first..rows.min(first + tile::ROWS))
        })
    }
}

fn attend_in_splits(operands: &Operands, heads: usize, token: usize) -> Result<()> {
    let splits: Vec<_> = token::splits(operands, token).collect();
    let partials: Vec<_> = (0..heads * splits.len()).map(|_| OnceLock::new()).collect();
    let attend = |job: usize| {
        partials[job]
            .get_or_init(|| token::attend(operands, job / splits.len(), token, splits[job % splits.len()].clone()))
    };
    if splits.len() > 1 {
        for_each(partials.len(), |job| {
            attend(job);
            Ok(())
        })?;
    }
    for_each(heads, |head| {
        let own: Vec<_> = (head * splits.len()..(head + 1) * splits.len()).map(attend).collect();
        token::finish(operands, head, token, &own)
    })
}
