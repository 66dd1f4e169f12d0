//! Timing calls: as one submission by the GPU's clock where that can be done, and otherwise by the host's.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::batch::Batch;
use super::pace::LONGEST_SUBMISSION;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::{Recorder, Stream};
use crate::cache::lock;
use crate::error::ensure;
use crate::hardware::Class;

/// How long a GPU works before it is timed.
const WAKING: Duration = Duration::from_millis(100);
/// After this long since it was opened or timed, as when shaders compile, its clocks may be at their lowest.
const LONG_REST: Duration = Duration::from_millis(1500);
const WAKING_AFTER_LONG_REST: Duration = Duration::from_secs(1);

impl WebGpuStream {
    pub async fn time_calls(&self, samples: usize, record: &dyn Recorder) -> Result<Vec<Duration>> {
        self.synchronize().await?;
        let (batch, recorded) = self.hold(record)?;
        recorded?;

        // The bound on work is for a slow device. A quick one shows, in several submissions, that one would do.
        let is_brief = batch.work() <= self.gpu.adapter.class.longest_work()
            || self.time_on_host(record).await? <= LONGEST_SUBMISSION;
        let has_clock =
            self.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) && !batch.dispatches.is_empty();
        if is_brief && samples > 1 {
            self.wake(&batch)?;
        }
        let mut times = Vec::with_capacity(samples);
        for _ in 0..samples {
            times.push(match (is_brief, has_clock) {
                (true, true) => self.time_on_device(&batch).await?,
                (true, false) => self.time_on_host(|| lock(&self.queue).submit(&batch, None)).await?,
                // As one submission, a watchdog might end it.
                (false, _) => self.time_on_host(record).await?,
            });
        }
        Ok(times)
    }

    /// A GPU's clocks fall while it idles, and only sustained work raises them. A browser has no way to pace that.
    fn wake(&self, batch: &Batch) -> Result<()> {
        if cfg!(target_family = "wasm") || self.gpu.adapter.class == Class::Software {
            return Ok(());
        }
        let start = Instant::now();
        let has_rested = lock(&self.gpu.last_awake).is_none_or(|last| start - last > LONG_REST);
        while start.elapsed() < if has_rested { WAKING_AFTER_LONG_REST } else { WAKING } {
            let mut queue = lock(&self.queue);
            queue.submit(batch, None)?;
            queue.wait_for_all_but_one()?;
        }
        *lock(&self.gpu.last_awake) = Some(Instant::now());
        Ok(())
    }

    async fn time_on_device(&self, batch: &Batch) -> Result<Duration> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let timestamps = self.gpu.scoped(|| self.gpu.device.create_query_set(&descriptor))?;
        let resolved = self.gpu.buffer(16, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        lock(&self.queue).submit(batch, Some(&timestamps))?;
        self.gpu.submit(|encoder| encoder.resolve_query_set(&timestamps, 0..2, &resolved, 0))?;
        let [start, end]: [u64; 2] = self.read_parts(&[(&resolved, 0, 16)], bytemuck::pod_read_unaligned).await?;
        let nanoseconds = end.saturating_sub(start) as f64 * f64::from(self.gpu.queue.get_timestamp_period());
        Ok(Duration::from_nanos(nanoseconds as u64))
    }

    async fn time_on_host(&self, start_work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        ensure!(!cfg!(target_family = "wasm"), Unsupported, "timing in a browser needs the timestamp-query feature");
        let start = Instant::now();
        start_work()?;
        self.synchronize().await?;
        Ok(start.elapsed())
    }
}
