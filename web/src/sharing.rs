//! The page's own `GPUDevice`, `GPUBuffer`s and encoders. wgpu can wrap none of them, so lib/sharing.ts answers the
//! request for a new one that each of these makes with the page's.

use js_sys::{Function, Object, Promise};
use tilemul::{DeviceOptions, ErrorKind, Format, Region, wgpu31};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::{Failure, object, promise};
use crate::device::Device;
use crate::tensor::{Tensor, plane_name, shape_of};

fn unavailable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(ErrorKind::Unavailable, &format!("can't use this GPUDevice: {cause}"))
}

/// Where one plane lies in a buffer of the page's.
#[wasm_bindgen]
pub struct BufferRegion(Region);

#[wasm_bindgen]
impl Device {
    /// It looks at `navigator.gpu` only before it returns.
    #[wasm_bindgen(unchecked_return_type = "Promise<Device>")]
    pub fn adopt() -> Promise {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        promise(async move {
            let adapter = instance.request_adapter(&Default::default()).await.map_err(unavailable)?;
            let (device, queue) = adapter.request_device(&Default::default()).await.map_err(unavailable)?;
            Ok(Self(wgpu31::adopt(&adapter, &device, &queue, &DeviceOptions::new())?))
        })
    }

    #[wasm_bindgen(unchecked_return_type = "GPUDevice")]
    pub fn gpu(&self) -> Result<JsValue> {
        Ok(wgpu31::device_of(&self.0)?.0.as_webgpu().into())
    }

    /// `start..end` is within `size`.
    pub fn region(
        &self,
        size: f64,
        usage: u32,
        start: f64,
        end: f64,
        row_stride: Option<f64>,
        batch_stride: Option<f64>,
    ) -> Result<BufferRegion> {
        let usage = wgpu::wgt::BufferUsagesWebGPU::from_bits_truncate(usage);
        let usage = wgpu::BufferUsages::from_internal_flags(usage, wgpu::wgt::BufferUsagesWGPU::empty());
        let descriptor = wgpu::BufferDescriptor { label: None, size: size as u64, usage, mapped_at_creation: false };
        let buffer = wgpu31::device_of(&self.0)?.0.create_buffer(&descriptor);
        let region = Region::from_wgpu31(buffer.slice(start as u64..end as u64));
        let region = row_stride.into_iter().fold(region, |region, bytes| region.row_stride(bytes as u64));
        Ok(BufferRegion(batch_stride.into_iter().fold(region, |region, bytes| region.batch_stride(bytes as u64))))
    }

    pub fn wrap(&self, format: &str, shape: &[usize], regions: Vec<BufferRegion>) -> Result<Tensor> {
        let format: Format = format.parse()?;
        Ok(Tensor(self.0.wrap(format, shape_of(shape), format.planes().zip(regions.into_iter().map(|it| it.0)))?))
    }

    pub fn encoder(&self) -> Result<Encoder> {
        Ok(Encoder(wgpu31::device_of(&self.0)?.0.create_command_encoder(&Default::default())))
    }

    pub fn encode(&self, mut encoder: Encoder, calls: &Function) -> Result<JsValue> {
        wgpu31::record(&self.0, &mut encoder.0, || calls.call0(&JsValue::NULL).map_err(Failure))
    }
}

#[wasm_bindgen]
pub struct Encoder(wgpu::CommandEncoder);

#[wasm_bindgen]
impl Tensor {
    pub fn buffers(&self) -> Result<Object> {
        let describe = |plane| {
            let found = wgpu31::plane_of(&self.0, plane)?;
            let sizes =
                [("offset", found.offset), ("rowStride", found.row_stride), ("batchStride", found.batch_stride)];
            let sizes = sizes.map(|(name, bytes)| (name, (bytes as f64).into()));
            Ok((
                plane_name(plane),
                object([("buffer", found.buffer.as_webgpu().into())].into_iter().chain(sizes)).into(),
            ))
        };
        Ok(object(self.0.format().planes().map(describe).collect::<Result<Vec<_>>>()?))
    }
}
