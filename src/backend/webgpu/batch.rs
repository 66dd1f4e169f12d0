//! Dispatches that have been recorded, and their way into one compute pass.

use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages;

use super::dispatch::{PARAMS_BYTES, Params};
use super::gpu::Gpu;
use super::memory::Chunk;
use super::pipeline::Pipeline;
use crate::Result;

#[derive(Clone)]
pub(super) struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    pub bindings: wgpu::BindGroup,
    pub params: Params,
    pub workgroups: [u32; 2],
    /// In multiply-adds.
    pub work: u64,
    /// All that it binds.
    pub bytes: u64,
}

/// Dispatches, with all that they need to be submitted, more than once if wanted.
#[derive(Default)]
pub(super) struct Batch {
    pub dispatches: Vec<Arc<Dispatch>>,
    pub chunks: Vec<Arc<Chunk>>,
    /// The share of a submission that its work takes.
    pub load: f64,
}

impl Batch {
    /// Keeps the room for the next dispatches.
    pub fn clear(&mut self) {
        self.dispatches.clear();
        self.chunks.clear();
        self.load = 0.0;
    }

    pub fn work(&self) -> u64 {
        self.dispatches.iter().map(|dispatch| dispatch.work).fold(0, u64::saturating_add)
    }

    pub fn uses(&self, chunk: &Chunk) -> bool {
        self.chunks.iter().any(|used| used.is(chunk))
    }

    /// Puts the parameters in `slots`, and the dispatches in `encoder`. `timestamps` gets their start and their end.
    pub fn encode(
        &self,
        gpu: &Gpu,
        slots: &Slots,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<&wgpu::QuerySet>,
    ) {
        if self.dispatches.is_empty() {
            return;
        }
        slots.fill(gpu, self);
        self.dispatch(slots, encoder, timestamps);
    }

    /// The same, if `slots` already holds the parameters.
    pub fn dispatch(&self, slots: &Slots, encoder: &mut wgpu::CommandEncoder, timestamps: Option<&wgpu::QuerySet>) {
        let timestamp_writes = timestamps.map(|query_set| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("tilemul"), timestamp_writes });
        for (slot, dispatch) in (0..).zip(&self.dispatches) {
            let Dispatch { pipeline, bindings, workgroups: [x, y], .. } = &**dispatch;
            pass.set_pipeline(&pipeline.raw);
            pass.set_bind_group(0, bindings, &[]);
            pass.set_bind_group(1, &slots.group, &[slot * PARAMS_BYTES as u32]);
            pass.dispatch_workgroups(*x, *y, 1);
        }
    }
}

/// Room on the device for the parameters of a batch.
pub(super) struct Slots {
    buffer: wgpu::Buffer,
    group: wgpu::BindGroup,
}

impl Slots {
    pub fn new(gpu: &Gpu, count: usize) -> Result<Self> {
        let buffer = gpu.buffer(count.max(1) as u64 * PARAMS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        Ok(Self { group: bind(gpu, &gpu.params_layout, [(&buffer, 0..PARAMS_BYTES)])?, buffer })
    }

    pub fn fill(&self, gpu: &Gpu, batch: &Batch) {
        let params: Vec<Params> = batch.dispatches.iter().map(|dispatch| dispatch.params).collect();
        gpu.queue.write_buffer(&self.buffer, 0, bytemuck::cast_slice(&params));
    }

    pub fn fit(&self, batch: &Batch) -> bool {
        self.buffer.size() >= batch.dispatches.len() as u64 * PARAMS_BYTES
    }
}

pub(super) fn bind<'a>(
    gpu: &Gpu,
    layout: &wgpu::BindGroupLayout,
    ranges: impl IntoIterator<Item = (&'a wgpu::Buffer, Range<u64>)>,
) -> Result<wgpu::BindGroup> {
    let entry = |(binding, (buffer, bytes)): (u32, (&'a wgpu::Buffer, Range<u64>))| {
        let range =
            wgpu::BufferBinding { buffer, offset: bytes.start, size: wgpu::BufferSize::new(bytes.end - bytes.start) };
        wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
    };
    let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
    gpu.scoped(|| gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries }))
}
