//! Memory and time, on each backend that this machine has. Apart from tests/api, because it meters the whole process.
#![cfg(target_os = "linux")]

#[path = "../api/devices.rs"]
mod devices;
mod experts;
mod meter;

use std::ops::Range;

use devices::devices;
use tilemul::{BackendKind, Device, ErrorKind, Format, Result, bf16};

#[test]
fn a_device_works_after_running_out_of_memory() -> Result<()> {
    let _turn = meter::alone();
    for device in devices() {
        let x = device.upload(&[3.0_f32], [1, 1])?;
        let recorded_before = device.matmul(&x, &x).run()?;
        let tall = device.zeros(Format::F32, [1 << 22, 0])?;
        for outcome in [device.zeros(Format::MXFP4, [1 << 22, 1 << 22]), device.matmul(&tall, &tall).run()] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfMemory, "on {device:?}");
        }
        assert_eq!(device.matmul(&recorded_before, &x).run()?.to_vec::<f32>()?, [27.0], "on {device:?}");
    }
    Ok(())
}

#[test]
fn short_rows_take_about_their_files_size_on_the_cpu() -> Result<()> {
    let _turn = meter::alone();
    let (device, shape) = (Device::new(BackendKind::Cpu)?, [1536, 576]);
    for (name, block_bytes) in [("mxfp4", 17), ("nvfp4", 18), ("q4_0", 18), ("q5_0", 22), ("q8_0", 34)] {
        let (before, weight, between) = (meter::heap(), device.zeros(name.parse()?, shape)?, meter::heap());
        let (_prepared, after) = (device.prepare(&weight).run()?, meter::heap());
        let ratios = [between - before, after - between].map(|held| held as f64 / f64::from(1536 * 18 * block_bytes));
        assert!(ratios.iter().all(|ratio| (1.0..1.03).contains(ratio)), "{name}: {ratios:?}");
    }
    Ok(())
}

/// Matmuls into new tensors, no two of the same shape, so that every cache overflows.
/// Gives the most that the heap held while the device was idle.
fn multiply_each_shape(device: &Device, calls: Range<usize>) -> Result<usize> {
    let ones = device.upload(&[1.0_f32; 100 * 250], [100, 250])?;
    let mut most = 0;
    for call in calls {
        // K hops about, so that the early calls already need every kernel.
        let (m, n, k) = (1 + call % 4, 1 + call / 4 % 100, 1 + call / 400 * 37 % 250);
        let rows = |count| ones.slice_rows(0..count)?.slice_cols(0..k);
        let product = device.matmul(&rows(m)?, &rows(n)?).run()?;
        if call % 499 == 0 {
            assert_eq!(product.to_vec::<f32>()?, vec![k as f32; m * n]);
            most = most.max(meter::heap());
        }
    }
    Ok(most)
}

#[test]
fn a_hundred_thousand_calls_leave_memory_flat() -> Result<()> {
    let _turn = meter::alone();
    for device in devices() {
        let (early_heap, early_resident) = (multiply_each_shape(&device, 0..50_000)?, meter::resident_bytes());
        let (late_heap, late_resident) = (multiply_each_shape(&device, 50_000..100_000)?, meter::resident_bytes());
        println!("{device:?}: heap {early_heap} then {late_heap}, resident {early_resident} then {late_resident}");
        // Caches fill and empty out of step, which moves the peak by up to 2 MB. A leak of 100 bytes a call is 5.
        assert!(late_heap < early_heap + 3_000_000);
        assert!(late_resident < early_resident + 32_000_000);
    }
    Ok(())
}

/// The life of a layer, from floats on the host to a product on the host.
fn quantize_and_multiply(device: &Device, [m, n, k]: [usize; 3]) -> Result<()> {
    let ones = |rows| device.upload(&vec![bf16::ONE; rows * k], [rows, k]);
    let weight = device.prepare(&device.quantize(&ones(n)?, Format::INT4_G128)?).run()?;
    let product = device.matmul(&ones(m)?, &weight).output(Format::F32).run()?;
    assert!(product.to_vec::<f32>()?.iter().all(|&sum| sum == k as f32));
    Ok(())
}

/// The least processor time of three warm runs, and the most that a run adds to the heap.
fn cost(device: &Device, size: [usize; 3]) -> Result<(f64, usize)> {
    quantize_and_multiply(device, size)?;
    let (mut seconds, held) = (f64::INFINITY, meter::heap());
    meter::take_peak_heap();
    for _ in 0..3 {
        let start = meter::processor_seconds();
        quantize_and_multiply(device, size)?;
        seconds = seconds.min(meter::processor_seconds() - start);
    }
    Ok((seconds, meter::take_peak_heap() - held))
}

#[test]
fn ten_times_the_size_costs_about_ten_times_as_much() -> Result<()> {
    let _turn = meter::alone();
    for device in devices() {
        let usual = [64, 256, 512];
        let (usual_seconds, usual_bytes) = cost(&device, usual)?;
        for axis in 0..3 {
            let mut size = usual;
            size[axis] *= 10;
            let (seconds, bytes) = cost(&device, size)?;
            let (time, memory) = (seconds / usual_seconds, bytes as f64 / usual_bytes as f64);
            println!("{device:?}: {size:?} takes {time:.1} times the time, and {memory:.1} times the heap");
            // The slack in time is for a processor's caches. Anything quadratic would be near 100.
            assert!(time < 25.0 && memory < 11.0);
        }
    }
    Ok(())
}
