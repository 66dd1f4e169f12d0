//! The devices that arrays are on, each opened once, and a handle for each of their streams.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use dlpark::ffi::{DLDevice, DLDeviceType};
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, OnceLockExt};
use tilemul::{BackendKind, Device, DeviceOptions};

use crate::allocator::Allocator;
use crate::error::{Result, raise};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Cpu,
    Cuda(usize),
}

impl Place {
    pub fn of(device: DLDevice) -> Option<Self> {
        match device.device_type {
            DLDeviceType::CPU | DLDeviceType::CUDAHOST => Some(Self::Cpu),
            DLDeviceType::CUDA => Some(Self::Cuda(device.device_id as usize)),
            _ => None,
        }
    }

    /// The handle that records on `stream`, and takes its workspace from `allocator`. The CPU ignores both.
    pub fn handle(self, python: Python, stream: usize, allocator: Option<Allocator>) -> Result<Device> {
        if IS_FORKED.load(Relaxed) {
            return Err(raise!(
                PyRuntimeError,
                "tilemul's threads and GPUs don't survive a fork: start processes by spawn"
            ));
        }
        IS_STARTED.store(true, Relaxed);
        match self {
            Self::Cpu => cpu(python),
            Self::Cuda(index) => gpu(python, index, stream, allocator),
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Runs in the child of a fork, which would wait for ever on threads that only its parent has.
#[pyfunction]
pub fn forked() {
    IS_FORKED.store(IS_STARTED.load(Relaxed), Relaxed);
}

fn cpu(python: Python) -> Result<Device> {
    static CPU: OnceLock<tilemul::Result<Device>> = OnceLock::new();
    thread_local! {
        /// A stream reports its own faults, so no thread gets another's exception.
        static STREAM: OnceCell<tilemul::Result<Device>> = const { OnceCell::new() };
    }
    let open = || {
        let threads = std::env::var("OMP_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        threads.into_iter().fold(DeviceOptions::new().backend(BackendKind::Cpu), DeviceOptions::cpu_threads).open()
    };
    let new_stream = || CPU.get_or_init_py_attached(python, open).clone()?.new_stream();
    Ok(STREAM.with(|stream| stream.get_or_init(new_stream).clone())?)
}

fn gpu(python: Python, index: usize, stream: usize, allocator: Option<Allocator>) -> Result<Device> {
    /// A GPU, a stream and an allocator.
    type Key = (usize, usize, Option<usize>);
    /// None is ever dropped, since captured graphs use their kernels and counters.
    static HANDLES: Mutex<BTreeMap<Key, Device>> = Mutex::new(BTreeMap::new());
    let mut handles = HANDLES.lock_py_attached(python).unwrap_or_else(PoisonError::into_inner);
    let key = (index, stream, allocator.map(Allocator::id));
    if let Some(handle) = handles.get(&key) {
        return Ok(handle.clone());
    }
    let device = match handles.iter().find(|((known, ..), _)| *known == index) {
        Some((_, device)) => device.clone(),
        None => {
            python.import("tilemul._nvrtc")?.call_method0("preload")?;
            python.detach(|| DeviceOptions::new().device(BackendKind::Cuda, index).open())?
        }
    };
    // SAFETY: it is the current stream of an array on this GPU. PyTorch never destroys the streams that it makes.
    let handle = unsafe { device.on_raw_stream(std::ptr::with_exposed_provenance_mut(stream)) }?;
    if let Some(allocator) = allocator {
        let gpu = DLDevice { device_type: DLDeviceType::CUDA, device_id: index as i32 };
        // SAFETY: the library allocates for its current stream, which is this one, and a call holds all until it ends.
        unsafe { handle.set_allocator(move |bytes| allocator.allocate(gpu, bytes)) }?;
    }
    Ok(handles.entry(key).or_insert(handle).clone())
}
