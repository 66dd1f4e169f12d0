//! Calls that are made again on the same memory, whose dispatches are reused.

use tilemul::{Format, Op, Result, Tensor, wgpu31};

use crate::engine::{Engine, counting, product};

#[test]
fn a_call_that_differs_in_one_thing_is_not_taken_for_a_repeat() -> Result<()> {
    let device = &Engine::new().device;
    let values = counting(4 * 40, 0);
    let (x, mut out) = (device.upload(&values, [4, 40])?, device.zeros(Format::F32, [1, 1])?);
    let term = device.upload(&[7.0_f32], [1, 1])?;
    for (row, k, alpha) in [(0, 40, 1.0), (0, 40, 2.0), (1, 40, 2.0), (1, 32, 2.0), (0, 40, 1.0)] {
        let (a, same) = (x.slice_rows(row..row + 1)?.slice_cols(0..k)?, &values[40 * row..][..k]);
        let (call, sum) = (|| device.matmul(&a, &a).alpha(alpha), alpha * product(same, same, k)[0]);
        for (call, expected) in [(call(), sum), (call().bias(&term), sum + 7.0), (call().add_matrix(&term), sum + 7.0)]
        {
            call.run_into(&mut out)?;
            assert_eq!(out.to_vec::<f32>()?, [expected]);
        }
    }
    Ok(())
}

#[test]
fn a_cast_that_differs_in_one_thing_is_not_taken_for_a_repeat() -> Result<()> {
    let device = &Engine::new().device;
    let x = device.upload(&[100.0_f32; 64], [1, 64])?;
    let [go, stop] = [0_i32, 1].map(|flag| device.upload(&[flag], [1, 1]).unwrap());
    let cast = |limit, flag| device.cast(&x, Format::MXFP8).op(Op::ClampedSwiglu).swiglu_limit(limit).skip_if(flag);
    let mut out = cast(7.0, &go).allocate()?;
    // Each is about L·(L + 1).
    for (limit, flag, expected) in [(7.0, &go, 56.0), (15.0, &go, 240.0), (7.0, &stop, 240.0), (7.0, &go, 56.0)] {
        cast(limit, flag).run_into(&mut out)?;
        assert_eq!(device.dequantize(out.row()?, Format::F32)?.to_vec::<f32>()?, [expected; 32]);
    }
    Ok(())
}

#[test]
fn a_repeat_stays_right_when_its_workspace_is_replaced_or_it_is_recorded() -> Result<()> {
    let engine = Engine::new();
    let device = &engine.device.pinned("split_k", "2")?;
    let (ones, mut total) = (device.upload(&[1.0_f32; 512], [1, 512])?, device.zeros(Format::F32, [1, 1])?);
    let add_to = |total: &mut Tensor| device.matmul(&ones, &ones).accumulate().run_into(total);
    let mut encoder = engine.encoder();
    for rows in [10, 100] {
        add_to(&mut total)?;
        wgpu31::record(device, &mut encoder, || add_to(&mut total))?;
        let taller = device.zeros(Format::F32, [rows, 512])?;
        device.matmul(&taller, &taller).run()?;
        device.synchronize()?;
    }
    add_to(&mut total)?;
    assert_eq!(total.to_vec::<f32>()?, [3.0 * 512.0]);
    engine.queue.submit([encoder.finish()]);
    assert_eq!(total.to_vec::<f32>()?, [5.0 * 512.0]);
    Ok(())
}

#[test]
fn a_call_that_is_kept_for_reuse_keeps_no_dropped_tensor() -> Result<()> {
    let engine = Engine::new();
    let device = &engine.device;
    let (ones, mut out) = (device.upload(&[1.0_f32; 2048], [1, 2048])?, device.zeros(Format::F32, [1, 2048])?);
    let mut allocated_after_a_call = || {
        device.matmul(&ones, &device.zeros(Format::F32, [2048, 2048])?).run_into(&mut out)?;
        device.synchronize().map(|()| engine.gpu.generate_allocator_report().map(|report| report.total_allocated_bytes))
    };
    // Only Vulkan and DX12 report their memory.
    if let Some(first) = allocated_after_a_call()? {
        let last = (0..4).try_fold(None, |_, _| allocated_after_a_call())?;
        assert!(last.is_some_and(|last| last < first + 4 * 2048 * 2048), "{first} bytes, then {last:?}");
    }
    Ok(())
}
