//! Work on a caller's own device, buffers and encoder.

use std::sync::Arc;

use wgpu::BufferUsages;

use super::batch::{Slots, bind};
use super::gpu::Gpu;
use super::lifetime::Closer;
use super::memory::Allocation;
use super::stream::WebGpuStream;
use super::{WebGpu, adapter};
use crate::backend::wgsl::{CopyShader, VECTOR_BYTES};
use crate::backend::{Backend, DeviceOptions, Memory, PlaneView, Stream, downcast};
use crate::error::{ensure, error};
use crate::{Error, Result};

pub(crate) use adapter::descriptor;

pub(crate) fn adopt(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    options: &DeviceOptions,
) -> Result<Arc<dyn Backend>> {
    let (ours, theirs) = (adapter.get_info(), device.adapter_info());
    ensure!(ours == theirs, InvalidInput, "the device is from {}, but the adapter is {}", theirs.name, ours.name);
    let gpu = Gpu::new(adapter, Closer(None), (device.clone(), queue.clone()), options)?;
    // A browser tells of a failure in no other way.
    if cfg!(target_family = "wasm") {
        gpu.listen_for_failures();
    }
    Ok(Arc::new(WebGpu(WebGpuStream::new(gpu))))
}

pub(crate) fn device_of(stream: &dyn Stream) -> Result<(wgpu::Device, wgpu::Queue)> {
    let stream: &WebGpuStream = downcast(stream).map_err(|_| error!(InvalidInput, "it is no WebGPU device"))?;
    Ok((stream.gpu.device.clone(), stream.gpu.queue.clone()))
}

/// The buffer that holds `plane`, which is then never destroyed from here, and the plane's offset in it.
pub(crate) fn export(plane: &PlaneView) -> Result<(wgpu::Buffer, u64)> {
    let memory = Allocation::of(plane).map_err(|_| error!(InvalidInput, "the tensor is not on a WebGPU device"))?;
    let (chunk, base) = memory.chunk_at(plane.offset);
    let is_whole = plane.span().end <= base + chunk.bytes;
    ensure!(
        is_whole,
        Unsupported,
        "the plane spans several buffers of {} bytes: take a slice of its rows",
        chunk.bytes
    );
    chunk.share();
    Ok((chunk.raw.clone(), plane.offset - base))
}

/// The whole of `buffer`, of which the bytes up to `end` are to be used.
pub(super) fn import(gpu: &Gpu, buffer: &wgpu::Buffer, end: u64) -> Result<Arc<dyn Memory>> {
    gpu.check()?;
    ensure!(buffer.usage().contains(BufferUsages::STORAGE), InvalidInput, "the buffer lacks the usage STORAGE");
    let (size, reach) = (buffer.size(), end.next_multiple_of(VECTOR_BYTES).max(VECTOR_BYTES));
    ensure!(size >= reach, InvalidInput, "shaders load 16 bytes at a time, so a buffer of {size} bytes needs {reach}");
    // Only binding a buffer tells whether it is alive, and this device's.
    bind(gpu, &gpu.pipeline(&CopyShader::Vectors)?.layout, [0, 1].map(|_| (buffer, 0..VECTOR_BYTES)))
        .map_err(|cause| error!(InvalidInput, "the buffer is destroyed, or belongs to another device: {cause}"))?;
    Ok(Arc::new(Allocation::foreign(gpu, buffer.clone())))
}

pub(crate) fn record<T, E: From<Error>>(
    stream: &dyn Stream,
    encoder: &mut wgpu::CommandEncoder,
    calls: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let stream: &WebGpuStream =
        downcast(stream).map_err(|_| error!(InvalidInput, "only a WebGPU device records into an encoder"))?;
    let (gpu, (batch, result)) = (&*stream.gpu, stream.hold(calls)?);
    let value = result?;
    // The encoder may be submitted at any time, so it gets parameters of its own and keeps every buffer alive.
    let slots = Slots::new(gpu, batch.dispatches.len())?;
    batch.chunks.iter().for_each(|chunk| chunk.share());
    gpu.scoped(|| batch.encode(gpu, &slots, encoder, None))?;
    Ok(gpu.check().map(|()| value)?)
}
