//! A recording's calls, bound once. A command buffer serves only one submission, so the next is encoded while the GPU
//! runs the last.

use std::sync::{Arc, Mutex};

use super::batch::{Batch, Dispatch, Slots};
use super::gpu::Gpu;
use super::memory::Chunk;
use super::recording::Recording;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::{Bundle, KeptCall, Stream, downcast};
use crate::cache::lock;
use crate::hardware::Class;

/// A slow GPU takes about 50 µs for even the least of them.
const MOST_DISPATCHES: usize = 2048;

pub(super) struct WebGpuBundle {
    /// One for each submission.
    ready: Mutex<Vec<wgpu::CommandBuffer>>,
    submissions: Vec<(Slots, Batch)>,
    _chunks: Vec<Arc<Chunk>>,
    calls: Vec<KeptCall>,
}

impl WebGpuBundle {
    /// There is none if a call counts on new memory each time.
    pub fn new(stream: &WebGpuStream, calls: &[KeptCall]) -> Result<Option<Self>> {
        let gpu = &*stream.gpu;
        gpu.check()?;
        // Held calls have a workspace of their own, which a replay must not use.
        if stream.is_held() {
            return Ok(None);
        }
        let Recording { dispatches, chunks, runs_once, .. } = Recording::of(stream, |script| {
            calls.iter().try_for_each(|call| call.with_task(&mut |_, task| task.record(script)))
        })?;
        if runs_once {
            return Ok(None);
        }
        let with_slots = |batch: Batch| {
            let slots = Slots::new(gpu, batch.dispatches.len())?;
            gpu.scoped(|| slots.fill(gpu, &batch)).map(|()| (slots, batch))
        };
        let submissions =
            brief_batches(gpu.adapter.class, dispatches).into_iter().map(with_slots).collect::<Result<_>>()?;
        let bundle = Self { ready: Mutex::default(), submissions, _chunks: chunks, calls: calls.to_vec() };
        *lock(&bundle.ready) = bundle.encode(gpu)?;
        Ok(Some(bundle))
    }

    fn encode(&self, gpu: &Gpu) -> Result<Vec<wgpu::CommandBuffer>> {
        let encode = |(slots, batch): &(Slots, Batch)| gpu.encode(|encoder| batch.dispatch(slots, encoder, None));
        self.submissions.iter().map(encode).collect()
    }
}

impl Bundle for WebGpuBundle {
    fn replay(&self, stream: &dyn Stream) -> Result<()> {
        if stream.is_held() {
            return self.calls.iter().try_for_each(|call| call.launch(stream));
        }
        let (stream, mut ready): (&WebGpuStream, _) = (downcast(stream)?, lock(&self.ready));
        stream.gpu.check()?;
        lock(&stream.queue).submit_encoded(ready.drain(..))?;
        *ready = self.encode(&stream.gpu)?;
        Ok(())
    }
}

/// As few as a slow device runs within its watchdog's patience. Decoding is bound by memory, so bytes count too.
fn brief_batches(class: Class, dispatches: Vec<Arc<Dispatch>>) -> Vec<Batch> {
    let (mut batches, most_bytes) = (Vec::<Batch>::new(), class.longest_traffic() as f64);
    for dispatch in dispatches {
        let load = dispatch.pipeline.quota.share(dispatch.work).max(dispatch.bytes as f64 / most_bytes);
        match batches.last_mut().filter(|last| last.load < 1.0 && last.dispatches.len() < MOST_DISPATCHES) {
            Some(last) => {
                last.load += load;
                last.dispatches.push(dispatch);
            }
            None => batches.push(Batch { dispatches: vec![dispatch], chunks: Vec::new(), load }),
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn much_work_or_much_memory_takes_several_submissions() -> Result<()> {
        let device = crate::Device::new(crate::BackendKind::WebGpu)?;
        let (stream, x) = (downcast::<WebGpuStream>(device.stream())?, device.upload(&[1.0_f32], [1, 1])?);
        let (class, (batch, product)) = (stream.gpu.adapter.class, stream.hold(|| device.matmul(&x, &x).run())?);
        let lengths = |work, bytes, count| {
            let dispatch = Arc::new(Dispatch { work, bytes, ..Dispatch::clone(&batch.dispatches[0]) });
            brief_batches(class, vec![dispatch; count]).iter().map(|batch| batch.dispatches.len()).collect::<Vec<_>>()
        };
        assert_eq!(lengths(class.longest_work() / 8, 16, 9), [4, 4, 1]);
        assert_eq!(lengths(1, class.longest_traffic() / 2, 3), [2, 1]);
        assert_eq!(lengths(1, 16, MOST_DISPATCHES + 1), [MOST_DISPATCHES, 1]);
        product.map(drop)
    }
}
