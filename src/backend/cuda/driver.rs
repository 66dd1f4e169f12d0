//! NVIDIA's side of the shared runtime: its functions' names, its copies and its launches.

use std::ptr::null_mut;

use cuda_types::driver::sys::{self, CUmemorytype};
use libloading::Library;

use super::context::{Context, check};
use super::tensor_map;
use crate::Result;
use crate::backend::native::TensorTiling;
use crate::backend::native::runtime::{Calls, Direction, Driver, Launch, Pool, Raw, Rows, Status, function};
use crate::backend::{PlaneView, TensorMap};

pub(super) fn find_calls(driver: &'static Library, has_memory_pools: bool) -> Result<Calls> {
    // SAFETY: each field's type is that of its function in cuda.h.
    unsafe {
        let pool = Pool { allocate: function(driver, "cuMemAllocAsync")?, free: function(driver, "cuMemFreeAsync")? };
        Ok(Calls {
            create_stream: function(driver, "cuStreamCreate")?,
            synchronize_stream: function(driver, "cuStreamSynchronize")?,
            destroy_stream: function(driver, "cuStreamDestroy_v2")?,
            allocate: function(driver, "cuMemAlloc_v2")?,
            free: function(driver, "cuMemFree_v2")?,
            pool: has_memory_pools.then_some(pool),
            allocate_pinned: function(driver, "cuMemHostAlloc")?,
            free_pinned: function(driver, "cuMemFreeHost")?,
            fill: function(driver, "cuMemsetD8Async")?,
            load_module: function(driver, "cuModuleLoadData")?,
            find_function: function(driver, "cuModuleGetFunction")?,
            unload_module: function(driver, "cuModuleUnload")?,
            exchange_capture_mode: function(driver, "cuThreadExchangeStreamCaptureMode")?,
            capture_status: function(driver, "cuStreamIsCapturing")?,
            begin_capture: function(driver, "cuStreamBeginCapture_v2")?,
            end_capture: function(driver, "cuStreamEndCapture")?,
            destroy_graph: function(driver, "cuGraphDestroy")?,
            create_replay: function(driver, "cuGraphInstantiateWithFlags")?,
            launch_replay: function(driver, "cuGraphLaunch")?,
            destroy_replay: function(driver, "cuGraphExecDestroy")?,
            create_event: function(driver, "cuEventCreate")?,
            record_event: function(driver, "cuEventRecord")?,
            wait_for_event: function(driver, "cuStreamWaitEvent")?,
            synchronize_event: function(driver, "cuEventSynchronize")?,
            millis_between: function(driver, "cuEventElapsedTime")?,
            destroy_event: function(driver, "cuEventDestroy_v2")?,
        })
    }
}

fn describe_copy(rows: &Rows, host: *mut u8, direction: Direction) -> sys::CUDA_MEMCPY2D {
    let on_host = (CUmemorytype::CU_MEMORYTYPE_HOST, rows.bytes);
    let on_device = (CUmemorytype::CU_MEMORYTYPE_DEVICE, rows.pitch);
    let (from, to) = if direction == Direction::ToDevice { (on_host, on_device) } else { (on_device, on_host) };
    sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: from.0,
        srcHost: host.cast(),
        srcDevice: rows.device,
        srcArray: null_mut(),
        srcPitch: from.1,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: to.0,
        dstHost: host.cast(),
        dstDevice: rows.device,
        dstArray: null_mut(),
        dstPitch: to.1,
        WidthInBytes: rows.bytes,
        Height: rows.count,
    }
}

impl Driver for Context {
    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> String {
        format!("CUDA {}", self.driver_version)
    }

    fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn check(status: Status) -> Result<()> {
        check(status)
    }

    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { (self.cuda.push_context)(self.handle.0) })?;
        let result = calls();
        // SAFETY: this pops what was pushed above.
        let popped = check(unsafe { (self.cuda.pop_context)(&mut null_mut()) });
        result.and_then(|value| popped.map(|()| value))
    }

    unsafe fn copy(&self, stream: Raw, rows: &Rows, host: *mut u8, direction: Direction) -> Result<()> {
        let (cuda, bytes) = (self.cuda, rows.count * rows.bytes);
        // SAFETY: the caller vouches for both ranges.
        check(unsafe {
            match direction {
                _ if !rows.is_contiguous() => (cuda.copy_rows)(&describe_copy(rows, host, direction), stream),
                Direction::ToDevice => (cuda.copy_to_device)(rows.device, host, bytes, stream),
                Direction::ToHost => (cuda.copy_to_host)(host, rows.device, bytes, stream),
            }
        })?;
        if direction == Direction::ToHost {
            return Ok(());
        }
        // The driver has staged ordinary memory by now, but reads pinned or managed memory only when the copy runs.
        let (mut kind, mut attribute) = (0_u32, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        // SAFETY: this attribute is one integer, left at 0 for ordinary memory, and the stream is live.
        unsafe {
            let found = check((cuda.pointer_attributes)(1, &mut attribute, &mut (&raw mut kind).cast(), host as u64));
            if found.is_ok() && kind != 0 { check((self.calls.synchronize_stream)(stream)) } else { Ok(()) }
        }
    }

    unsafe fn allow_shared_bytes(&self, function: Raw, bytes: u32) -> Result<()> {
        let most_shared = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller vouches for the function.
        check(unsafe { (self.cuda.set_function_attribute)(function, most_shared, bytes as i32) })
    }

    unsafe fn launch(&self, stream: Raw, function: Raw, launch: &Launch) -> Result<()> {
        // SAFETY: the attribute is plain data, for which zeros are valid.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: launch.grid.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.grid.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.grid.shared_bytes,
            hStream: stream.cast(),
            attrs: &mut early,
            // Only from sm_90 on are kernels compiled with the instruction that waits for the one before.
            numAttrs: u32::from(launch.grid.may_start_early && self.gpu.capability >= 90),
        };
        let mut arguments = [launch.params.as_ptr().cast_mut().cast()];
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        check(unsafe { (self.cuda.launch)(&config, function, arguments.as_mut_ptr(), null_mut()) })
    }

    fn tensor_map(&self, plane: &PlaneView, address: u64, tiling: TensorTiling) -> Result<TensorMap> {
        tensor_map::encode(plane, address, tiling)
    }
}
