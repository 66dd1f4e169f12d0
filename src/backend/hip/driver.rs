//! AMD's side of the shared runtime: its functions' names, its errors, its copies and its launches.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};

use hip_sys::hiprt::{hipDeviceProp_t, hipError_t, hipMemcpyKind};
use libloading::Library;

use super::library::Rocm;
use super::properties::Properties;
use crate::backend::native::Grid;
use crate::backend::native::runtime::{Calls, Direction, Driver, Launch, Raw, Rows, Status, function};
use crate::backend::select::open_among;
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// The markers in `hipModuleLaunchKernel`'s list of extras.
const BUFFER_POINTER: *mut c_void = without_provenance_mut(1);
const BUFFER_SIZE: *mut c_void = without_provenance_mut(2);
const END: *mut c_void = without_provenance_mut(3);

type Arguments = *mut *mut c_void;

pub(super) struct Gpu {
    ordinal: i32,
    version: [u32; 3],
    pub properties: Properties,
    calls: Calls,
    current_device: unsafe extern "C" fn(ordinal: *mut i32) -> Status,
    set_device: unsafe extern "C" fn(ordinal: i32) -> Status,
    take_last_error: unsafe extern "C" fn() -> Status,
    copy: unsafe extern "C" fn(to: u64, from: u64, bytes: usize, hipMemcpyKind, stream: Raw) -> Status,
    /// Each address is followed by its pitch. Then come the bytes of a row, and the rows.
    copy_rows: unsafe extern "C" fn(u64, usize, u64, usize, usize, usize, hipMemcpyKind, stream: Raw) -> Status,
    /// The integers are the grid, the block and the bytes of shared memory.
    launch: unsafe extern "C" fn(Raw, u32, u32, u32, u32, u32, u32, u32, Raw, Arguments, Arguments) -> Status,
}

fn find_calls(runtime: &'static Library) -> Result<Calls> {
    // SAFETY: each field's type is that of its function in hip_runtime_api.h.
    unsafe {
        Ok(Calls {
            create_stream: function(runtime, "hipStreamCreateWithFlags")?,
            synchronize_stream: function(runtime, "hipStreamSynchronize")?,
            destroy_stream: function(runtime, "hipStreamDestroy")?,
            allocate: function(runtime, "hipMalloc")?,
            free: function(runtime, "hipFree")?,
            // AMD marks its stream-ordered allocator as beta.
            pool: None,
            allocate_pinned: function(runtime, "hipHostMalloc")?,
            free_pinned: function(runtime, "hipHostFree")?,
            fill: function(runtime, "hipMemsetD8Async")?,
            load_module: function(runtime, "hipModuleLoadData")?,
            find_function: function(runtime, "hipModuleGetFunction")?,
            unload_module: function(runtime, "hipModuleUnload")?,
            exchange_capture_mode: function(runtime, "hipThreadExchangeStreamCaptureMode")?,
            capture_status: function(runtime, "hipStreamIsCapturing")?,
            begin_capture: function(runtime, "hipStreamBeginCapture")?,
            end_capture: function(runtime, "hipStreamEndCapture")?,
            destroy_graph: function(runtime, "hipGraphDestroy")?,
            create_replay: function(runtime, "hipGraphInstantiateWithFlags")?,
            launch_replay: function(runtime, "hipGraphLaunch")?,
            destroy_replay: function(runtime, "hipGraphExecDestroy")?,
            create_event: function(runtime, "hipEventCreateWithFlags")?,
            record_event: function(runtime, "hipEventRecord")?,
            wait_for_event: function(runtime, "hipStreamWaitEvent")?,
            synchronize_event: function(runtime, "hipEventSynchronize")?,
            millis_between: function(runtime, "hipEventElapsedTime")?,
            destroy_event: function(runtime, "hipEventDestroy")?,
        })
    }
}

impl Gpu {
    /// What the runtime says of each GPU.
    pub fn describe_all(rocm: &Rocm) -> Result<Vec<hipDeviceProp_t>> {
        type Count = unsafe extern "C" fn(*mut i32) -> Status;
        type Describe = unsafe extern "C" fn(*mut hipDeviceProp_t, i32) -> Status;
        let mut count = 0;
        // SAFETY: each type is that of its function in hip_runtime_api.h, and each pointer is to what it writes.
        unsafe {
            Self::check(function::<Count>(rocm.runtime, "hipGetDeviceCount")?(&mut count))?;
            ensure!(count > 0, Unavailable, "ROCm sees no GPU");
            // The suffix names the revision of the struct that hip-sys has.
            let describe = function::<Describe>(rocm.runtime, "hipGetDevicePropertiesR0000")?;
            let described = |ordinal| {
                let mut raw = hipDeviceProp_t::default();
                Self::check(describe(&mut raw, ordinal)).map(|()| raw)
            };
            (0..count).map(described).collect()
        }
    }

    /// The GPU at `index`, or the first that we have kernels for.
    pub fn open(rocm: &Rocm, index: Option<usize>) -> Result<Self> {
        let gpus = Self::describe_all(rocm)?;
        open_among(gpus.len(), index, |ordinal| Self::open_ordinal(rocm, ordinal as i32, &gpus[ordinal]))
    }

