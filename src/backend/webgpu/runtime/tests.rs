//! What only the backend's insides can bring about. These pass without an adapter.

use super::stream::WebGpuStream;
use crate::backend::downcast;
use crate::{BackendKind, Device, ErrorKind, Format, Result};

#[test]
fn a_lost_device_fails_every_later_call() -> Result<()> {
    let Ok(device) = Device::new(BackendKind::WebGpu) else { return Ok(()) };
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
