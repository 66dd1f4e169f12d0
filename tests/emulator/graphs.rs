//! Calls that the caller captures into a graph.

use tilemul::{ErrorKind, Format, Op, bf16};

use super::engine::{BYTES, SIDE, assert_all, filled, kind, on_each_vendor, wrapped};

#[test]
fn a_graph_replays_calls_on_the_callers_stream_and_memory() {
    on_each_vendor(&[], |device, driver| {
        let stream = driver.stream();
        // SAFETY: the stream is never destroyed.
        let device = unsafe { device.on_raw_stream(stream) }?;
        let (ones, mut sum) = (filled(&device, 1.0)?, wrapped(&device, &driver.allocate(BYTES))?);
        device.matmul(&ones, &ones).run_into(&mut sum)?;
        let graph = driver.capture(stream, || device.matmul(&ones, &ones).accumulate().run_into(&mut sum))?;
        assert_all(&sum, 16.0);
        (0..3).for_each(|_| driver.replay(graph, stream));
        assert_all(&sum, 64.0);
        Ok(())
    });
}

#[test]
fn another_stream_may_share_a_captures_inputs_but_not_its_results() {
    on_each_vendor(&[], |other, driver| {
        let stream = driver.stream();
        // SAFETY: the stream is never destroyed.
        let capturing = unsafe { other.on_raw_stream(stream) }?;
        let (mut ones, mut product) = (filled(&capturing, 1.0)?, filled(&other, 0.0)?);
        let x = other.upload(&[bf16::ONE; SIDE * SIDE], [SIDE, SIDE])?;
        capturing.synchronize()?;
        let graph = driver.capture(stream, || {
            capturing.matmul(&ones, &ones).run_into(&mut product)?;
            let twos = other.dequantize(&filled(&capturing, 2.0)?, Format::F32)?;
            assert_all(&other.matmul(&ones, &twos).run()?, 32.0);
            // The first makes the table that the second uses.
            capturing.activate(&x, Op::Gelu).run()?;
            other.activate(&x, Op::Gelu).run()?;
            let too_early = [
                kind(product.to_vec::<f32>()),
                kind(other.matmul(&product, &twos).run()),
                kind(other.matmul(&twos, &twos).run_into(&mut ones)),
            ];
            assert_eq!(too_early, [Some(ErrorKind::InvalidInput); 3]);
            Ok(())
        })?;
        driver.replay(graph, stream);
        assert_all(&product, 16.0);
        Ok(())
    });
}

#[test]
fn a_tensor_that_is_dropped_in_a_capture_after_its_handle_still_serves_the_graph() {
    on_each_vendor(&[], |device, driver| {
        let (stream, ones, mut product) = (driver.stream(), filled(&device, 1.0)?, filled(&device, 0.0)?);
        // SAFETY: the stream is never destroyed.
        let handle = || unsafe { device.on_raw_stream(stream) };
        let graph = driver.capture(stream, || {
            let between = handle()?.matmul(&ones, &ones).run()?;
            handle()?.matmul(&between, &ones).run_into(&mut product)
        })?;
        // This carries out any free that is waiting.
        driver.free_bytes();
        driver.replay(graph, stream);
        handle()?.synchronize()?;
        assert_all(&product, 256.0);
        Ok(())
    });
}
