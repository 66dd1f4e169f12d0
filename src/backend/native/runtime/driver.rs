//! What the runtime asks of a vendor.

use std::ffi::{c_char, c_void};

use libloading::Library;

use super::Rows;
use crate::Result;
use crate::backend::native::{Grid, TensorTiling};
use crate::backend::{PlaneView, TensorMap};
use crate::error::error;

/// An integer and not an enum, since a newer driver has more codes.
pub(in crate::backend) type Status = u32;

/// A stream, module, function, graph or event, as the driver knows it.
pub(in crate::backend) type Raw = *mut c_void;

/// A driver's handle. The driver allows any thread to use one.
#[derive(Clone, Copy)]
pub(in crate::backend) struct Handle(pub Raw);

// SAFETY: both drivers are thread-safe, and we never read through a handle.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// A driver object that is destroyed on every way out. The GPU is current for all its life.
pub(super) struct Scoped(pub Raw, pub unsafe extern "C" fn(Raw) -> Status);

impl Drop for Scoped {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the function is the one that destroys this kind of object, which nothing else has.
            unsafe { self.1(self.0) };
        }
    }
}

/// The same in CUDA and in HIP.
pub(super) const NON_BLOCKING_STREAM: u32 = 1;
pub(super) const RELAXED_CAPTURE: u32 = 2;
pub(super) const UNTIMED_EVENT: u32 = 2;
pub(super) const PER_THREAD_STREAM: usize = 2;
/// The status of asking about the legacy stream while a stream that it waits for is capturing.
pub(super) const IMPLICIT_CAPTURE: Status = 906;

/// The functions that differ between CUDA and HIP only in name.
pub(in crate::backend) struct Calls {
    pub create_stream: unsafe extern "C" fn(stream: *mut Raw, flags: u32) -> Status,
    pub synchronize_stream: unsafe extern "C" fn(stream: Raw) -> Status,
    pub destroy_stream: unsafe extern "C" fn(stream: Raw) -> Status,

    pub allocate: unsafe extern "C" fn(address: *mut u64, bytes: usize) -> Status,
    pub free: unsafe extern "C" fn(address: u64) -> Status,
    pub pool: Option<Pool>,
    pub allocate_pinned: unsafe extern "C" fn(start: *mut Raw, bytes: usize, flags: u32) -> Status,
    pub free_pinned: unsafe extern "C" fn(start: Raw) -> Status,
    pub fill: unsafe extern "C" fn(address: u64, byte: u8, bytes: usize, stream: Raw) -> Status,

    pub load_module: unsafe extern "C" fn(module: *mut Raw, image: *const u8) -> Status,
    pub find_function: unsafe extern "C" fn(function: *mut Raw, module: Raw, name: *const c_char) -> Status,
    pub unload_module: unsafe extern "C" fn(module: Raw) -> Status,

    pub exchange_capture_mode: unsafe extern "C" fn(mode: *mut u32) -> Status,
    pub capture_status: unsafe extern "C" fn(stream: Raw, status: *mut u32) -> Status,
    pub begin_capture: unsafe extern "C" fn(stream: Raw, mode: u32) -> Status,
    pub end_capture: unsafe extern "C" fn(stream: Raw, graph: *mut Raw) -> Status,
    pub destroy_graph: unsafe extern "C" fn(graph: Raw) -> Status,
    pub create_replay: unsafe extern "C" fn(replay: *mut Raw, graph: Raw, flags: u64) -> Status,
    pub launch_replay: unsafe extern "C" fn(replay: Raw, stream: Raw) -> Status,
    pub destroy_replay: unsafe extern "C" fn(replay: Raw) -> Status,

    pub create_event: unsafe extern "C" fn(event: *mut Raw, flags: u32) -> Status,
    pub record_event: unsafe extern "C" fn(event: Raw, stream: Raw) -> Status,
    pub wait_for_event: unsafe extern "C" fn(stream: Raw, event: Raw, flags: u32) -> Status,
    pub synchronize_event: unsafe extern "C" fn(event: Raw) -> Status,
    pub millis_between: unsafe extern "C" fn(millis: *mut f32, start: Raw, end: Raw) -> Status,
    pub destroy_event: unsafe extern "C" fn(event: Raw) -> Status,
}

/// Allocations and frees that are ordered on a stream.
pub(in crate::backend) struct Pool {
    pub allocate: unsafe extern "C" fn(address: *mut u64, bytes: usize, stream: Raw) -> Status,
    pub free: unsafe extern "C" fn(address: u64, stream: Raw) -> Status,
}

/// # Safety
/// `Function` is the type of a pointer to the function called `name`.
pub(in crate::backend) unsafe fn function<Function: Copy>(library: &'static Library, name: &str) -> Result<Function> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    let found = unsafe { library.get::<Function>(name) };
    found.map(|symbol| *symbol).map_err(|_| error!(Unavailable, "the GPU's library is too old: it lacks {name}"))
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::backend) enum Direction {
    ToDevice,
    ToHost,
}

/// One function's grid, and its one argument.
pub(in crate::backend) struct Launch<'a> {
    pub grid: Grid,
    pub params: &'a [u8],
}

/// One GPU, through its vendor's library. Its `unsafe` methods and its [`Calls`] are for use within [`Self::enter`].
pub(in crate::backend) trait Driver: Send + Sync + 'static {
    fn name(&self) -> &str;

    /// The library's name and version.
    fn version(&self) -> String;

    fn memory_bytes(&self) -> u64;

    fn calls(&self) -> &Calls;

    fn check(status: Status) -> Result<()>;

    /// Runs `calls` with this GPU current, then puts the thread's own back.
    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T>;

    /// Orders a copy on `stream`. One to the device is done with `host` when this returns.
    ///
    /// # Safety
    /// `rows` are allocated, and `host` holds them compactly.
    unsafe fn copy(&self, stream: Raw, rows: &Rows, host: *mut u8, direction: Direction) -> Result<()>;

    /// Readies a function for launches with so much shared memory.
    ///
    /// # Safety
    /// Its module is loaded.
    unsafe fn allow_shared_bytes(&self, function: Raw, bytes: u32) -> Result<()>;

    /// # Safety
    /// `launch` holds this function's arguments, which point to memory that outlives its run.
    unsafe fn launch(&self, stream: Raw, function: Raw, launch: &Launch) -> Result<()>;

    /// Describes `_plane`, which starts at `_address`, to the GPU's copy engine.
    fn tensor_map(&self, _plane: &PlaneView, _address: u64, _tiling: TensorTiling) -> Result<TensorMap> {
        Err(error!(Internal, "{} has no tensor maps", self.name()))
    }
}
