//! The order of work between streams that share some memory, or a module.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::driver::{Driver, Handle, Raw, Scoped, UNTIMED_EVENT};
use super::gpu::Gpu;
use crate::Result;
use crate::error::ensure;

/// The driver's stream, and a count of the turns that calls have had on it.
pub(super) struct RawStream<D: Driver> {
    pub gpu: Arc<Gpu<D>>,
    pub handle: Handle,
    is_ours: bool,
    last_turn: AtomicU64,
    last_finished_turn: AtomicU64,
}

impl<D: Driver> RawStream<D> {
    /// The caller's stream, or else a new one.
    ///
    /// # Safety
    /// `foreign` is a stream of this GPU that outlives the result.
    pub unsafe fn new(gpu: &Arc<Gpu<D>>, foreign: Option<Raw>) -> Result<Arc<Self>> {
        let handle = foreign.map_or_else(|| gpu.create_stream(), |stream| Ok(Handle(stream)))?;
        let [last_turn, last_finished_turn] = [0, 0].map(AtomicU64::new);
        Ok(Arc::new(Self { gpu: gpu.clone(), handle, is_ours: foreign.is_none(), last_turn, last_finished_turn }))
    }

    /// The GPU is current.
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the stream is live, and the function writes one integer.
        D::check(unsafe { (self.gpu.calls().capture_status)(self.handle.0, &mut status) })?;
        Ok(status != 0)
    }

    /// Starts one call's work. The GPU is current, and no other thread is recording on this stream.
    pub fn turn<'a>(self: &'a Arc<Self>) -> Result<Turn<'a, D>> {
        let is_captured = self.is_capturing()?;
        // Captured work does not run now, so there is nothing new to wait for.
        let step = u64::from(!is_captured);
        Ok(Turn { stream: self, number: self.last_turn.fetch_add(step, Relaxed) + step, is_captured })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.synchronize(self.handle.0) }
    }
}

impl<D: Driver> Drop for RawStream<D> {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: nothing else has the handle.
            let _ = self.gpu.enter(|| D::check(unsafe { (self.gpu.calls().destroy_stream)(self.handle.0) }));
        }
    }
}

/// One call's place on its stream. The GPU is current for all of it.
pub(super) struct Turn<'a, D: Driver> {
    pub stream: &'a Arc<RawStream<D>>,
    number: u64,
    pub is_captured: bool,
}

impl<D: Driver> Turn<'_, D> {
    /// Waits for everything up to this turn.
    pub fn finish(&self) -> Result<()> {
        ensure!(!self.is_captured, InvalidInput, "a stream that is capturing a graph can't be waited for");
        self.stream.synchronize()?;
        self.stream.last_finished_turn.store(self.number, Relaxed);
        Ok(())
    }

    /// Orders `work` on the stream. In a capture, where it would be repeated with each replay, does it now instead.
    pub fn just_once<T>(&self, work: impl FnOnce(Raw) -> Result<T>) -> Result<T> {
        let RawStream { gpu, handle, .. } = &**self.stream;
        if !self.is_captured {
            return work(handle.0);
        }
        let result = work(gpu.side_stream.0);
        // SAFETY: the side stream lives as long as the GPU.
        unsafe { gpu.synchronize(gpu.side_stream.0) }.and(result)
    }
}

struct Use<D: Driver> {
    stream: Weak<RawStream<D>>,
    turn: u64,
    wrote: bool,
}

impl<D: Driver> Use<D> {
    fn is_on(&self, stream: &Arc<RawStream<D>>) -> bool {
        self.stream.as_ptr() == Arc::as_ptr(stream)
    }

    /// Makes `later` wait for this use, unless that is known to have ended.
    fn comes_before(&self, later: Raw) -> Result<()> {
        let pending = self.stream.upgrade().filter(|stream| stream.last_finished_turn.load(Relaxed) < self.turn);
        let Some(stream) = pending.filter(|stream| stream.handle.0 != later) else { return Ok(()) };
        ensure!(
            !stream.is_capturing()?,
            InvalidInput,
            "a tensor is in use on another stream, which is capturing a graph: synchronize that before its capture"
        );
        let calls = stream.gpu.calls();
        let mut event = Scoped(null_mut(), calls.destroy_event);
        // SAFETY: both streams are live, and an event may be destroyed while it is waited for.
        unsafe {
            D::check((calls.create_event)(&mut event.0, UNTIMED_EVENT))?;
            D::check((calls.record_event)(event.0, stream.handle.0))?;
            D::check((calls.wait_for_event)(later, event.0, 0))
        }
    }
}

/// The streams that have used something since it was last written, and the one that wrote it.
pub(super) struct Uses<D: Driver>(Vec<Use<D>>);

impl<D: Driver> Default for Uses<D> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<D: Driver> Uses<D> {
    /// Notes a use in `turn`, and orders it after those on other streams that it conflicts with.
    pub fn add(&mut self, turn: &Turn<D>, writes: bool) -> Result<()> {
        let is_known = self.0.iter().any(|earlier| earlier.is_on(turn.stream));
        // Two of our streams can be one of the caller's.
        let is_apart =
            |earlier: &Use<D>| earlier.stream.upgrade().is_some_and(|on| on.handle.0 != turn.stream.handle.0);
        let conflicts = |earlier: &&Use<D>| (writes || (earlier.wrote && !is_known)) && is_apart(earlier);
        for earlier in self.0.iter().filter(conflicts) {
            turn.just_once(|stream| earlier.comes_before(stream))?;
        }
        if writes || !is_known {
            self.0.retain(|earlier| !writes && earlier.stream.strong_count() > 0);
            self.0.push(Use { stream: Arc::downgrade(turn.stream), turn: turn.number, wrote: writes });
        } else {
            self.0.iter_mut().filter(|known| known.is_on(turn.stream)).for_each(|known| known.turn = turn.number);
        }
        Ok(())
    }

    /// Calls `release` with a stream that comes after every use. It fails if a graph under capture may be among them.
    pub fn after_all(&self, gpu: &Gpu<D>, release: impl FnOnce(Raw) -> Result<()>) -> Result<()> {
        let streams: Vec<_> = self.0.iter().filter_map(|known| known.stream.upgrade()).collect();
        let last = streams.first().map_or(gpu.side_stream.0, |stream| stream.handle.0);
        gpu.enter(|| {
            for stream in &streams {
                ensure!(!stream.is_capturing()?, InvalidInput, "a stream is capturing a graph");
            }
            self.0.iter().try_for_each(|known| known.comes_before(last))?;
            release(last)
        })
    }
}
