//! What can't be joined or looked up. The conformance suite has what can.

use tilemul::{BackendKind, Checkpoint, Device, Format, Result};

use crate::support::{assert_refused, data};

#[test]
fn parts_that_would_change_value_are_not_joined() -> Result<()> {
    let device = Device::new(BackendKind::Cpu)?;
    let filled = |value: f32, format: Format| device.quantize(&device.upload(&[value; 128], [4, 32])?, format);
    let (part, tall) = (filled(1.0, Format::MXFP8)?, filled(1.0, Format::E4M3_128X128)?);
    assert_refused(device.join_rows(&[]), &["no tensors"]);
    assert_refused(device.join_rows(&[&part, &tall]), &["part 1 is e4m3-128x128", "part 0 is mxfp8"]);
    assert_refused(device.join_rows(&[&part, &part.slice_cols(0..16)?]), &["[4, 16]", "[4, 32]"]);
    assert_refused(device.join_rows(&[&part, &part.transpose()]), &["transposed"]);
    assert_refused(device.join_rows(&[&tall, &tall]), &["4 rows", "inside a block"]);
    assert_refused(Device::new(BackendKind::Cpu)?.join_rows(&[&part]), &["another device"]);
    let [small, large] = [filled(1.0, Format::NVFP4)?, filled(2.0, Format::NVFP4)?];
    assert_refused(device.join_rows(&[&small, &large]), &["different tensor scales"]);

    let model = Checkpoint::open(data("version1/formats.safetensors"))?;
    let reordered = device.upload_planes(&model.read("int4-g32-f16-zp/act-order")?)?;
    assert_refused(
        device.join_rows(&[&reordered, &device.zeros(reordered.format(), reordered.shape())?]),
        &["act-order"],
    );
    Ok(())
}

#[test]
fn only_rows_that_exist_are_looked_up() -> Result<()> {
    let device = Device::new(BackendKind::Cpu)?;
    let table = device.zeros(Format::MXFP4, [4, 32])?;
    assert_refused(device.dequantize_rows(&table, &[0, 4], Format::F32), &["row 4 is not within 4"]);
    assert_refused(device.dequantize_rows(&table.transpose(), &[0], Format::F32), &["transposed"]);
    assert_refused(device.dequantize_rows(&table, &[0], Format::MXFP8), &["not mxfp8"]);
    assert_eq!(device.dequantize_rows(&table, &[], Format::F16)?.shape(), [0, 32].into());
    Ok(())
}
