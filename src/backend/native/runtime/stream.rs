//! Recording calls on a stream, from any thread.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::driver::{Direction, Driver};
use super::graph::Graph;
use super::memory::Allocation;
use super::module::Module;
use super::order::{RawStream, Turn};
use super::pinned::{PINNED_BYTES, Pinned};
use super::task_queue::TaskQueue;
use super::workspace::Workspace;
use super::{Rows, graph};
use crate::Result;
use crate::backend::native::params::Packer;
use crate::backend::{
    Allocator, Bundle, KeptCall, Memory, Pending, PlaneView, Program, Recorder, Stream, Task, downcast,
};
use crate::cache::lock;
use crate::error::{ensure, error};

struct State<D: Driver> {
    workspace: Workspace<D>,
    packer: Packer,
    /// The thread that is capturing a graph to time it. Other threads' work has to stay out of that.
    timing: Option<ThreadId>,
}

pub(super) struct NativeStream<D: Driver> {
    /// Held for a whole task, so that two threads' launches never interleave on the workspace.
    state: Mutex<State<D>>,
    timing_ended: Condvar,
    raw: Arc<RawStream<D>>,
}

impl<D: Driver> NativeStream<D> {
    pub fn boxed(raw: Arc<RawStream<D>>) -> Box<dyn Stream> {
        let state = Mutex::new(State { workspace: Workspace::new(), packer: Packer::new(), timing: None });
        Box::new(Self { state, timing_ended: Condvar::new(), raw })
    }

    fn state(&self) -> MutexGuard<'_, State<D>> {
        let is_anothers = |state: &mut State<D>| state.timing.is_some_and(|thread| thread != thread::current().id());
        self.timing_ended.wait_while(lock(&self.state), is_anothers).unwrap_or_else(PoisonError::into_inner)
    }

    fn take_turn<T>(&self, work: impl FnOnce(&Turn<D>, &mut State<D>) -> Result<T>) -> Result<T> {
        let mut state = self.state();
        self.raw.gpu.enter(|| work(&self.raw.turn()?, &mut state))
    }

    /// # Safety
    /// `host` holds the plane's compact bytes, for as long as the copy takes.
    unsafe fn copy(&self, turn: &Turn<D>, plane: &PlaneView, host: *mut u8, direction: Direction) -> Result<()> {
        let address = Allocation::use_plane(plane, &turn.of_single_work(), direction == Direction::ToDevice)?;
        let driver = &self.raw.gpu.driver;
        turn.just_once(|stream| {
            // SAFETY: each run lies within the plane, and within its compact bytes.
            Rows::of(plane, address)
                .try_for_each(|rows| unsafe { driver.copy(stream, &rows, host.add(rows.host), direction) })
        })
    }

    fn read_now(&self, plane: &PlaneView) -> Result<Vec<u8>> {
        let (length, mut bytes) = (plane.compact_bytes() as usize, Vec::new());
        bytes
            .try_reserve_exact(length)
            .map_err(|_| error!(OutOfMemory, "the host has no room to read {length} bytes"))?;
        bytes.resize(length, 0);
        self.take_turn(|turn, _| {
            ensure!(!turn.is_captured, InvalidInput, "a stream that is capturing a graph can't be read from");
            // This waits first, for the plane's writer too, so that other streams are held up only for the copy.
            let recording = || lock(&self.raw.gpu.recording);
            let noting = recording();
            Allocation::use_plane(plane, turn, false)?;
            drop(noting);
            turn.finish()?;
            let _copying = recording();
            // SAFETY: the vector has the plane's length, and the copy has ended when the turn has.
            unsafe { self.copy(turn, plane, bytes.as_mut_ptr(), Direction::ToHost) }.and(turn.finish())
        })?;
        Ok(bytes)
    }

    fn read_all_now(&self, planes: &[&PlaneView]) -> Result<Vec<Vec<u8>>> {
        let is_small = planes.iter().map(|plane| plane.compact_bytes()).sum::<u64>() <= PINNED_BYTES as u64;
        let Some(pinned) = is_small.then(|| Pinned::take(&self.raw.gpu).ok()).flatten() else {
            return planes.iter().map(|plane| self.read_now(plane)).collect();
        };
        let mut end = pinned.start;
        let place = |plane: &&PlaneView| {
            let length = plane.compact_bytes() as usize;
            end = end.wrapping_add(length);
            std::ptr::slice_from_raw_parts_mut(end.wrapping_sub(length), length)
        };
        let places: Vec<*mut [u8]> = planes.iter().map(place).collect();
        self.take_turn(|turn, _| {
            ensure!(!turn.is_captured, InvalidInput, "a stream that is capturing a graph can't be read from");
            let copying = lock(&self.raw.gpu.recording);
            // SAFETY: each place is as long as its plane and within the buffer, which is ours until the turn has ended.
            let copy = |(plane, place): (&&PlaneView, &*mut [u8])| unsafe {
                self.copy(turn, plane, place.cast(), Direction::ToHost)
            };
            let copied = planes.iter().zip(&places).try_for_each(copy);
            drop(copying);
            copied.and(turn.finish())
        })?;
        // SAFETY: the copies have filled these bytes.
        Ok(places.into_iter().map(|place| unsafe { &*place }.to_vec()).collect())
    }
}

