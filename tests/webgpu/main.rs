//! tilemul inside a program that owns its wgpu device, and the tuner.

mod engine;
mod experts;
mod matrices;
mod repeats;
mod stream;
#[cfg(feature = "cli")]
mod tune;

use std::sync::atomic::Ordering;

use engine::{Engine, counting, product};
use tilemul::{BackendKind, Device, ErrorKind, Format, Plane, Region, Result, Tensor, wgpu31};
use wgpu::BufferUsages;

#[test]
fn an_encoder_stays_right_however_late_it_is_submitted() -> Result<()> {
    let engine = Engine::new();
    let device = &engine.device.pinned("split_k", "2")?;
    let (mut encoders, mut results) = (Vec::new(), Vec::new());
    for (m, k) in [(1, 512), (3, 1024), (40, 700)] {
        let (a, b) = (counting(m * k, m), counting(24 * k, k));
        let mut encoder = engine.encoder();
        // The operands are dropped, and the next calls outgrow the workspace.
        let c = wgpu31::record(device, &mut encoder, || {
            device.matmul(&device.upload(&a, [m, k])?, &device.upload(&b, [24, k])?).run()
        })?;
        assert_eq!(c.to_vec::<f32>()?, vec![0.0; m * 24], "nothing has run yet");
        encoders.push(encoder);
        results.push((c, product(&a, &b, k)));
    }
    engine.queue.submit(encoders.into_iter().rev().map(wgpu::CommandEncoder::finish));
    results.iter().try_for_each(|(c, expected)| c.to_vec::<f32>().map(|c| assert_eq!(&c, expected)))
}

#[test]
fn an_encoder_can_be_submitted_between_the_passes_of_another_call() -> Result<()> {
    let engine = Engine::new();
    let device = &engine.device.pinned("split_k", "2")?;
    let [ones, twos] = [1.0_f32, 2.0].map(|value| device.upload(&[value; 512], [1, 512]).unwrap());
    let mut encoder = engine.encoder();
    let recorded = wgpu31::record(device, &mut encoder, || device.matmul(&twos, &twos).run())?;
    // After one dispatch, each call's two passes straddle any even number of them, where a submission is cut.
    engine.device.pinned("split_k", "1")?.matmul(&ones, &ones).run()?;
    let direct = (0..128).map(|_| device.matmul(&ones, &ones).run()).collect::<Result<Vec<_>>>()?;
    engine.queue.submit([encoder.finish()]);
    assert_eq!(recorded.to_vec::<f32>()?, [2048.0]);
    direct.iter().try_for_each(|c| c.to_vec::<f32>().map(|c| assert_eq!(c, [512.0])))
}

