//! Vulkan, Metal, DX12 and browsers, through wgpu.

mod adapter;
mod batch;
mod bundle;
mod dispatch;
#[cfg(feature = "wgpu31")]
pub(crate) mod foreign;
mod gpu;
mod lifetime;
mod memory;
mod pace;
mod pipeline;
mod probe;
mod queue;
mod recording;
mod reuse;
mod stream;
#[cfg(test)]
mod tests;
mod timing;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;
use crate::backend::{AnyKernel, Backend, DeviceOptions, Program, Stream};
use crate::hardware::Hardware;
#[cfg(not(target_family = "wasm"))]
pub(super) use adapter::device_names;
use stream::WebGpuStream;

pub(super) async fn open(options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
    let stream = WebGpuStream::new(adapter::open(options).await?);
    if stream.gpu.has_fast_math && !options.bounds_checks {
        stream.gpu.flushes_halves.store(!stream.keeps_subnormal_halves().await?, Ordering::Relaxed);
    }
    Ok(Arc::new(WebGpu(stream)))
}

/// WebGPU has one queue, so all of a device's streams are this one.
struct WebGpu(WebGpuStream);

/// Which shaders a kernel needs depends on where its tensors lie, so they are compiled when it is launched.
struct Deferred {
    /// Never reused, so it can name the kernel in a cache.
    id: u64,
}

impl Program for Deferred {}

impl Backend for WebGpu {
    fn hardware(&self) -> &Hardware {
        &self.0.gpu.hardware
    }

    fn driver(&self) -> String {
        let info = self.0.gpu.device.adapter_info();
        format!("{} {} {}", info.backend, info.driver, info.driver_info)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.0.clone()))
    }

    #[cfg(feature = "wgpu31")]
    fn import(&self, start: &crate::backend::Foreign, bytes: u64) -> Result<(Arc<dyn crate::backend::Memory>, u64)> {
        let crate::backend::Foreign::Buffer(buffer, offset) = start else { return Err(start.refusal()) };
        Ok((foreign::import(&self.0.gpu, buffer, offset + bytes)?, *offset))
    }

    fn compile(&self, _: &dyn AnyKernel) -> Result<Arc<dyn Program>> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Ok(Arc::new(Deferred { id: COUNT.fetch_add(1, Ordering::Relaxed) }))
    }
}
