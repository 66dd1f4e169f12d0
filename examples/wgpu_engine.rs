//! A quantized layer inside a program that has its own wgpu device, arena and encoder.
//!
//! `cargo run --release --features wgpu31 --example wgpu_engine`

use std::error::Error;

use tilemul::{DeviceOptions, Format, Plane, Region, wgpu31};
use wgpu::BufferUsages;

const TOKENS: usize = 4;
const WIDTH: usize = 256;
const MATRIX_BYTES: u64 = (TOKENS * WIDTH * size_of::<f32>()) as u64;

fn main() -> Result<(), Box<dyn Error>> {
    // The engine's own device, with whatever tilemul can use.
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let request = wgpu31::descriptor(&adapter, wgpu::ExperimentalFeatures::disabled());
    let (gpu, queue) = pollster::block_on(adapter.request_device(&request))?;
    let buffer = |size, usage| {
        gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    };
    let arena = buffer(2 * MATRIX_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
    let readback = buffer(MATRIX_BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST);

    // Once: a weight that reverses each row, and views of the arena's two halves.
    let device = wgpu31::adopt(&adapter, &gpu, &queue, &DeviceOptions::new())?;
    let reversal: Vec<f32> = (0..WIDTH * WIDTH).map(|at| f32::from(at / WIDTH + at % WIDTH == WIDTH - 1)).collect();
    let weight = device.quantize(&device.upload(&reversal, [WIDTH, WIDTH])?, Format::INT4_G128)?;
    let view = |slice| device.wrap(Format::F32, [TOKENS, WIDTH], [(Plane::Codes, Region::from_wgpu31(slice))]);
    let (x, mut y) = (view(arena.slice(..MATRIX_BYTES))?, view(arena.slice(MATRIX_BYTES..))?);

    // Each step: the matmul goes among the engine's own commands.
    let inputs: Vec<f32> = (0..TOKENS * WIDTH).map(|at| at as f32).collect();
    queue.write_buffer(&arena, 0, bytemuck::cast_slice(&inputs));
    let mut encoder = gpu.create_command_encoder(&Default::default());
    wgpu31::record(&device, &mut encoder, || device.matmul(&x, &weight).run_into(&mut y))?;
    encoder.copy_buffer_to_buffer(&arena, MATRIX_BYTES, &readback, 0, MATRIX_BYTES);
    queue.submit([encoder.finish()]);

    readback.map_async(wgpu::MapMode::Read, .., drop);
    gpu.poll(wgpu::PollType::wait_indefinitely())?;
    let outputs: Vec<f32> = bytemuck::pod_collect_to_vec(&readback.get_mapped_range(..)?);
    let reversed: Vec<f32> = inputs.chunks(WIDTH).flat_map(|row| row.iter().rev()).copied().collect();
    assert_eq!(outputs, reversed);
    println!("{device:?} turned {:?}... into {:?}...", &inputs[..3], &outputs[..3]);
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
