//! What a user may say of the device to open.

use super::BackendKind;
use crate::Hardware;

/// Which device to open, and how.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// With none named, a software adapter is passed over.
    pub(crate) backend: Option<BackendKind>,
    pub(crate) index: Option<usize>,
    pub(crate) default_limits: bool,
    pub(crate) tier: Option<u32>,
    pub(crate) bounds_checks: bool,
    pub(crate) ignores_tuning: bool,
    pub(crate) threads: Option<usize>,
    pub(crate) instruction_set: Option<String>,
    pub(crate) acts_as: Option<Hardware>,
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

    /// Adds wgpu's bounds checks to the WebGPU shaders that otherwise rely on their own. Tier 1 always has them.
    pub fn webgpu_bounds_checks(mut self, checked: bool) -> Self {
        self.bounds_checks = checked;
        self
    }

    /// How many threads a CPU device works with, the caller's among them: 1 to 1024. No result depends on it.
    ///
    /// Unless set, it is as many as the process's CPU affinity and cgroup quota allow.
    pub fn cpu_threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Holds a CPU device to `avx512-bf16`, `avx512`, `avx2`, `i8mm`, `dotprod`, `simd128` or `baseline`. Unless set, it takes the
    /// best that the processor has.
    pub fn cpu_instructions(mut self, name: &str) -> Self {
        self.instruction_set = Some(name.into());
        self
    }

    /// Whether to use the plans that earlier tuning stored for this device, as it does unless told.
    pub fn tuned_plans(mut self, used: bool) -> Self {
        self.ignores_tuning = !used;
        self
    }

    /// Plans and compiles for `other`, and runs those kernels here: Turing's PTX on a later NVIDIA GPU, or one WebGPU
    /// adapter's shaders on another. That tests their results, and says nothing of their speed on `other`.
    ///
    /// Opening fails if the device lacks something that they use. Its name ends in ` as ` and `other`'s.
    pub fn acting_as(mut self, other: Hardware) -> Self {
        self.acts_as = Some(other);
        self
    }

    /// What to plan for, on a device that describes itself as `own`.
    #[cfg(any(feature = "cuda", feature = "webgpu"))]
    pub(crate) fn described(&self, own: Hardware) -> crate::Result<Hardware> {
        self.acts_as.as_ref().map_or(Ok(own.clone()), |other| own.acting_as(other))
    }
}
