//! Timing calls as one submission: by the GPU's clock where it has one, and otherwise by the host's.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::batch::Batch;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::{Recorder, Stream};
use crate::cache::lock;
use crate::error::ensure;

impl WebGpuStream {
    pub async fn time_calls(&self, samples: usize, record: &dyn Recorder) -> Result<Vec<Duration>> {
        self.synchronize().await?;
        let (batch, ()) = self.hold(record)?;

        let has_clock =
            self.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) && !batch.dispatches.is_empty();
        let mut times = Vec::with_capacity(samples);
        for _ in 0..samples {
            times.push(if has_clock { self.time_on_device(&batch).await? } else { self.time_on_host(&batch).await? });
        }
        Ok(times)
    }

    async fn time_on_device(&self, batch: &Batch) -> Result<Duration> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let timestamps = self.gpu.scoped(|| self.gpu.device.create_query_set(&descriptor))?;
        let resolved = self.gpu.buffer(16, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        lock(&self.queue).submit(batch, Some(&timestamps))?;
        self.gpu.submit(|encoder| encoder.resolve_query_set(&timestamps, 0..2, &resolved, 0))?;
        let [start, end]: [u64; 2] = self.read_buffer(&resolved, 0, 16, bytemuck::pod_read_unaligned).await?;
        let nanoseconds = end.saturating_sub(start) as f64 * f64::from(self.gpu.queue.get_timestamp_period());
        Ok(Duration::from_nanos(nanoseconds as u64))
    }

    async fn time_on_host(&self, batch: &Batch) -> Result<Duration> {
        ensure!(!cfg!(target_family = "wasm"), Unsupported, "timing in a browser needs the timestamp-query feature");
        let start = Instant::now();
        lock(&self.queue).submit(batch, None)?;
        self.synchronize().await?;
        Ok(start.elapsed())
    }
}
