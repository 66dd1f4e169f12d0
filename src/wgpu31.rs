//! Work on the device, buffers and encoder of a program that uses wgpu 31. `examples/wgpu_engine.rs` shows the whole.

use crate::backend::{Foreign, wgpu_foreign as backend};
use crate::error::error;
use crate::{BackendKind, Device, DeviceOptions, Error, Plane, Region, Result, Tensor};

/// The features and limits to request of `adapter`, to which a program adds its own.
///
/// Any device with the default limits works, if more slowly. Cooperative matrices, which are several times as fast
/// for large M, are experimental in wgpu, and are included only if `experimental` is enabled.
pub fn descriptor(
    adapter: &wgpu::Adapter,
    experimental: wgpu::ExperimentalFeatures,
) -> wgpu::DeviceDescriptor<'static> {
    backend::descriptor(adapter, experimental)
}

/// A [`Device`] that works on the `device` and `queue` that came from `adapter`.
///
/// The device's callbacks are left alone. So its loss is noticed only at the next submission, wait or read. In a
/// browser, listeners are added beside them, and any error that no scope captures fails every later call.
pub fn adopt(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    options: &DeviceOptions,
) -> Result<Device> {
    Device::from_backend(BackendKind::WebGpu, backend::adopt(adapter, device, queue, options)?, options, Vec::new())
}

/// The device and queue that a WebGPU [`Device`] works on.
pub fn device_of(device: &Device) -> Result<(wgpu::Device, wgpu::Queue)> {
    backend::device_of(device.stream())
}

/// Where one plane of a tensor lies, in bytes. See [`plane_of`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferPlane {
    /// One that tilemul allocated has the usages `STORAGE`, `COPY_SRC` and `COPY_DST`.
    pub buffer: wgpu::Buffer,
    /// Of its first value.
    pub offset: u64,
    /// From one row to the next.
    pub row_stride: u64,
    /// From one matrix of a stack to the next.
    pub batch_stride: u64,
}

/// Where a plane lies as it is stored, for the caller's own shaders and copies. The buffer outlives the tensor.
///
/// [`Device::flush`] before submitting work that uses it, and leave the bytes between its rows as they are.
pub fn plane_of(tensor: &Tensor, plane: Plane) -> Result<BufferPlane> {
    let view = tensor.view.plane(plane).ok_or_else(|| error!(InvalidInput, "{tensor:?} has no {plane:?} plane"))?;
    let (buffer, offset) = backend::export(view)?;
    Ok(BufferPlane { buffer, offset, row_stride: view.row_stride, batch_stride: view.batch_stride })
}

impl Region {
    /// A range of a buffer that has the usage `STORAGE`, and that goes on to the next multiple of 16 bytes.
    ///
    /// The buffer may not be destroyed or mapped while calls on it are yet to be submitted. Calls on a tensor that is
    /// kept are cheaper than calls on one that is wrapped anew.
    pub fn from_wgpu31(slice: wgpu::BufferSlice) -> Self {
        Self::new(Foreign::Buffer(slice.buffer().clone(), slice.offset()), slice.size())
    }
}

/// Puts the calls that this thread makes on `device` inside `calls` into `encoder`, as one compute pass.
///
/// Earlier calls are submitted first. The encoder may be submitted at any later time or never, whatever has been
/// dropped or called since. If `calls` fails, the encoder is left as it was. Reading or waiting inside it is an error.
pub fn record<T, E: From<Error>>(
    device: &Device,
    encoder: &mut wgpu::CommandEncoder,
    calls: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    backend::record(device.stream(), encoder, calls)
}
