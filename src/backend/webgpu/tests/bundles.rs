//! How recordings are submitted.

use crate::backend::downcast;
use crate::backend::webgpu::stream::WebGpuStream;
use crate::cache::lock;
use crate::{BackendKind, Device, Format, Result, Tensor};

fn submissions(device: &Device) -> Result<usize> {
    Ok(lock(&downcast::<WebGpuStream>(device.stream())?.queue).in_flight())
}

#[test]
fn a_replay_is_one_submission_and_outlives_its_workspace() -> Result<()> {
    let device = Device::new(BackendKind::WebGpu)?.pinned("split_k", "2")?;
    let (ones, mut total) = (device.upload(&[1.0_f32; 512], [1, 512])?, device.zeros(Format::F32, [1, 1])?);
    let add_to = |total: &mut Tensor| device.matmul(&ones, &ones).accumulate().run_into(total);
    let recording = device.record(|| (0..200).try_for_each(|_| add_to(&mut total)))?;
    let taller = device.zeros(Format::F32, [100, 512])?;
    device.matmul(&taller, &taller).run()?;
    device.flush()?;

    let before = submissions(&device)?;
    recording.replay()?;
    assert_eq!(submissions(&device)?, before + 1);
    device.write(&mut total, &[1.0_f32])?;
    add_to(&mut total)?;
    recording.replay()?;
    drop(recording);
    assert_eq!(total.to_vec::<f32>()?, [1.0 + 201.0 * 512.0]);
    Ok(())
}