    fn open_ordinal(rocm: &Rocm, ordinal: i32, raw: &hipDeviceProp_t) -> Result<Self> {
        let runtime = rocm.runtime;
        // SAFETY: each type is that of its function in hip_runtime_api.h.
        unsafe {
            Ok(Self {
                ordinal,
                version: rocm.version,
                properties: Properties::new(raw)?,
                calls: find_calls(runtime)?,
                current_device: function(runtime, "hipGetDevice")?,
                set_device: function(runtime, "hipSetDevice")?,
                take_last_error: function(runtime, "hipGetLastError")?,
                copy: function(runtime, "hipMemcpyAsync")?,
                copy_rows: function(runtime, "hipMemcpy2DAsync")?,
                launch: function(runtime, "hipModuleLaunchKernel")?,
            })
        }
    }
}

impl Driver for Gpu {
    fn name(&self) -> &str {
        &self.properties.name
    }

    fn version(&self) -> String {
        let [major, minor, patch] = self.version;
        format!("ROCm {major}.{minor}.{patch}")
    }

    fn memory_bytes(&self) -> u64 {
        self.properties.memory_bytes
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn check(status: Status) -> Result<()> {
        use hipError_t::*;
        const LOSSES: [hipError_t; 7] = [
            hipErrorDeinitialized,
            hipErrorECCNotCorrectable,
            hipErrorIllegalAddress,
            hipErrorLaunchTimeOut,
            hipErrorContextIsDestroyed,
            hipErrorAssert,
            hipErrorLaunchFailure,
        ];
        let is = |code: hipError_t| status == code as Status;
        let (kind, meaning) = match () {
            () if is(hipSuccess) => return Ok(()),
            () if is(hipErrorOutOfMemory) => (ErrorKind::OutOfMemory, "the GPU is out of memory"),
            () if is(hipErrorNoDevice) => {
                (ErrorKind::Unavailable, "ROCm sees no GPU: it needs the amdgpu driver, and access to /dev/kfd")
            }
            () if LOSSES.into_iter().any(is) => (ErrorKind::DeviceLost, "the GPU is lost"),
            () => (ErrorKind::Internal, "the HIP runtime failed"),
        };
        Err(Error::new(kind, format!("{meaning} (HIP error {status})")))
    }

    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut own = 0;
        // SAFETY: the function writes one integer.
        Self::check(unsafe { (self.current_device)(&mut own) })?;
        // SAFETY: both ordinals came from the runtime.
        let switch = |to| if own == self.ordinal { Ok(()) } else { Self::check(unsafe { (self.set_device)(to) }) };
        switch(self.ordinal)?;
        let result = calls();
        if result.is_err() {
            // From ROCm 7 on a failure is kept for the thread, and the caller's next check would take it for its own.
            // SAFETY: the function has no preconditions.
            unsafe { (self.take_last_error)() };
        }
        let restored = switch(own);
        result.and_then(|value| restored.map(|()| value))
    }

    unsafe fn copy(&self, stream: Raw, rows: &Rows, host: *mut u8, direction: Direction) -> Result<()> {
        let (on_host, on_device) = ((host as u64, rows.bytes), (rows.device, rows.pitch));
        let (from, to, kind) = match direction {
            Direction::ToDevice => (on_host, on_device, hipMemcpyKind::hipMemcpyHostToDevice),
            Direction::ToHost => (on_device, on_host, hipMemcpyKind::hipMemcpyDeviceToHost),
        };
        // SAFETY: the caller vouches for both ranges. The runtime may use the host's in place, so a write waits.
        unsafe {
            Self::check(match rows.is_contiguous() {
                true => (self.copy)(to.0, from.0, rows.count * rows.bytes, kind, stream),
                false => (self.copy_rows)(to.0, to.1, from.0, from.1, rows.bytes, rows.count, kind, stream),
            })?;
            if direction == Direction::ToHost { Ok(()) } else { Self::check((self.calls.synchronize_stream)(stream)) }
        }
    }

    unsafe fn allow_shared_bytes(&self, _: Raw, _: u32) -> Result<()> {
        // A block can have all the LDS without asking.
        Ok(())
    }

    unsafe fn launch(&self, stream: Raw, function: Raw, launch: &Launch) -> Result<()> {
        let Launch { grid: Grid { blocks, threads, shared_bytes, .. }, params } = *launch;
        let fits = blocks.checked_mul(threads).is_some();
        ensure!(fits, Unsupported, "{blocks} blocks of {threads} threads are more than one launch can hold");
        let mut bytes = params.len();
        let mut extras = [BUFFER_POINTER, params.as_ptr().cast_mut().cast(), BUFFER_SIZE, (&raw mut bytes).cast(), END];
        let extras = extras.as_mut_ptr();
        // SAFETY: the caller vouches for the arguments, which the runtime copies before it returns.
        Self::check(unsafe {
            (self.launch)(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, null_mut(), extras)
        })
    }
}