/// A recording's graph, and the calls in it.
struct GraphBundle<D: Driver>(Graph<D>, Vec<KeptCall>);

impl<D: Driver> Bundle for GraphBundle<D> {
    fn replay(&self, stream: &dyn Stream) -> Result<()> {
        let (Self(graph, calls), native) = (self, downcast::<NativeStream<D>>(stream)?);
        let is_launched = native.take_turn(|turn, _| {
            let _recording = lock(&native.raw.gpu.recording);
            if turn.is_captured { Ok(false) } else { graph.launch(turn).map(|()| true) }
        })?;
        // Not every driver can capture the launch of a graph.
        if is_launched { Ok(()) } else { calls.iter().try_for_each(|call| call.launch(stream)) }
    }
}

// Here and not in the raw stream, whose uses count as ended from the moment that it starts to drop.
impl<D: Driver> Drop for NativeStream<D> {
    fn drop(&mut self) {
        if self.take_turn(|turn, _| turn.finish()).is_err() {
            self.raw.abandon();
        }
    }
}

impl<D: Driver> Stream for NativeStream<D> {
    fn allocate(&self, rows: u64, pitch: u64) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(self.take_turn(|turn, _| Allocation::zeroed(turn, rows.saturating_mul(pitch)))?))
    }

    fn write(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() as u64 == plane.compact_bytes(), Internal, "a plane was given the wrong number of bytes");
        // SAFETY: the length is right, and a copy to the device only reads, and is done with the host when it returns.
        self.take_turn(|turn, _| unsafe { self.copy(turn, plane, bytes.as_ptr().cast_mut(), Direction::ToDevice) })
    }

    fn read<'a>(&'a self, plane: &'a PlaneView) -> Pending<'a, Vec<u8>> {
        Box::pin(async { self.read_now(plane) })
    }

    fn read_together<'a>(&'a self, planes: &'a [&'a PlaneView]) -> Pending<'a, Vec<Vec<u8>>> {
        Box::pin(async { self.read_all_now(planes) })
    }

    fn launch(&self, program: &dyn Program, task: &dyn Task) -> Result<()> {
        let module = downcast::<Module<D>>(program)?;
        self.take_turn(|turn, State { workspace, packer, timing }| {
            let _recording = lock(&self.raw.gpu.recording);
            let joins_graph = turn.is_captured && timing.is_none();
            let target = self.raw.handle.0;
            task.launch(&mut TaskQueue { turn, module, workspace, packer, joins_graph, target, footprint: None })
        })
    }

    fn bundle(&self, calls: &[KeptCall]) -> Result<Option<Box<dyn Bundle>>> {
        let graph = self.take_turn(|turn, State { workspace, packer, .. }| {
            let _recording = lock(&self.raw.gpu.recording);
            let mut lasting = Workspace::new();
            let workspace = if workspace.is_borrowed() { &mut lasting } else { workspace };
            Graph::capture(&self.raw.gpu, |target, footprint| {
                let mut launch = |program: &dyn Program, task: &dyn Task| {
                    let (module, footprint) = (downcast::<Module<D>>(program)?, Some(&mut *footprint));
                    let joins_graph = false;
                    task.launch(&mut TaskQueue { turn, module, workspace, packer, joins_graph, target, footprint })
                };
                calls.iter().try_for_each(|call| call.with_task(&mut launch))
            })
        })?;
        Ok(Some(Box::new(GraphBundle(graph, calls.to_vec()))))
    }

    fn workspace_bytes(&self) -> Result<u64> {
        self.take_turn(|_, state| Ok(state.workspace.most_bytes))
    }

    fn set_workspace(&self, bytes: PlaneView) -> Result<()> {
        self.take_turn(|_, state| state.workspace.supply(bytes))
    }

    fn set_allocator(&self, allocator: Allocator) -> Result<()> {
        self.state().workspace.take_from(allocator);
        Ok(())
    }

    fn borrow(&self, bytes: u64) -> Result<Option<PlaneView>> {
        Ok(self.state().workspace.borrow(bytes)?.map(|address| self.raw.gpu.row_at(address, bytes)))
    }

    fn flush(&self) -> Result<()> {
        // A launch is already on its way, so this only reports a lost device.
        self.raw.gpu.enter(|| Ok(()))
    }

    fn synchronize(&self) -> Pending<'_, ()> {
        Box::pin(async { self.take_turn(|turn, _| turn.finish()) })
    }

    fn time<'a>(&'a self, samples: usize, record: &'a dyn Recorder) -> Pending<'a, Vec<Duration>> {
        Box::pin(async move {
            self.take_turn(|turn, state| turn.finish().map(|()| state.timing = Some(thread::current().id())))?;
            let times = graph::time(&self.raw, samples, record);
            lock(&self.state).timing = None;
            self.timing_ended.notify_all();
            times
        })
    }
}
