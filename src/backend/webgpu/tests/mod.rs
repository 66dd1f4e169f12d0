//! What only the backend's insides can bring about.

mod bundles;
mod experts;
mod wide_subgroups;

use std::sync::atomic::Ordering;

use super::dispatch::Params;
use super::stream::WebGpuStream;
use crate::backend::downcast;
use crate::cache::lock;
use crate::{BackendKind, Device, DeviceOptions, ErrorKind, Format, Result, f16};

#[test]
fn a_lost_device_fails_every_later_call() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?;
    let (x, mut y) = (device.upload(&[3.0_f32], [1, 1])?, device.zeros(Format::F32, [1, 1])?);
    device.matmul(&x, &x).run_into(&mut y)?;
    downcast::<WebGpuStream>(device.stream())?.gpu.device.destroy();
    let outcomes = [
        device.synchronize(),
        y.to_vec::<f32>().map(drop),
        device.matmul(&x, &x).run_into(&mut y),
        device.quantize(&x, Format::INT4_G128).map(drop),
        device.new_stream()?.flush(),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.map_err(|error| error.kind())), [Err(ErrorKind::DeviceLost); 5]);
    Ok(())
}

#[test]
fn the_probe_agrees_with_an_unguarded_matmul() -> Result<()> {
    let device = DeviceOptions::new().backend(BackendKind::WebGpu).webgpu_tier(1).open()?;
    let found_flushing = downcast::<WebGpuStream>(device.stream())?.gpu.flushes_halves.swap(false, Ordering::Relaxed);
    let least = device.upload(&[f16::from_bits(1)], [1, 1])?;
    let square = device.matmul(&least, &least).output(Format::F32).run()?.to_vec::<f32>()?;
    assert_eq!(square, [if found_flushing { 0.0 } else { 2_f32.powi(-48) }]);
    Ok(())
}

#[test]
fn long_work_is_cut_into_brief_dispatches() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?;
    let stream = downcast::<WebGpuStream>(device.stream())?;
    let longest = stream.gpu.adapter.class.longest_work();
    let x = device.zeros(Format::F16, [((3 * longest) >> 26) as usize, 8192])?;
    let weight = device.zeros(Format::F16, [8192, 8192])?;
    // It is held, and so never runs.
    let (batch, product) = stream.hold(|| device.matmul(&x, &weight).run())?;
    let work = |params: &Params| (0..4).map(|axis| u64::from(params.end[axis] - params.start[axis])).product::<u64>();
    assert!(batch.work() >= 3 * longest && batch.dispatches.iter().all(|dispatch| work(&dispatch.params) <= longest));
    assert!(batch.load >= 6.0, "a shader of unknown speed fills a submission with half of what is safe");
    product.map(drop)
}

#[test]
fn one_row_counts_for_as_much_work_as_its_tile() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?;
    let device = device.pinned("block", "32x32x16")?.pinned("split_k", "1")?;
    let (stream, x) = (downcast::<WebGpuStream>(device.stream())?, device.upload(&[1.0_f32; 64], [1, 64])?);
    let (batch, product) = stream.hold(|| device.matmul(&x, &x).run())?;
    assert_eq!(batch.work(), 32 * 32 * 64);
    product.map(drop)
}

#[test]
fn a_full_batch_is_submitted_unasked() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?;
    let (stream, x) = (downcast::<WebGpuStream>(device.stream())?, device.upload(&[3.0_f32], [1, 1])?);
    for (load, is_submitted) in [(0.9, false), (1.0, true)] {
        lock(&stream.queue).batch().load = load;
        let square = device.matmul(&x, &x).run()?;
        assert_eq!(lock(&stream.queue).batch().dispatches.is_empty(), is_submitted);
        assert_eq!(square.to_vec::<f32>()?, [9.0]);
    }
    Ok(())
}

#[test]
fn partial_sums_can_span_buffers() -> Result<()> {
    let options = DeviceOptions::new().backend(BackendKind::WebGpu).webgpu_default_limits(true);
    let device = options.open()?;
    let (stream, splitting) = (downcast::<WebGpuStream>(device.stream())?, device.pinned("split_k", "2")?);
    let x = device.zeros(Format::F16, [4096, 256])?;
    for n in [11008, 9000] {
        let weight = device.zeros(Format::F16, [n, 256])?;
        let (batch, product) = stream.hold(|| splitting.matmul(&x, &weight).run())?;
        assert!(product.is_ok() && batch.dispatches.len() > 2, "{product:?}");
    }
    Ok(())
}

#[test]
fn recorded_work_holds_few_dropped_tensors() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?;
    let (stream, x) = (downcast::<WebGpuStream>(device.stream())?, device.zeros(Format::F32, [1, 4])?);
    for _ in 0..12 {
        let large = device.zeros(Format::F32, [4096, 4096])?;
        device.matmul(&x, &x).run_into(&mut large.slice_rows(0..1)?.slice_cols(0..1)?)?;
        let held: u64 = lock(&stream.queue).batch().chunks.iter().map(|chunk| chunk.bytes).sum();
        assert!(held < 350 << 20, "{held} bytes are held");
    }
    Ok(())
}
