//! Choosing an adapter, asking it for a device, and describing that device to the planner.

#[cfg(target_family = "wasm")]
use wgpu::web_sys::{
    js_sys::{Reflect, Set, global},
    wasm_bindgen::JsValue,
};
use wgpu::{DeviceType, ExperimentalFeatures, Features, Limits};

use super::dispatch::MOST_PLANES;
use super::gpu::Gpu;
use super::lifetime::{Closer, in_turn};
use crate::Result;
use crate::backend::DeviceOptions;
use crate::backend::select::open_among;
use crate::error::{ensure, error};
use crate::hardware::{Adapter, Class, Cores, Matrices};

const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

pub(super) async fn open(options: &DeviceOptions) -> Result<Gpu> {
    let adapter = in_turn(choose(options.index)).await?;
    let info = adapter.get_info();
    ensure!(
        class(&info) != Class::Software || options.backend.is_some(),
        Unavailable,
        "the only adapter, {}, runs in software and is slower than the CPU backend: name the webgpu backend to use it",
        info.name
    );
    let tier = tier(options)?;
    // SAFETY: the only experimental feature asked for is cooperative matrices, which tier 2 leaves out.
    let experimental = if tier == 3 { unsafe { ExperimentalFeatures::enabled() } } else { Default::default() };
    let mut request = descriptor(&adapter, experimental);
    if options.default_limits || tier == 1 {
        request.required_limits = Limits::default();
    }
    // wgpu opens the device in the call itself, so the call is made inside the turn.
    let (device, queue) = in_turn(async { adapter.request_device(&request).await })
        .await
        .map_err(|cause| error!(Unavailable, "{} gave no device: {cause}", info.name))?;
    let closer = Closer(Some(device.clone()));
    Gpu::new(&adapter, closer, (device, queue), options).inspect(Gpu::listen_for_failures)
}

/// Everything that the kernels can use of `adapter`.
pub(crate) fn descriptor(
    adapter: &wgpu::Adapter,
    experimental: ExperimentalFeatures,
) -> wgpu::DeviceDescriptor<'static> {
    let mut wanted = Features::TIMESTAMP_QUERY | Features::SUBGROUP;
    wanted.set(MATRIX_FEATURES, experimental.is_enabled() && matrices(adapter, adapter.features()).is_some());
    wgpu::DeviceDescriptor {
        label: Some("tilemul"),
        required_features: adapter.features() & wanted,
        required_limits: adapter.limits(),
        experimental_features: experimental,
        ..Default::default()
    }
}

/// What the planner may use of `device`, and the limits that it is held to.
pub(super) fn describe(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    options: &DeviceOptions,
) -> Result<(Adapter, Limits)> {
    let (tier, features, given) = (tier(options)?, device.features(), device.limits());
    let compute = |limits: &Limits| {
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        [
            ("bytes of workgroup memory", limits.max_compute_workgroup_storage_size),
            ("invocations in a workgroup", threads),
            ("workgroups on an axis", limits.max_compute_workgroups_per_dimension),
            ("storage buffers", limits.max_storage_buffers_per_shader_stage),
        ]
    };
    for ((what, has), (_, needs)) in compute(&given).into_iter().zip(compute(&Limits::default())) {
        ensure!(has >= needs, Unavailable, "the device allows {has} {what}, and WebGPU's default of {needs} is needed");
    }
    let limits =
        if options.default_limits || tier == 1 { given.or_worse_values_from(&Limits::default()) } else { given };
    let [(_, workgroup_bytes), (_, workgroup_threads), ..] = compute(&limits);
    let info = info_of(adapter, device);
    let cores = Cores::recognised(info.vendor, &info.name, class(&info));
    let description = Adapter {
        class: class(&info),
        cores,
        workgroup_bytes,
        workgroup_threads,
        bindings: MOST_PLANES.min(limits.max_storage_buffers_per_shader_stage as usize),
        has_subgroups: tier >= 2
            && features.contains(Features::SUBGROUP)
            && language_has("subgroup_id")
            && info.subgroup_min_size >= 4,
        has_packed_dot: tier >= 2 && language_has("packed_4x8_integer_dot_product") && cores != Cores::APPLE,
        matrices: matrices(adapter, features).filter(|_| tier == 3),
    };
    Ok((description, limits))
}

fn tier(options: &DeviceOptions) -> Result<u32> {
    let tier = options.tier.unwrap_or(3);
    ensure!((1..=3).contains(&tier), InvalidInput, "a WebGPU tier is 1, 2 or 3, not {tier}");
    Ok(tier)
}

fn class(info: &wgpu::AdapterInfo) -> Class {
    match info.device_type {
        DeviceType::DiscreteGpu => Class::Discrete,
        DeviceType::Cpu => Class::Software,
        _ => Class::Integrated,
    }
}

/// Whether the driver is known to compute as written, round to nearest even and keep subnormal f16 values.
/// wgpu leaves fast math on for Metal and HLSL, and a browser may.
pub(super) fn has_strict_floats(info: &wgpu::AdapterInfo) -> bool {
    const NVIDIA: u32 = 0x10DE;
    const LAVAPIPE: u32 = 0x1_0005;
    info.backend == wgpu::Backend::Vulkan && [NVIDIA, LAVAPIPE].contains(&info.vendor)
}

