//! tilemul inside an engine that owns its CUDA stream and buffers, and replays a graph for each token.

mod engine;
#[cfg(test)]
mod tests;

use engine::{Buffer, Engine};
use tilemul::{BackendKind, Device, Format, Plane, Region, Tensor, bf16};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const N: usize = 256;
const K: usize = 2048;
const MOST_ROWS: usize = 16;

fn region(buffer: Buffer) -> Region {
    // SAFETY: the engine never frees a buffer, and uses each only on the stream that it gives to tilemul.
    unsafe { Region::from_raw(buffer.address, buffer.bytes) }
}

/// One of the engine's buffers, and the same memory as a tensor.
fn share(engine: &Engine, device: &Device, format: Format, [rows, cols]: [usize; 2]) -> Outcome<(Buffer, Tensor)> {
    let buffer = engine.allocate((rows * cols) as u64 * format.bits_per_weight([rows, cols]) as u64 / 8)?;
    Ok((buffer, device.wrap(format, [rows, cols], [(Plane::Codes, region(buffer))])?))
}

fn on_engine_stream(engine: &Engine) -> Outcome<Device> {
    // SAFETY: the stream is of the first GPU's primary context, and is never destroyed.
    Ok(unsafe { Device::new(BackendKind::Cuda)?.on_raw_stream(engine.stream.cast()) }?)
}

fn main() -> Outcome {
    // This fails with a reason where there is no driver, while cudarc would panic.
    Device::new(BackendKind::Cuda)?;
    let engine = Engine::start()?;
    let device = on_engine_stream(&engine)?;

    let weight = device.quantize(&device.upload(&vec![0.5_f32; N * K], [N, K])?, Format::INT4_G128)?;
    let weight = device.prepare(&weight).run()?;
    let (input, x) = share(&engine, &device, Format::BF16, [MOST_ROWS, K])?;
    let (output, y) = share(&engine, &device, Format::F32, [MOST_ROWS, N])?;

    device.matmul(&x, &weight).output(Format::F32).warm_up(1..=MOST_ROWS)?;
    device.set_workspace(region(engine.allocate(device.workspace_bytes()?)?))?;

    let (token, mut logits) = (x.slice_rows(0..1)?, y.slice_rows(0..1)?);
    let (decode, recorded) = engine.capture(|| device.matmul(&token, &weight).run_into(&mut logits))?;
    recorded?;
    for value in [1.0, 2.0, 3.0] {
        engine.write(input, &[bf16::from_f32(value); K])?;
        // SAFETY: the device and the weight are alive, and so are the engine's buffers.
        unsafe { engine.replay(&decode) }?;
        let logits = &engine.read::<f32>(output)?[..N];
        println!("{K} times {value} times 0.5 is {}", logits[0]);
        assert!(logits.iter().all(|&logit| logit == K as f32 * value * 0.5));
    }
    Ok(())
}
