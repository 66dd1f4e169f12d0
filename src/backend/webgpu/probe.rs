//! Finding out what WGSL leaves to the adapter.

use wgpu::BufferUsages;

use super::stream::WebGpuStream;
use crate::Result;

const UNPACK: &str = "
    @group(0) @binding(0) var<storage, read_write> word: u32;
    @compute @workgroup_size(1)
    fn main() { let pair = unpack2x16float(word); word = bitcast<u32>(pair.x * pair.y); }";

impl WebGpuStream {
    /// Whether the adapter unpacks subnormal f16 values as they are. Most do, and guarding against the rest is slow.
    pub async fn keeps_subnormal_halves(&self) -> Result<bool> {
        const TWO_LEAST_HALVES: u32 = 0x0001_0001;
        let device = &self.gpu.device;
        let word = self.gpu.buffer(4, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        let (pipeline, bindings) = self.gpu.scoped(|| {
            self.gpu.queue.write_buffer(&word, 0, &TWO_LEAST_HALVES.to_le_bytes());
            let source = wgpu::ShaderSource::Wgsl(UNPACK.into());
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            });
            let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &[wgpu::BindGroupEntry { binding: 0, resource: word.as_entire_binding() }],
            });
            (pipeline, bindings)
        })?;
        self.gpu.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &bindings, &[]);
            pass.dispatch_workgroups(1, 1, 1);
        })?;
        self.read_parts(&[(&word, 0, 4)], |product| product == 2_f32.powi(-48).to_le_bytes()).await
    }
}