#[cfg(not(target_family = "wasm"))]
fn info_of(adapter: &wgpu::Adapter, _device: &wgpu::Device) -> wgpu::AdapterInfo {
    adapter.get_info()
}

/// A browser tells only a GPU's vendor, which wgpu does not pass on. Next to all of NVIDIA's are discrete.
#[cfg(target_family = "wasm")]
fn info_of(adapter: &wgpu::Adapter, device: &wgpu::Device) -> wgpu::AdapterInfo {
    let info = adapter.get_info();
    let vendor = property(device.as_webgpu().into(), &["adapterInfo", "vendor"]).and_then(|name| name.as_string());
    match vendor.as_deref() {
        Some("nvidia") => wgpu::AdapterInfo { device_type: DeviceType::DiscreteGpu, ..info },
        Some("apple") => wgpu::AdapterInfo { vendor: 0x106B, ..info },
        Some("intel") => wgpu::AdapterInfo { vendor: 0x8086, ..info },
        Some("qualcomm") => wgpu::AdapterInfo { vendor: 0x5143, ..info },
        Some("arm") => wgpu::AdapterInfo { vendor: 0x13B5, ..info },
        _ => info,
    }
}

#[cfg(target_family = "wasm")]
fn property(object: JsValue, path: &[&str]) -> Option<JsValue> {
    path.iter().try_fold(object, |object, &name| Reflect::get(&object, &name.into()).ok())
}

/// naga has all the extensions of WGSL that we use.
#[cfg(not(target_family = "wasm"))]
fn language_has(_extension: &str) -> bool {
    true
}

/// A browser may lack one, and wgpu does not pass them all on.
#[cfg(target_family = "wasm")]
fn language_has(extension: &str) -> bool {
    let found = property(global().into(), &["navigator", "gpu", "wgslLanguageFeatures"]);
    found.is_some_and(|features| features.is_object() && Set::from(features).has(&extension.into()))
}

/// The largest cooperative matrices that multiply f16 into f32, on a device with these features.
fn matrices(adapter: &wgpu::Adapter, features: Features) -> Option<Matrices> {
    use wgpu::CooperativeScalarType::{F16, F32};
    if !features.contains(MATRIX_FEATURES | Features::SUBGROUP) {
        return None;
    }
    let (info, offered) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    let has = |size: &u32| {
        offered.iter().any(|kind| {
            [kind.m_size, kind.n_size, kind.k_size] == [*size; 3] && (kind.ab_type, kind.cr_type) == (F16, F32)
        })
    };
    let lanes = match info.backend {
        // Metal tells no GPU's subgroup size. We know only that of Apple's own.
        wgpu::Backend::Metal => info.name.starts_with("Apple").then_some(32)?,
        _ => info.subgroup_max_size,
    };
    Some(Matrices {
        size: [16, 8].into_iter().find(has)?,
        lanes,
        load_from_vectors: info.backend == wgpu::Backend::Vulkan,
    })
}

/// One for the whole process, so that no thread unloads the drivers while another is loading them.
#[cfg(not(target_family = "wasm"))]
fn instance() -> wgpu::Instance {
    static SHARED: std::sync::OnceLock<wgpu::Instance> = std::sync::OnceLock::new();
    SHARED.get_or_init(new_instance).clone()
}

#[cfg(target_family = "wasm")]
use new_instance as instance;

fn new_instance() -> wgpu::Instance {
    // Debug builds of a program would otherwise pay for validation layers. WGPU_* variables still apply.
    let flags = wgpu::InstanceFlags::empty();
    let mut descriptor = wgpu::InstanceDescriptor { flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    // Without a threshold, some drivers page to host memory instead of failing an allocation.
    descriptor.memory_budget_thresholds.for_resource_creation = Some(99);
    wgpu::Instance::new(descriptor.with_env())
}

async fn choose(index: Option<usize>) -> Result<wgpu::Adapter> {
    if index.unwrap_or(0) == 0 {
        return best(&instance()).await;
    }
    let adapters = all().await?;
    open_among(adapters.len(), index, |index| Ok(adapters[index].clone()))
}

#[cfg(not(target_family = "wasm"))]
pub(in crate::backend) async fn device_names() -> Result<Vec<String>> {
    Ok(in_turn(all()).await?.iter().map(|adapter| adapter.get_info().name).collect())
}

/// The best adapter, and then the others that the same API offers, the most powerful kind first.
async fn all() -> Result<Vec<wgpu::Adapter>> {
    let instance = instance();
    let best = best(&instance).await?.get_info();
    let mut adapters = instance.enumerate_adapters(best.backend.into()).await;
    adapters.sort_by_key(|adapter| (adapter.get_info() != best, class(&adapter.get_info())));
    Ok(adapters)
}

async fn best(instance: &wgpu::Instance) -> Result<wgpu::Adapter> {
    let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
    let wanted = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    instance.request_adapter(&wanted).await.map_err(|_| {
        error!(
            Unavailable,
            "there is no Vulkan, Metal, DX12 or WebGPU adapter: install the GPU's driver, and on Linux the Vulkan \
             loader (libvulkan1; mesa-vulkan-drivers adds a software adapter)"
        )
    })
}
