//! A GPU that fills up, faults, or runs for a long time.

use tilemul::{Device, ErrorKind, Format, HostTensor, Plane, Region, Result};

use super::engine::{assert_all, filled, kind, on_each_vendor, wrapped};

#[test]
fn a_full_gpu_refuses_and_then_works() {
    on_each_vendor(&[], |device, driver| {
        let shape = [driver.free_bytes() / 1024 * 2 / 3, 1024];
        let held = device.zeros(Format::INT8, shape)?;
        assert_eq!(kind(device.zeros(Format::INT8, shape)), Some(ErrorKind::OutOfMemory));
        let ones = filled(&device, 1.0)?;
        assert_all(&device.matmul(&ones, &ones).run()?, 16.0);
        drop(held);
        device.zeros(Format::INT8, shape).map(drop)
    });
}

#[test]
fn a_fault_comes_back_from_the_next_read_and_from_every_later_call() {
    on_each_vendor(&[], |device, _| {
        let (other, ones, mut out) = (device.new_stream()?, filled(&device, 1.0)?, filled(&device, 0.0)?);
        // SAFETY: none, on purpose. The emulator turns the kernel's access into the driver's error.
        let unmapped = wrapped(&device, &unsafe { Region::from_raw(4096, 4096) })?;
        let spoiled = device.matmul(&unmapped, &ones).run()?;
        let outcomes = [
            kind(spoiled.to_vec::<f32>()),
            kind(ones.to_vec::<f32>()),
            kind(filled(&other, 1.0)),
            kind(other.matmul(&ones, &ones).run_into(&mut out)),
            kind(device.quantize(&ones, Format::MXFP8)),
            kind(device.cast(&ones, Format::MXFP8).run()),
            kind(device.prepare(&ones).run()),
            kind(device.new_stream()),
            kind(device.flush()),
            kind(other.synchronize()),
        ];
        assert_eq!(outcomes, [Some(ErrorKind::DeviceLost); 10]);
        Ok(())
    });
}

/// Matmuls into new tensors, on two streams in turn.
fn multiply_changing_shapes(device: &Device, calls: std::ops::Range<usize>) -> Result<()> {
    let (ones, streams) = (device.zeros(Format::F16, [100, 2000])?, [device.clone(), device.new_stream()?]);
    for call in calls {
        let (m, n, k) = (1 + call % 4, 1 + call / 4 % 20 * 5, 8 + call / 80 % 25 * 80);
        let rows = |count| ones.slice_rows(0..count)?.slice_cols(0..k);
        streams[call % 2].matmul(&rows(m)?, &rows(n)?).run()?;
        if call % 499 == 0 {
            streams.iter().try_for_each(Device::synchronize)?;
        }
    }
    Ok(())
}

#[test]
fn a_hundred_thousand_calls_leave_the_gpus_memory_flat() {
    on_each_vendor(&[("TILEMUL_EMULATOR_SKIP_KERNELS", "1")], |device, driver| {
        let at_first = driver.free_bytes();
        multiply_changing_shapes(&device, 0..50_000)?;
        let halfway = driver.free_bytes();
        multiply_changing_shapes(&device, 50_000..100_000)?;
        assert_eq!(driver.free_bytes(), halfway);
        drop(device);
        assert_eq!(driver.free_bytes(), at_first);
        Ok(())
    });
}

/// The kernel that reorders activations holds a row in shared memory.
#[test]
fn a_kernel_may_need_more_shared_memory_than_at_its_first_launch() {
    on_each_vendor(&[], |device, _| {
        for k in [128, 256] {
            let ones = device.upload(&vec![1.0_f32; k], [1, k])?;
            let stored = device.quantize(&ones, Format::INT4_G128)?.to_planes()?;
            let reversed: Vec<u8> = (0..k as u32).rev().flat_map(u32::to_le_bytes).collect();
            let planes = stored.planes().chain([(Plane::Perm, &reversed[..])]);
            let weight = device.upload_planes(&HostTensor::new(stored.format(), stored.shape(), planes)?)?;
            assert_eq!(device.matmul(&ones, &weight).output(Format::F32).run()?.to_vec::<f32>()?, [k as f32]);
        }
        Ok(())
    });
}
