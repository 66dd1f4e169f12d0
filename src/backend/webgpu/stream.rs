//! A stream: a queue of commands, and the workspace that they share.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Deferred;
use super::batch::Batch;
use super::bundle::WebGpuBundle;
use super::gpu::Gpu;
use super::memory::{Allocation, Chunk};
use super::queue::Queue;
use crate::backend::wgsl::VECTOR_BYTES;
use crate::backend::{Bundle, KeptCall, Memory, Pending, PlaneView, Program, Recorder, Stream, Task, downcast};
use crate::cache::lock;
use crate::error::ensure;
use crate::format::{Element, Shape};
use crate::{ErrorKind, Result};

#[derive(Clone)]
pub(super) struct WebGpuStream {
    pub gpu: Arc<Gpu>,
    pub queue: Arc<Mutex<Queue>>,
    /// For open and for held work, which may run in the middle of the other.
    scratch: Arc<[Scratch; 2]>,
}

/// Every call shares this, so it records all its passes in one go.
#[derive(Default)]
struct Scratch {
    workspaces: [Workspace; 5],
    /// By binding.
    spares: Mutex<HashMap<usize, Arc<Chunk>>>,
}

/// Scratch memory that only grows. It holds whatever the last call left.
#[derive(Default)]
pub(super) struct Workspace {
    room: Mutex<Option<Room>>,
}

/// If it spans buffers, it is cut at multiples of its pitch, and the first is over half full.
struct Room {
    memory: Arc<dyn Memory>,
    bytes: u64,
    pitch: u64,
}

impl Workspace {
    /// A plane with `group` rows for each one of `shape`. One binding can hold a whole group.
    pub fn grouped_rows(&self, stream: &WebGpuStream, shape: Shape, group: usize) -> Result<PlaneView> {
        let element = Element::F32;
        let row_stride = element.bytes(shape.cols as u64).next_multiple_of(VECTOR_BYTES);
        let (groups, pitch) = (shape.batch as u64 * shape.rows as u64, group as u64 * row_stride);
        let bytes = groups * pitch;
        let is_uncut = |room: &Room| room.bytes.min(2 * bytes) <= stream.gpu.buffer_bytes;
        let suits = |room: &Room| room.bytes >= bytes && (room.pitch == pitch || is_uncut(room));
        let mut room = lock(&self.room);
        let kept = match room.take().filter(suits) {
            Some(kept) => kept,
            None => Room { memory: stream.allocate(groups, pitch)?, bytes, pitch },
        };
        let (batch_stride, shape) = (shape.rows as u64 * pitch, Shape { rows: shape.rows * group, ..shape });
        Ok(PlaneView { memory: room.insert(kept).memory.clone(), element, shape, offset: 0, row_stride, batch_stride })
    }
}

impl WebGpuStream {
    pub fn new(gpu: Gpu) -> Self {
        let gpu = Arc::new(gpu);
        Self { queue: Arc::new(Mutex::new(Queue::new(gpu.clone()))), scratch: Arc::default(), gpu }
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch[usize::from(self.is_held())]
    }

    pub fn workspaces(&self) -> &[Workspace; 5] {
        &self.scratch().workspaces
    }

    /// Room for the input in a binding, if it overlaps an output.
    pub fn spare(&self, slot: usize, bytes: u64) -> Result<Arc<Chunk>> {
        let mut spares = lock(&self.scratch().spares);
        let spare = match spares.remove(&slot).filter(|spare| spare.bytes >= bytes) {
            Some(spare) => spare,
            None => Chunk::new(&self.gpu, bytes)?,
        };
        spares.insert(slot, spare.clone());
        Ok(spare)
    }

    /// What this thread records inside `calls`, which is not submitted.
    pub fn hold<T>(&self, calls: impl FnOnce() -> T) -> Result<(Batch, T)> {
        lock(&self.queue).hold()?;
        let outcome = catch_unwind(AssertUnwindSafe(calls));
        let batch = lock(&self.queue).release();
        Ok((batch, outcome.unwrap_or_else(|panic| resume_unwind(panic))))
    }

    /// Submits everything that a wait is for.
    pub fn flush_before_waiting(&self) -> Result<()> {
        ensure!(!self.is_held(), InvalidInput, "calls that are being recorded have not run, so can't be waited for");
        self.flush()
    }
}

impl Stream for WebGpuStream {
    fn allocate(&self, rows: u64, pitch: u64) -> Result<Arc<dyn Memory>> {
        self.gpu.check()?;
        lock(&self.queue).count_allocation(rows.saturating_mul(pitch))?;
        let allocation = Allocation::new(&self.gpu, rows, pitch).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            // Memory that was dropped comes back once the work that used it is done.
            self.flush()?;
            self.gpu.wait(None)?;
            Allocation::new(&self.gpu, rows, pitch)
        });
        Ok(Arc::new(allocation?))
    }

    fn write(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()> {
        self.gpu.check()?;
        self.write_plane(plane, bytes)
    }

    fn read<'a>(&'a self, plane: &'a PlaneView) -> Pending<'a, Vec<u8>> {
        Box::pin(self.read_plane(plane))
    }

    fn read_together<'a>(&'a self, planes: &'a [&'a PlaneView]) -> Pending<'a, Vec<Vec<u8>>> {
        Box::pin(self.read_planes(planes))
    }

    fn bundle(&self, calls: &[KeptCall]) -> Result<Option<Box<dyn Bundle>>> {
        Ok(WebGpuBundle::new(self, calls)?.map(|bundle| Box::new(bundle) as _))
    }

    fn launch(&self, program: &dyn Program, task: &dyn Task) -> Result<()> {
        self.gpu.check()?;
        self.record_call(downcast::<Deferred>(program)?.id, task)
    }

    fn is_held(&self) -> bool {
        lock(&self.queue).is_held()
    }

    fn flush(&self) -> Result<()> {
        lock(&self.queue).flush()
    }

    fn synchronize(&self) -> Pending<'_, ()> {
        Box::pin(async {
            self.flush_before_waiting()?;
            self.gpu.completion(|done| self.gpu.queue.on_submitted_work_done(|| done(()))).await
        })
    }

    fn time<'a>(&'a self, samples: usize, record: &'a dyn Recorder) -> Pending<'a, Vec<Duration>> {
        Box::pin(self.time_calls(samples, record))
    }
}
