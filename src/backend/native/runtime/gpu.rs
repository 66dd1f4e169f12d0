//! One GPU, and what outlives any of its streams.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use super::driver::{Calls, Driver, Handle, NON_BLOCKING_STREAM, RELAXED_CAPTURE, Raw};
use super::memory::AddressSpace;
use crate::backend::{Memory, PlaneView};
use crate::cache::lock;
use crate::hardware::Hardware;
use crate::{Error, ErrorKind, Result};

/// Something that its owner has dropped, but that a captured graph may still use.
pub(super) enum Kept {
    Memory(u64),
    Module(Handle),
}

pub(super) struct Gpu<D: Driver> {
    pub driver: D,
    pub hardware: Hardware,
    /// The memory in which an offset is an address.
    pub address_space: Arc<dyn Memory>,
    /// For work that can't go on a stream while that is capturing. Whoever uses it waits for it.
    pub side_stream: Handle,
    /// Held from noting a task's or a read's uses until it is on its stream, so that no other stream waits for it too early.
    pub recording: Mutex<()>,
    /// Buffers of pinned host memory that no read is using.
    pub pinned: Mutex<Vec<Handle>>,
    kept: Mutex<Vec<Kept>>,
    loss: OnceLock<Error>,
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, hardware: Hardware) -> Result<Arc<Self>> {
        let mut gpu = Self {
            driver,
            hardware,
            address_space: Arc::new(AddressSpace),
            side_stream: Handle(null_mut()),
            recording: Mutex::default(),
            pinned: Mutex::default(),
            kept: Mutex::default(),
            loss: OnceLock::new(),
        };
        gpu.side_stream = gpu.create_stream()?;
        Ok(Arc::new(gpu))
    }

    pub fn calls(&self) -> &Calls {
        self.driver.calls()
    }

    pub fn row_at(&self, address: u64, bytes: u64) -> PlaneView {
        PlaneView { offset: address, ..PlaneView::of_bytes(self.address_space.clone(), bytes as usize) }
    }

    /// Runs `calls` with this GPU current, and leaves the thread as it was. Once the GPU is lost, it always fails.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.loss.get().cloned().map_or(Ok(()), Err)?;
        // In any other mode, allocating or waiting would spoil a capture on whichever stream.
        let (mut mode, exchange) = (RELAXED_CAPTURE, self.calls().exchange_capture_mode);
        let result = self.driver.enter(|| {
            // SAFETY: this swaps one integer with the thread's.
            D::check(unsafe { exchange(&mut mode) })?;
            let result = calls();
            // SAFETY: as above.
            D::check(unsafe { exchange(&mut mode) }).and(result)
        });
        result.inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceLost {
                self.loss.get_or_init(|| error.clone());
            }
        })
    }

    pub fn create_stream(&self) -> Result<Handle> {
        let mut handle = Handle(null_mut());
        // SAFETY: the GPU is current, and the function writes one handle.
        self.enter(|| D::check(unsafe { (self.calls().create_stream)(&mut handle.0, NON_BLOCKING_STREAM) }))?;
        Ok(handle)
    }

    /// # Safety
    /// `stream` is live.
    pub unsafe fn synchronize(&self, stream: Raw) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.enter(|| D::check(unsafe { (self.calls().synchronize_stream)(stream) }))
    }

    /// Releases `kept` only when the device closes.
    pub fn keep(&self, kept: Kept) {
        lock(&self.kept).push(kept);
    }
}

impl<D: Driver> Drop for Gpu<D> {
    fn drop(&mut self) {
        let calls = self.calls();
        // SAFETY: every stream has ended, and a graph may not outlive the device. Nothing else has these handles.
        let _ = self.enter(|| unsafe {
            for kept in lock(&self.kept).drain(..) {
                D::check(match kept {
                    Kept::Memory(address) => (calls.free)(address),
                    Kept::Module(module) => (calls.unload_module)(module.0),
                })?;
            }
            lock(&self.pinned).drain(..).try_for_each(|buffer| D::check((calls.free_pinned)(buffer.0)))?;
            if self.side_stream.0.is_null() { Ok(()) } else { D::check((calls.destroy_stream)(self.side_stream.0)) }
        });
    }
}
