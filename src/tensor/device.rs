//! Opening a device, and the end of every call: compile and launch.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};

use super::faults::Watch;
use super::{Region, Scratch, Tensor, TunedPlans};
use crate::backend::{Backend, BackendKind, DeviceOptions, Foreign, Memory, Portable, Program, Stream};
use crate::cache::Caches;
use crate::error::{ensure, error};
use crate::hardware::Hardware;
use crate::plan::Pins;
use crate::{Error, Result};

impl DeviceOptions {
    /// Opens the device.
    #[cfg(not(target_family = "wasm"))]
    pub fn open(&self) -> Result<Device> {
        pollster::block_on(self.open_async())
    }

    /// [`Self::open`], for a browser.
    pub async fn open_async(&self) -> Result<Device> {
        if let Some(kind) = self.backend {
            let backend = kind.open(self).await.map_err(|error| error.context(format_args!("can't use {kind}")))?;
            return Device::from_backend(kind, backend, self, Vec::new());
        }
        let mut passed_over = Vec::new();
        for &kind in BackendKind::ALL {
            match kind.open(self).await {
                Ok(backend) => return Device::from_backend(kind, backend, self, passed_over),
                Err(reason) => passed_over.push((kind, reason)),
            }
        }
        let reasons: String = passed_over.iter().map(|(kind, reason)| format!("\n{kind}: {reason}")).collect();
        Err(error!(Unavailable, "no backend has a device{reasons}"))
    }
}

/// What every handle to one device shares.
struct Context {
    kind: BackendKind,
    backend: Arc<dyn Backend>,
    passed_over: Vec<(BackendKind, Error)>,
    tuned: TunedPlans,
    /// Compiled programs, and whatever the ops keep.
    caches: Caches,
    /// Of each stream that has a record of faults.
    watches: Mutex<Vec<Weak<Watch>>>,
}

/// A GPU or the CPU, and a stream of work on it. A clone is another handle to the same.
///
/// Calls record work and return. A read or [`Self::synchronize`] waits for it, and so does dropping the last of a
/// stream's handles and of the tensors made through them.
#[derive(Clone)]
pub struct Device {
    context: Arc<Context>,
    stream: Arc<dyn Stream>,
    /// Belongs with `stream`: two streams may not share it.
    pub(crate) scratch: Arc<Mutex<Scratch>>,
    /// The same, for what one op hands to the next. It is locked before `scratch`.
    pub(crate) layer_scratch: Arc<Mutex<Scratch>>,
    pub(super) watch: Arc<Watch>,
    pins: Pins,
}

impl Device {
    /// CUDA or HIP, else a hardware WebGPU adapter, else the CPU.
    #[cfg(not(target_family = "wasm"))]
    pub fn best() -> Result<Self> {
        DeviceOptions::new().open()
    }

    /// This backend's device, or an error that says why there is none.
    #[cfg(not(target_family = "wasm"))]
    pub fn new(backend: BackendKind) -> Result<Self> {
        DeviceOptions::new().backend(backend).open()
    }

    pub(crate) fn from_backend(
        kind: BackendKind,
        backend: Arc<dyn Backend>,
        options: &DeviceOptions,
        passed_over: Vec<(BackendKind, Error)>,
    ) -> Result<Self> {
        let stream = backend.stream()?.into();
        let tuned = TunedPlans::new(kind, &*backend);
        if !options.ignores_tuning {
            tuned.load();
        }
        let context =
            Context { kind, backend, passed_over, tuned, caches: Caches::default(), watches: Mutex::default() };
        let (scratch, layer_scratch, watch, pins) = Default::default();
        Ok(Self { context: Arc::new(context), stream, scratch, layer_scratch, watch, pins })
    }

    /// The backend in use.
    pub fn backend(&self) -> BackendKind {
        self.context.kind
    }

    /// The device's description.
    pub fn hardware(&self) -> &Hardware {
        self.context.backend.hardware()
    }

    /// The versions of the driver, and of any compiler, for people to read.
    pub fn driver(&self) -> String {
        self.context.backend.driver()
    }

    /// The backends that [`Self::best`] would have preferred, and why it could not use each.
    pub fn passed_over(&self) -> impl Iterator<Item = (BackendKind, &Error)> {
        self.context.passed_over.iter().map(|(kind, reason)| (*kind, reason))
    }

    /// A handle to the same device and stream on which a matmul gives a row the same bits whatever M is, and
    /// wherever the row lies in A. That costs some speed, and A can't be transposed.
    pub fn batch_invariant(&self) -> Self {
        self.with_pins(self.pins.batch_invariant(true))
    }

