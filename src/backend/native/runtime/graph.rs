//! Calls as a graph: to replay them, or to time them with the host's time left out.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::driver::{Driver, Handle, RELAXED_CAPTURE, Raw, Scoped};
use super::gpu::Gpu;
use super::memory::Allocation;
use super::order::{RawStream, Turn, Uses};
use crate::Result;
use crate::backend::Memory;
use crate::cache::lock;

/// What `record` puts on `stream`, ready to launch.
///
/// # Safety
/// The GPU is current, and the stream is live.
unsafe fn capture<D: Driver>(gpu: &Gpu<D>, stream: Raw, record: impl FnOnce() -> Result<()>) -> Result<Scoped> {
    let calls = gpu.calls();
    let (mut graph, mut replay) = (Scoped(null_mut(), calls.destroy_graph), Scoped(null_mut(), calls.destroy_replay));
    // SAFETY: the caller vouches for the stream, and each object is made before it is used.
    unsafe {
        D::check((calls.begin_capture)(stream, RELAXED_CAPTURE))?;
        let recorded = record();
        recorded.and(D::check((calls.end_capture)(stream, &mut graph.0)))?;
        D::check((calls.create_replay)(&mut replay.0, graph.0, 0))?;
    }
    Ok(replay)
}

/// The memory that a graph uses, by its identity, and whether it is written.
#[derive(Default)]
pub(super) struct Footprint(HashMap<usize, (Arc<dyn Memory>, bool)>);

impl Footprint {
    pub fn add(&mut self, memory: &Arc<dyn Memory>, writes: bool) {
        self.0.entry(Arc::as_ptr(memory).addr()).or_insert_with(|| (memory.clone(), false)).1 |= writes;
    }
}

/// A graph that keeps its memory alive, and whose launches are ordered as any task's are.
pub(super) struct Graph<D: Driver> {
    gpu: Arc<Gpu<D>>,
    replay: Handle,
    footprint: Vec<(Arc<dyn Memory>, bool)>,
    uses: Mutex<Uses<D>>,
}

impl<D: Driver> Graph<D> {
    /// What `record` launches on the stream that it is given. That is a new one, since a default stream can't capture,
    /// and the caller's may be capturing already. The GPU is current.
    pub fn capture(gpu: &Arc<Gpu<D>>, record: impl FnOnce(Raw, &mut Footprint) -> Result<()>) -> Result<Self> {
        let (stream, mut footprint) =
            (Scoped(gpu.create_stream()?.0, gpu.calls().destroy_stream), Footprint::default());
        // SAFETY: the stream has just been made.
        let mut replay = unsafe { capture(gpu, stream.0, || record(stream.0, &mut footprint)) }?;
        let replay = Handle(std::mem::replace(&mut replay.0, null_mut()));
        Ok(Self { gpu: gpu.clone(), replay, footprint: footprint.0.into_values().collect(), uses: Mutex::default() })
    }

    pub fn launch(&self, turn: &Turn<D>) -> Result<()> {
        self.footprint.iter().try_for_each(|(memory, writes)| Allocation::use_memory(&**memory, turn, *writes))?;
        lock(&self.uses).add(turn, false)?;
        // SAFETY: the graph and the stream are live, and what the graph uses is freed only after this turn.
        D::check(unsafe { (self.gpu.calls().launch_replay)(self.replay.0, turn.stream.handle.0) })
    }
}

impl<D: Driver> Drop for Graph<D> {
    fn drop(&mut self) {
        // SAFETY: once that stream has ended, the graph is not running.
        let _ = lock(&self.uses).after_all(&self.gpu, |stream| unsafe {
            self.gpu.synchronize(stream)?;
            D::check((self.gpu.calls().destroy_replay)(self.replay.0))
        });
    }
}

/// Captures the calls that `record` makes on `stream`, and times `samples` replays of them.
pub(super) fn time<D: Driver>(
    stream: &RawStream<D>,
    samples: usize,
    record: impl FnOnce() -> Result<()>,
) -> Result<Vec<Duration>> {
    let (handle, calls) = (stream.handle.0, stream.gpu.calls());
    // SAFETY: the stream is live, each object is made before it is used, and every replay is waited for.
    stream.gpu.enter(|| unsafe {
        let replay = capture(&stream.gpu, handle, record)?;
        let [mut start, mut end] = [(); 2].map(|()| Scoped(null_mut(), calls.destroy_event));
        D::check((calls.create_event)(&mut start.0, 0))?;
        D::check((calls.create_event)(&mut end.0, 0))?;
        let sample = |_| {
            let mut millis = 0.0;
            D::check((calls.record_event)(start.0, handle))?;
            D::check((calls.launch_replay)(replay.0, handle))?;
            D::check((calls.record_event)(end.0, handle))?;
            D::check((calls.synchronize_event)(end.0))?;
            D::check((calls.millis_between)(&mut millis, start.0, end.0))?;
            Ok(Duration::from_nanos((f64::from(millis) * 1e6) as u64))
        };
        (0..samples).map(sample).collect()
    })
}