#[test]
fn a_recording_takes_only_its_own_threads_calls_and_nothing_if_it_fails() -> Result<()> {
    let engine = Engine::new();
    let (device, mut encoder) = (&engine.device, engine.encoder());
    let (x, mut y) = (device.upload(&[3.0_f32], [1, 1])?, device.zeros(Format::F32, [1, 1])?);
    let outcome = wgpu31::record(device, &mut encoder, || {
        device.matmul(&x, &x).run_into(&mut y)?;
        let other = std::thread::scope(|scope| scope.spawn(|| device.matmul(&x, &x).run()?.to_vec::<f32>()).join());
        assert_eq!(other.unwrap()?, [9.0]);
        y.to_vec::<f32>()
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidInput);
    engine.queue.submit([encoder.finish()]);
    assert_eq!(y.to_vec::<f32>()?, [0.0]);
    Ok(())
}

#[test]
fn operands_and_output_can_share_an_arena_that_allows_no_copy() -> Result<()> {
    let engine = Engine::new();
    // Ranges in bindings of their own, and ranges that are too close for that.
    for starts in [[0, 256, 512], [1, 32, 83]] {
        let mut values = counting(1024, 1);
        let arena = engine.buffer(&values, BufferUsages::STORAGE);
        let [a, b, mut c] = [(0, [3, 10]), (1, [5, 10]), (2, [3, 5])]
            .map(|(index, shape)| engine.wrap(arena.slice(4 * starts[index] as u64..), shape).unwrap());
        engine.device.matmul(&a, &b).accumulate().run_into(&mut c)?;
        let sums = product(&values[starts[0]..][..30], &values[starts[1]..][..50], 10);
        values[starts[2]..].iter_mut().zip(sums).for_each(|(value, sum)| *value += sum);
        assert_eq!(engine.wrap(arena.slice(..), [1, 1024])?.to_vec::<f32>()?, values);
    }
    Ok(())
}

#[test]
fn a_quantized_weight_is_read_from_the_callers_planes() -> Result<()> {
    let engine = Engine::new();
    // Two rows of eight int4 codes, 8 bytes apart, and then their scales.
    let words = [0x1111_1111, 0, 0x7654_3210, 0].map(f32::from_bits);
    let buffer = engine.buffer(&[words, [0.5, 2.0, 0.0, 0.0]].concat(), BufferUsages::STORAGE);
    let planes = [
        (Plane::Codes, Region::from_wgpu31(buffer.slice(..16)).row_stride(8)),
        (Plane::Scale, Region::from_wgpu31(buffer.slice(16..24))),
    ];
    let weight = engine.device.wrap("int4-row-f32".parse()?, [2, 8], planes)?;
    let ones = engine.device.upload(&[1.0_f32; 8], [1, 8])?;
    assert_eq!(engine.device.matmul(&ones, &weight).run()?.to_vec::<f32>()?, [4.0, 56.0]);
    Ok(())
}

#[test]
fn a_cast_writes_codes_and_scales_that_lie_side_by_side() -> Result<()> {
    let engine = Engine::new();
    let (device, buffer) = (&engine.device, engine.buffer(&[0.0; 36], BufferUsages::STORAGE));
    let planes = [(Plane::Codes, 0..128), (Plane::Scale, 128..132)];
    let out = device.wrap(
        Format::MXFP8,
        [1, 128],
        planes.map(|(plane, at)| (plane, Region::from_wgpu31(buffer.slice(at)))),
    )?;
    let values = counting(128, 0);
    device.cast(&device.upload(&values, [1, 128])?, Format::MXFP8).row_into(&out).run()?;
    assert_eq!(device.dequantize(&out, Format::F32)?.to_vec::<f32>()?, values);
    Ok(())
}

#[test]
fn bad_buffers_are_errors_that_the_callers_callback_never_hears() -> Result<()> {
    let (engine, other) = (Engine::new(), Engine::new());
    let storage = |engine: &Engine, count| engine.buffer(&vec![1.0; count], BufferUsages::STORAGE);
    let (good, destroyed) = (storage(&engine, 16), storage(&engine, 16));
    destroyed.destroy();
    let refused = |outcome: Result<Tensor>, cause: &str| {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
    };
    refused(engine.wrap(good.slice(..), [4, 5]), "spans 80 bytes");
    refused(engine.wrap(good.slice(2..), [1, 4]), "multiples of 4");
    refused(engine.wrap(storage(&engine, 15).slice(..), [3, 5]), "needs 64");
    refused(engine.wrap(engine.buffer(&[1.0; 16], BufferUsages::UNIFORM).slice(..), [4, 4]), "STORAGE");
    refused(engine.wrap(destroyed.slice(..), [4, 4]), "destroyed");
    refused(engine.wrap(storage(&other, 16).slice(..), [4, 4]), "another device");
    let (x, mut again) = (engine.wrap(good.slice(..), [4, 4])?, engine.wrap(good.slice(..), [4, 4])?);
    refused(engine.device.matmul(&x, &x).run_into(&mut again).map(|()| again), "overlaps");
    let cpu = Device::new(BackendKind::Cpu)?;
    assert!(cpu.wrap(Format::F32, [4, 4], [(Plane::Codes, Region::from_wgpu31(good.slice(..)))]).is_err());
    assert!(wgpu31::record(&cpu, &mut engine.encoder(), || cpu.flush()).is_err());

    assert_eq!(engine.device.matmul(&x, &x).run()?.to_vec::<f32>()?, [4.0; 16]);
    assert_eq!(engine.errors.load(Ordering::Relaxed), 0);
    let _ = engine.buffer(&[], BufferUsages::empty());
    assert!(engine.errors.load(Ordering::Relaxed) > 0, "the caller still hears of its own mistakes");
    Ok(())
}

#[test]
fn a_lost_device_fails_every_later_call_and_tells_its_owner() -> Result<()> {
    let engine = Engine::new();
    let device = &engine.device;
    let (x, mut y) = (device.upload(&[3.0_f32], [1, 1])?, device.zeros(Format::F32, [1, 1])?);
    device.matmul(&x, &x).run_into(&mut y)?;
    engine.gpu.destroy();
    let outcomes = [
        y.to_vec::<f32>().map(drop),
        device.matmul(&x, &x).run_into(&mut y),
        device.zeros(Format::F32, [1, 1]).map(drop),
        device.flush(),
        device.synchronize(),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.map_err(|error| error.kind())), [Err(ErrorKind::DeviceLost); 5]);
    engine.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert!(engine.is_lost.load(Ordering::Relaxed));
    Ok(())
}
