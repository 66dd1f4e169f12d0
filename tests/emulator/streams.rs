//! The order of work. The emulator runs none until something waits for it, so a missing wait always shows.

use tilemul::Format;

use super::engine::{BYTES, SIDE, assert_all, filled, on_each_vendor, wrapped};

/// tilemul does not order the caller's memory, so this is what each test below would see if it did not order its own.
#[test]
fn the_emulator_shows_a_missing_wait() {
    on_each_vendor(&[], |writer, driver| {
        let (reader, ones, shared) = (writer.new_stream()?, filled(&writer, 1.0)?, driver.allocate(BYTES));
        writer.matmul(&ones, &ones).run_into(&mut wrapped(&writer, &shared)?)?;
        assert!(wrapped(&reader, &shared)?.to_vec::<f32>()?.iter().all(|value| value.is_nan()));
        writer.synchronize()?;
        assert_all(&wrapped(&reader, &shared)?, 16.0);
        Ok(())
    });
}

#[test]
fn a_read_waits_for_each_write_on_another_stream() {
    on_each_vendor(&[], |writer, _| {
        let (reader, ones, mut sum) = (writer.new_stream()?, filled(&writer, 1.0)?, filled(&writer, 0.0)?);
        for round in [1.0, 2.0, 3.0] {
            writer.matmul(&ones, &ones).accumulate().run_into(&mut sum)?;
            assert_all(&reader.matmul(&sum, &ones).run()?, round * 256.0);
        }
        Ok(())
    });
}

#[test]
fn a_read_waits_for_a_conversion_on_another_stream() {
    on_each_vendor(&[], |writer, _| {
        let (reader, threes) = (writer.new_stream()?, filled(&writer, 3.0)?);
        let quantized = writer.quantize(&threes, Format::MXFP8)?;
        assert_all(&reader.dequantize(&quantized, Format::F32)?, 3.0);
        let prepared = writer.prepare(&quantized).run()?;
        assert_all(&reader.matmul(&threes, &prepared).run()?, 144.0);
        Ok(())
    });
}

#[test]
fn a_write_waits_for_the_reads_on_other_streams() {
    on_each_vendor(&[], |writer, _| {
        let (ones, mut twos) = (filled(&writer, 1.0)?, filled(&writer, 2.0)?);
        let products = [writer.new_stream()?, writer.new_stream()?].map(|reader| reader.matmul(&twos, &ones).run());
        writer.matmul(&ones, &ones).run_into(&mut twos)?;
        assert_all(&twos, 16.0);
        products.into_iter().try_for_each(|product| product.map(|product| assert_all(&product, 32.0)))
    });
}

#[test]
fn a_dropped_tensor_outlasts_its_work_on_another_stream() {
    on_each_vendor(&[], |owner, _| {
        let (reader, twos) = (owner.new_stream()?, filled(&owner, 2.0)?);
        let product = reader.matmul(&twos, &twos).run()?;
        drop(twos);
        owner.synchronize()?;
        assert_all(&product, 64.0);
        Ok(())
    });
}

#[test]
fn the_work_of_a_dropped_handle_is_not_forgotten() {
    on_each_vendor(&[], |device, driver| {
        let (ones, mut product) = (filled(&device, 1.0)?, filled(&device, 0.0)?);
        // SAFETY: the stream is never destroyed.
        unsafe { device.on_raw_stream(driver.stream()) }?.matmul(&ones, &ones).run_into(&mut product)?;
        assert_all(&product, 16.0);
        Ok(())
    });
}

#[test]
fn pinned_memory_may_change_once_it_is_uploaded() {
    on_each_vendor(&[], |device, driver| {
        let start = std::ptr::with_exposed_provenance_mut(driver.make(["cuMemHostAlloc", "hipHostMalloc"], BYTES));
        // SAFETY: that many bytes were just allocated, and nothing frees them.
        let pinned: &mut [f32] = unsafe { std::slice::from_raw_parts_mut(start, SIDE * SIDE) };
        // Rows of 8 bytes are padded on the device, which takes the driver's other kind of copy.
        for shape in [[SIDE, SIDE], [SIDE * SIDE / 2, 2]] {
            pinned.fill(1.0);
            let uploaded = device.upload(pinned, shape)?;
            pinned.fill(2.0);
            assert_all(&uploaded, 1.0);
        }
        Ok(())
    });
}

#[test]
fn the_null_stream_serves_and_the_thread_keeps_its_own_device() {
    on_each_vendor(&[], |device, driver| {
        // SAFETY: the null stream always exists.
        let on_null = unsafe { device.on_raw_stream(std::ptr::null_mut()) }?;
        assert_all(&device.dequantize(&filled(&on_null, 3.0)?, Format::F32)?, 3.0);
        // A thread starts with no context in CUDA, and in HIP with device 0, which is not the emulated GPU.
        assert_eq!(driver.make(["cuCtxGetCurrent", "hipGetDevice"], 0), 0);
        Ok(())
    });
}
