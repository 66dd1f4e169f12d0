//! A stream's recorded work: how a dispatch is bound, and when it is submitted.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use super::super::shader::Shader;
use super::batch::{Batch, Dispatch, Slots, bind};
use super::dispatch::{Binding, Params, Piece, Window};
use super::gpu::{Gpu, Pipeline};
use super::memory::Chunk;
use super::pace::Lap;
use crate::Result;
use crate::error::{ensure, error};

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
    /// For open and for held work, and for each binding: room for an input that overlaps an output.
    spares: HashMap<(bool, usize), Arc<Chunk>>,
    /// Dropped last, since it may close the device.
    gpu: Arc<Gpu>,
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        let (open, held, in_flight, lap, spares) = Default::default();
        Self { gpu, open, held, in_flight, lap, staged_bytes: 0, allocated_bytes: 0, slots: None, spares }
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

    pub fn dispatch(
        &mut self,
        pipeline: &Arc<Pipeline>,
        bindings: &[Binding],
        piece: &Piece,
        arguments: &[u32],
    ) -> Result<()> {
        let mut params = Params::new(piece, arguments);
        let mut windows = Vec::with_capacity(pipeline.slots.len());
        for ((name, _), plane) in pipeline.slots.iter().zip(&mut params.planes) {
            let binding = bindings.iter().find(|binding| binding.name == name);
            let found = binding.and_then(|binding| Some((binding, binding.window(&self.gpu, piece)?)));
            let (binding, window) =
                found.ok_or_else(|| error!(Internal, "the shader's plane {name} can't be bound"))?;
            *plane = binding.params(&window);
            windows.push(window);
        }
        let pipeline = self.resolve_sharing(pipeline, &mut windows)?;
        self.push(pipeline, windows, piece, params)?;
        match &self.open {
            Batch { load: 1.0.., .. } => self.flush_and_time(),
            Batch { dispatches, .. } if dispatches.len() >= MOST_DISPATCHES => self.flush(),
            _ => Ok(()),
        }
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

    /// WebGPU lets one dispatch read a buffer that it writes only through writable bindings that don't overlap.
    /// So an input in an output's buffer is declared writable too, or failing that is copied.
    fn resolve_sharing(&mut self, pipeline: &Arc<Pipeline>, windows: &mut [Window]) -> Result<Arc<Pipeline>> {
        let mut shared = 0;
        for slot in (0..windows.len()).filter(|&slot| !pipeline.is_written(slot)) {
            let input = &windows[slot];
            let writable = (0..windows.len()).filter(|&other| pipeline.is_written(other) || shared >> other & 1 == 1);
            let neighbours = writable.map(|other| &windows[other]).filter(|other| other.chunk.raw == input.chunk.raw);
            match neighbours.map(|other| other.overlaps(input)).max() {
                Some(true) => windows[slot] = self.set_aside(slot, &windows[slot])?,
                Some(false) => shared |= 1 << slot,
                None => {}
            }
        }
        if shared == 0 { Ok(pipeline.clone()) } else { self.gpu.sharing_pipeline(&pipeline.shader, shared) }
    }

    fn set_aside(&mut self, slot: usize, window: &Window) -> Result<Window> {
        let (key, bytes) = ((self.is_held(), slot), window.bytes.end - window.bytes.start);
        let chunk = match self.spares.remove(&key).filter(|spare| spare.bytes >= bytes) {
            Some(spare) => spare,
            None => Chunk::new(&self.gpu, bytes)?,
        };
        self.spares.insert(key, chunk.clone());
        let spare = Window { chunk, bytes: 0..bytes, address: window.address };
        let one_row = Piece { start: [0; 4], end: [1, 1, bytes, 0] };
        let mut params = Params::new(&one_row, &[]);
        params.planes[..2].fill([0, 0, 0, bytes as u32 - 1]);
        self.push(self.gpu.pipeline(&Shader::CopyVectors)?, vec![window.clone(), spare.clone()], &one_row, params)?;
        Ok(spare)
    }

    fn push(&mut self, pipeline: Arc<Pipeline>, windows: Vec<Window>, piece: &Piece, params: Params) -> Result<()> {
        let places = windows.iter().map(|window| (window.chunk.id, window.bytes.clone())).collect();
        let bindings = self.gpu.bind_groups.get_or_make(&(pipeline.layout.clone(), places), || {
            bind(&self.gpu, &pipeline.layout, windows.iter().map(|window| (&window.chunk.raw, window.bytes.clone())))
        })?;
        let (batch, work) = (self.batch(), piece.work());
        batch.load += pipeline.quota.share(work);
        batch.dispatches.push(Dispatch { workgroups: piece.workgroups(pipeline.grid), work, pipeline, bindings });
        batch.params.push(params);
        batch.chunks.extend(windows.into_iter().map(|window| window.chunk));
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
            None => Slots::new(gpu, batch.params.len().max(2 * MOST_DISPATCHES)).map_err(|error| gpu.fail(error))?,
        };
        let slots = self.slots.insert(slots);
        let staged = std::mem::take(&mut self.staged_bytes);
        let index = gpu.submit(|encoder| batch.encode(gpu, slots, encoder, timestamps))?;
        self.in_flight.extend(index.map(|index| (index, staged)));
        while self.in_flight.len() > MOST_IN_FLIGHT
            || self.in_flight.iter().map(|(_, staged)| staged).sum::<u64>() > MOST_STAGED_BYTES
        {
            gpu.wait(self.in_flight.pop_front().map(|(index, _)| index))?;
        }
        Ok(())
    }
}
