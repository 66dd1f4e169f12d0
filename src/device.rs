//! Opening a device, and the path of every call: plan, compile, launch.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use crate::backend::{Backend, BackendKind, Foreign, Memory, PlaneView, Program, Stream, Task};
use crate::cache::Cache;
use crate::error::{ensure, error};
use crate::format::Table;
use crate::ops::Scratch;
use crate::plan::{self, Hardware, Kernel, Pins, Plan, Problem};
use crate::tuned::TunedPlans;
use crate::{Error, Region, Result, Tensor};

/// Which device to open, and how.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// With none named, a software adapter is passed over.
    pub(crate) backend: Option<BackendKind>,
    pub(crate) index: Option<usize>,
    pub(crate) default_limits: bool,
    pub(crate) tier: Option<u32>,
    pub(crate) bounds_checks: bool,
    ignores_tuning: bool,
}

impl DeviceOptions {
    /// The best device that there is.
    pub fn new() -> Self {
        Self::default()
    }

    /// This backend, on a software adapter if need be, or an error.
    pub fn backend(mut self, backend: BackendKind) -> Self {
        (self.backend, self.index) = (Some(backend), None);
        self
    }

    /// The device at `index` in this backend's [list](BackendKind::devices), or an error.
    pub fn device(mut self, backend: BackendKind, index: usize) -> Self {
        (self.backend, self.index) = (Some(backend), Some(index));
        self
    }

    /// Holds a WebGPU device to the standard's default limits, such as 128 MiB a binding, whatever its adapter allows.
    pub fn webgpu_default_limits(mut self, held: bool) -> Self {
        self.default_limits = held;
        self
    }

    /// Caps what a WebGPU device uses: 1 is core WGSL within the default limits, as in any browser; 2 adds subgroups
    /// and packed dot products; 3, the default, adds cooperative matrices.
    pub fn webgpu_tier(mut self, tier: u32) -> Self {
        self.tier = Some(tier);
        self
    }

    /// Adds wgpu's bounds checks to WebGPU matmuls, which otherwise rely on their own. Tier 1 always has them.
    pub fn webgpu_bounds_checks(mut self, checked: bool) -> Self {
        self.bounds_checks = checked;
        self
    }

    /// Whether to use the plans that earlier tuning stored for this device, as it does unless told.
    pub fn tuned_plans(mut self, used: bool) -> Self {
        self.ignores_tuning = !used;
        self
    }

    /// Opens the device.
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
        Err(error!(Unavailable, "no backend has a device"))
    }
}

/// What every handle to one device shares.
struct Context {
    kind: BackendKind,
    backend: Arc<dyn Backend>,
    passed_over: Vec<(BackendKind, Error)>,
    tuned: TunedPlans,
    programs: Cache<Kernel, Arc<dyn Program>>,
    plans: Cache<(Problem, Pins), Plan>,
    tables: Cache<Table, PlaneView>,
}

/// A GPU or the CPU, and a stream of work on it. A clone is another handle to the same.
///
/// Calls record work and return. Only a read or [`Self::synchronize`] waits.
#[derive(Clone)]
pub struct Device {
    context: Arc<Context>,
    stream: Arc<dyn Stream>,
    /// Belongs with `stream`: two streams may not share it.
    pub(crate) scratch: Arc<Mutex<Scratch>>,
    pins: Pins,
}

impl Device {
    /// CUDA or HIP, else a hardware WebGPU adapter, else the CPU.
    pub fn best() -> Result<Self> {
        DeviceOptions::new().open()
    }

    /// This backend's device, or an error that says why there is none.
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
        let context = Context {
            kind,
            backend,
            passed_over,
            tuned,
            programs: Cache::new(1024),
            plans: Cache::new(16384),
            tables: Cache::new(32),
        };
        Ok(Self { context: Arc::new(context), stream, scratch: Arc::default(), pins: Pins::default() })
    }

    /// The backend in use.
    pub fn backend(&self) -> BackendKind {
        self.context.kind
    }

    /// The device's description.
    pub fn hardware(&self) -> &Hardware {
        self.context.backend.hardware()
    }

    /// The backends that [`Self::best`] would have preferred, and why it could not use each.
    pub fn passed_over(&self) -> impl Iterator<Item = (BackendKind, &Error)> {
        self.context.passed_over.iter().map(|(kind, reason)| (*kind, reason))
    }

    /// A handle to the same device and stream whose matmuls have one field of their [`Plan`](crate::Plan) fixed.
    ///
    /// This is for experiments: the fields may change in any release.
    pub fn pinned(&self, field: &str, value: &str) -> Result<Self> {
        let mut device = self.clone();
        device.pins.set(field, value)?;
        Ok(device)
    }

    /// A handle to the same device and stream on which a matmul gives a row the same bits whatever M is, and
    /// wherever the row lies in A. That costs some speed, and A can't be transposed.
    pub fn batch_invariant(&self) -> Self {
        self.with_pins(Pins { batch_invariant: true, ..self.pins })
    }

    /// A handle to the same device, with a stream of its own. It shares the kernels, and can use the same tensors.
    ///
    /// Calls on two streams may run at once, unless one writes a tensor that the other uses: those run in the order in
    /// which they were made.
    pub fn new_stream(&self) -> Result<Self> {
        Ok(self.on_stream(self.context.backend.stream()?))
    }

    /// A handle to the same device that records onto the caller's `CUstream` or `hipStream_t`.
    ///
    /// Calls on it can be captured into a graph, which stays valid for as long as the device and the tensors in it do.
    /// No call changes the thread's current context or device.
    ///
    /// # Safety
    /// `stream` is null or a stream of this GPU, which on CUDA means of its primary context. It outlives the handle,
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

    /// Starts the recorded work, without waiting for it.
    pub fn flush(&self) -> Result<()> {
        self.stream.flush()
    }

    /// Waits for the recorded work, and reports any failure in it.
    pub fn synchronize(&self) -> Result<()> {
        pollster::block_on(self.synchronize_async())
    }

    /// [`Self::synchronize`], for a browser.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.stream.synchronize().await
    }

    pub(crate) fn on_stream(&self, stream: Box<dyn Stream>) -> Self {
        Self { stream: stream.into(), scratch: Arc::default(), ..self.clone() }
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

    pub(crate) fn plan(&self, problem: &Problem) -> Result<Plan> {
        let problem = &Problem { m: plan::planned_rows(problem.m), ..*problem };
        self.context.plans.get_or_make(&(*problem, self.pins), || {
            let tuned = (self.pins == Pins::default()).then(|| self.context.tuned.find(self.hardware(), problem));
            tuned.flatten().map_or_else(|| plan::choose(self.hardware(), problem, &self.pins), Ok)
        })
    }

    /// Uses `plan` for problems like this one, from now on and in later runs.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn remember(&self, problem: &Problem, plan: &Plan) -> Result<()> {
        let stored = self.context.tuned.insert(problem, plan);
        self.context.plans.clear();
        stored
    }

    pub(crate) fn table(&self, table: Table) -> Result<PlaneView> {
        self.context.tables.get_or_make(&table, || {
            let bytes = table.bytes();
            let row = PlaneView::of_bytes(self.stream.allocate(1, bytes.len() as u64)?, bytes.len());
            self.stream.write(&row, &bytes).map(|()| row)
        })
    }

    pub(crate) fn launch(&self, kernel: &Kernel, task: &Task) -> Result<()> {
        let program = self.context.programs.get_or_make(kernel, || self.context.backend.compile(kernel))?;
        self.stream.launch(&*program, task)
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.hardware().name(), self.backend())
    }
}