    /// A handle to the same device, with a stream of its own. It shares the kernels, and can use the same tensors.
    ///
    /// Calls on two streams may run at once, unless one writes a tensor that the other uses: those run in the order in
    /// which they were made. On CUDA and HIP, that order does not cover memory from [`Self::wrap`].
    pub fn new_stream(&self) -> Result<Self> {
        Ok(self.on_stream(self.context.backend.stream()?))
    }

    /// A handle to the same device that records onto the caller's `CUstream` or `hipStream_t`.
    ///
    /// Calls on it can be captured into a graph, which stays valid for as long as the device and the tensors in it do.
    /// No call changes the thread's current context or device. Keep the handle: it owns the workspace, and dropping it
    /// waits for the stream.
    ///
    /// On the per-thread stream, a call goes on the calling thread's, after the handle's calls from other threads.
    ///
    /// # Safety
    /// `stream` is a default stream, or a stream of this GPU, which on CUDA means of its primary context. It outlives the handle,
    /// its clones, and the tensors made through them.
    pub unsafe fn on_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the contract is the caller's.
        Ok(self.on_stream(unsafe { self.context.backend.raw_stream(stream) }?))
    }

    /// The most workspace that a call on this CUDA or HIP stream has needed, warm-ups included.
    pub fn workspace_bytes(&self) -> Result<u64> {
        self.stream.workspace_bytes()
    }

    /// Makes this CUDA or HIP stream take its workspace from `region`, which starts on a multiple of 256 bytes and
    /// serves no other stream. A call that needs more than it holds then fails with [`OutOfMemory`].
    ///
    /// [`OutOfMemory`]: crate::ErrorKind::OutOfMemory
    pub fn set_workspace(&self, region: Region) -> Result<()> {
        self.stream.set_workspace(region.as_bytes(self)?)
    }

    /// Makes each call on this CUDA or HIP stream ask `allocate` for its workspace, and for what one of its kernels hands
    /// to the next. That gets a number of bytes, and gives an address on a multiple of 256, or `None` if it has no room.
    ///
    /// # Safety
    /// The memory is this GPU's, and serves nothing else until the stream has run the call, as with a stream-ordered
    /// allocator to which you give it back once the call returns. `allocate` does not use the device.
    pub unsafe fn set_allocator(&self, allocate: impl Fn(u64) -> Option<u64> + Send + Sync + 'static) -> Result<()> {
        self.stream.set_allocator(Box::new(allocate))
    }

    /// Starts the recorded work, without waiting for it.
    pub fn flush(&self) -> Result<()> {
        self.stream.flush()
    }

    /// Waits for the recorded work, and reports any failure in it.
    #[cfg(not(target_family = "wasm"))]
    pub fn synchronize(&self) -> Result<()> {
        pollster::block_on(self.synchronize_async())
    }

    /// [`Self::synchronize`], for a browser.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.check_not_recording("wait")?;
        self.stream.synchronize().await?;
        self.read_checked(&[]).await.map(drop)
    }

    pub(crate) fn on_stream(&self, stream: Box<dyn Stream>) -> Self {
        let (scratch, layer_scratch, watch) = Default::default();
        Self { stream: stream.into(), scratch, layer_scratch, watch, ..self.clone() }
    }

    pub(crate) fn import(&self, start: &Foreign, bytes: u64) -> Result<(Arc<dyn Memory>, u64)> {
        self.context.backend.import(start, bytes)
    }

    pub(crate) fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub(crate) fn pins(&self) -> &Pins {
        &self.pins
    }

    pub(crate) fn with_pins(&self, pins: Pins) -> Self {
        Self { pins, ..self.clone() }
    }

    /// Whether both are handles to one device.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.context, &other.context)
    }

    pub(crate) fn check_owns(&self, name: &str, tensor: &Tensor) -> Result<()> {
        let owner = &tensor.device;
        ensure!(self.is(owner), InvalidInput, "{name} belongs to another device, {owner:?}");
        Ok(())
    }

    pub(crate) fn caches(&self) -> &Caches {
        &self.context.caches
    }

    pub(super) fn watches(&self) -> &Mutex<Vec<Weak<Watch>>> {
        &self.context.watches
    }

    pub(crate) fn tuned(&self) -> &TunedPlans {
        &self.context.tuned
    }

    /// `kernel`, compiled.
    pub(crate) fn program<K: Portable>(&self, kernel: &K) -> Result<Arc<dyn Program>> {
        let compile = || self.context.backend.compile(kernel);
        self.caches().of(1024).get_or_make(kernel, compile)
    }

    pub(crate) fn launch<K: Portable>(&self, kernel: &K, call: &K::Call<'_>) -> Result<()> {
        self.launch_program(&self.program(kernel)?, kernel, call)
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.hardware().name(), self.backend())
    }
}
