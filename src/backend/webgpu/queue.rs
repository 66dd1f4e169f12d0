//! A stream's recorded work, and when it is submitted.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use super::batch::{Batch, Dispatch, Slots};
use super::gpu::Gpu;
use super::memory::Chunk;
use super::pace::Lap;
use crate::Result;
use crate::error::ensure;

/// The GPU gets something to do after this many dispatches, even if nobody flushes.
const MOST_DISPATCHES: usize = 256;
/// A host that gets this many submissions ahead waits, since each holds memory until it has run.
const MOST_IN_FLIGHT: usize = 64;
/// So does one that has staged this much. Staging may come from a heap of 256 MB, and wgpu can't survive filling it.
const MOST_STAGED_BYTES: u64 = 64 << 20;
/// Recorded work keeps dropped tensors alive, so it is also submitted once this much has been allocated.
const MOST_ALLOCATED_BYTES: u64 = 256 << 20;

pub(super) struct Queue {
    open: Batch,
    /// What each thread that is timing, or filling an encoder of its own, has recorded. It is never submitted unasked.
    held: HashMap<ThreadId, Batch>,
    /// With the bytes that each has staged.
    in_flight: VecDeque<(wgpu::SubmissionIndex, u64)>,
    /// It lives until its last submission is known to be done.
    lap: Weak<Lap>,
    /// What writes have staged since the last submission.
    pub staged_bytes: u64,
    allocated_bytes: u64,
    /// A write to these is ordered between submissions, so each batch can use them from the start.
    slots: Option<Slots>,
    /// Dropped last, since it may close the device.
    gpu: Arc<Gpu>,
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        let (open, held, in_flight, lap) = Default::default();
        Self { gpu, open, held, in_flight, lap, staged_bytes: 0, allocated_bytes: 0, slots: None }
    }

    /// Sets this thread's dispatches apart, until [`Self::release`].
    pub fn hold(&mut self) -> Result<()> {
        ensure!(!self.is_held(), InvalidInput, "this thread is already recording calls, or timing them");
        self.flush()?;
        self.held.insert(thread::current().id(), Batch::default());
        Ok(())
    }

    pub fn release(&mut self) -> Batch {
        self.held.remove(&thread::current().id()).unwrap_or_default()
    }

    pub fn is_held(&self) -> bool {
        !self.held.is_empty() && self.held.contains_key(&thread::current().id())
    }

    /// Where this thread's dispatches go.
    pub fn batch(&mut self) -> &mut Batch {
        if self.held.is_empty() {
            return &mut self.open;
        }
        self.held.get_mut(&thread::current().id()).unwrap_or(&mut self.open)
    }

    pub fn count_allocation(&mut self, bytes: u64) -> Result<()> {
        if self.allocated_bytes >= MOST_ALLOCATED_BYTES {
            self.flush()?;
        }
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        Ok(())
    }

    /// `chunks` are those that the dispatches bind.
    pub fn record(&mut self, dispatches: &[Arc<Dispatch>], mut chunks: Vec<Arc<Chunk>>) -> Result<()> {
        for dispatch in dispatches {
            let batch = self.batch();
            batch.load += dispatch.pipeline.quota.share(dispatch.work);
            batch.dispatches.push(dispatch.clone());
            if self.open.load >= 1.0 {
                self.flush_and_time()?;
            } else if self.open.dispatches.len() >= MOST_DISPATCHES {
                self.flush()?;
            }
        }
        let batch = self.batch();
        if !batch.dispatches.is_empty() {
            batch.chunks.append(&mut chunks);
        }
        Ok(())
    }

    /// Lets the shaders of a full submission earn a larger quota, if the device turns out to be quick.
    fn flush_and_time(&mut self) -> Result<()> {
        // `Instant` does not work in a browser.
        if cfg!(target_family = "wasm") {
            return self.flush();
        }
        let mut lap = self.lap.upgrade().map_or_else(Lap::start, Arc::unwrap_or_clone);
        self.open.dispatches.iter().for_each(|dispatch| lap.add(&dispatch.pipeline.quota, dispatch.work));
        self.flush()?;
        let lap = Arc::new(lap);
        self.lap = Arc::downgrade(&lap);
        self.gpu.queue.on_submitted_work_done(move || lap.finish());
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.allocated_bytes = 0;
        if self.open.dispatches.is_empty() && self.staged_bytes == 0 {
            return self.gpu.check();
        }
        let mut batch = std::mem::take(&mut self.open);
        let outcome = self.submit(&batch, None);
        batch.clear();
        self.open = batch;
        outcome
    }

    /// The last submission keeps the GPU busy meanwhile.
    pub fn wait_for_all_but_one(&self) -> Result<()> {
        self.in_flight.iter().nth_back(1).map_or(Ok(()), |(index, _)| self.gpu.wait(Some(index.clone())))
    }

    /// Submits `batch`, and any writes to buffers. `timestamps` gets its start and its end.
    pub fn submit(&mut self, batch: &Batch, timestamps: Option<&wgpu::QuerySet>) -> Result<()> {
        let gpu = &*self.gpu;
        let slots = match self.slots.take().filter(|slots| slots.fit(batch)) {
            Some(kept) => kept,
            // If these dispatches can't run, no later read may pass off their outputs as results.
            None => {
                Slots::new(gpu, batch.dispatches.len().max(2 * MOST_DISPATCHES)).map_err(|error| gpu.fail(error))?
            }
        };
        let slots = self.slots.insert(slots);
        let commands = gpu.encode(|encoder| batch.encode(gpu, slots, encoder, timestamps))?;
        self.send(commands)
    }

    /// Submits each by itself, after what has been recorded.
    pub fn submit_encoded(&mut self, mut submissions: impl Iterator<Item = wgpu::CommandBuffer>) -> Result<()> {
        if !self.open.dispatches.is_empty() {
            self.flush()?;
        }
        submissions.try_for_each(|commands| self.send(commands))
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    fn send(&mut self, commands: wgpu::CommandBuffer) -> Result<()> {
        let (gpu, staged) = (&*self.gpu, std::mem::take(&mut self.staged_bytes));
        let index = gpu.submit_encoded(commands)?;
        self.in_flight.extend(index.map(|index| (index, staged)));
        while self.in_flight.len() > MOST_IN_FLIGHT
            || self.in_flight.iter().map(|(_, staged)| staged).sum::<u64>() > MOST_STAGED_BYTES
        {
            gpu.wait(self.in_flight.pop_front().map(|(index, _)| index))?;
        }
        Ok(())
    }
}
