use tilemul::{Activation, ErrorKind, Format, HostTensor, Op, Plane, Result};

use crate::devices::devices;
use crate::{counting, cpu, refused, values};

#[test]
fn a_matmul_names_the_shapes_that_disagree() {
    let device = cpu();
    let (a, b) = (counting(&device, [2, 576]), counting(&device, [3, 576]));
    refused(device.matmul(&a, &counting(&device, [3, 512])).run(), "A has K = 576 but B has K = 512");
    let stacks = [2, 3].map(|batch| counting(&device, [batch, 1, 4]));
    refused(device.matmul(&stacks[0], &stacks[1]).run(), "A is a stack of 2 but B of 3");
    let call = device.matmul(&a, &b);
    refused(call.bias(&counting(&device, [1, 2])).run(), "the bias is [1, 2], but the product needs [1, 3]");
    refused(call.add_matrix(&counting(&device, [3, 2])).run(), "C is [3, 2]");
    refused(call.run_into(&mut counting(&device, [3, 2])), "the product is [2, 3], but the output is [3, 2]");
    refused(call.run_into(&mut counting(&device, [3, 2]).transpose()), "transposed");
}

#[test]
fn a_matmul_refuses_types_that_make_no_sense() -> Result<()> {
    let device = cpu();
    let (floats, bytes) = (counting(&device, [2, 2]), device.zeros(Format::INT8, [2, 2])?);
    let (call, exact) = (device.matmul(&floats, &floats), device.matmul(&bytes, &bytes));
    refused(call.output(Format::I32).run(), "only int8 x int8");
    refused(call.output(Format::MXFP8).run(), "can't be mxfp8");
    refused(call.output(Format::INT8).run(), "not int8");
    refused(call.output(Format::F16).run_into(&mut counting(&device, [2, 2])), "f16 was asked for");
    refused(call.f16_sums().run(), "f16 x f16");
    refused(call.add_matrix(&bytes).run(), "C is int8");
    refused(exact.alpha(2.0).run(), "no alpha");
    refused(exact.activation(Activation::Relu).run(), "no activation");
    refused(exact.add_matrix(&floats).run(), "takes only i32");
    let sums = exact.run()?;
    refused(device.matmul(&sums, &bytes).run(), "can't be an operand");
    refused(device.prepare(&sums).run(), "can't be a weight");
    Ok(())
}

#[test]
fn an_output_that_overlaps_an_input_is_refused_and_untouched() -> Result<()> {
    for device in devices() {
        let (whole, other) = (counting(&device, [4, 2]), counting(&device, [2, 2]));
        let (input, mut out) = (whole.slice_rows(0..2)?, whole.slice_rows(1..3)?);
        refused(device.matmul(&input, &other).run_into(&mut out), "overlaps A");
        refused(device.matmul(&other, &input.transpose()).run_into(&mut out), "overlaps B");
        refused(device.matmul(&other, &other).add_matrix(&input).run_into(&mut out), "overlaps C");
        refused(device.matmul(&other, &other).bias(&whole.slice_rows(2..3)?).run_into(&mut out), "overlaps the bias");
        assert_eq!(values(&whole), values(&counting(&device, [4, 2])));

        let mut cast = device.cast(&other, Format::F32).allocate()?;
        let written = cast.row()?.clone();
        refused(device.cast(&written, Format::F32).run_into(&mut cast), "overlaps the input");
    }
    Ok(())
}

#[test]
fn every_call_refuses_a_tensor_from_another_device() -> Result<()> {
    let others = devices();
    for (device, other) in devices().iter().flat_map(|device| others.iter().map(move |other| (device, other))) {
        let (ours, theirs) = (counting(device, [1, 1]), counting(other, [1, 1]));
        let (matmul, cast) = (device.matmul(&ours, &ours), device.cast(&ours, Format::MXFP8));
        refused(device.matmul(&theirs, &ours).run(), "A belongs to another device");
        refused(device.matmul(&ours, &theirs).run(), "B belongs to another device");
        refused(device.matmul(&ours, &other.prepare(&theirs).run()?).run(), "B belongs to another device");
        refused(matmul.bias(&theirs).run(), "the bias belongs to another device");
        refused(matmul.add_matrix(&theirs).run(), "C belongs to another device");
        refused(matmul.run_into(&mut theirs.clone()), "the output belongs to another device");
        refused(device.cast(&theirs, Format::MXFP8).run(), "the input belongs to another device");
        refused(cast.op(Op::DGelu).grad(&theirs).run(), "the grad belongs to another device");
        refused(cast.skip_if(&other.zeros(Format::I32, [1, 1])?).run(), "the skip flag belongs to another device");
        refused(cast.run_into(&mut other.cast(&theirs, Format::MXFP8).allocate()?), "another device");
        refused(device.quantize(&theirs, Format::MXFP8), "another device");
        refused(device.dequantize(&theirs, Format::F32), "another device");
        refused(device.dequantize_rows(&theirs, &[0], Format::F32), "another device");
        refused(device.join_rows(&[&ours, &theirs]), "another device");
        refused(device.prepare(&theirs).run(), "another device");
    }
    Ok(())
}

#[test]
fn transfers_check_sizes_and_types() -> Result<()> {
    let device = cpu();
    refused(device.upload(&[0.0_f32; 5], [2, 3]), "needs 6 values, but 5");
    refused(HostTensor::new(Format::MXFP8, [1, 32], [(Plane::Codes, vec![0; 32])]), "[Codes, Scale]");
    refused(HostTensor::new(Format::F16, [1, 3], [(Plane::Codes, vec![0; 5])]), "needs 6 bytes");
    let floats = counting(&device, [2, 32]);
    let quantized = device.quantize(&floats, Format::MXFP8)?;
    refused(floats.to_vec::<i32>(), "is f32, not i32");
    refused(quantized.to_vec::<f32>(), "dequantize it");
    refused(quantized.transpose().to_planes(), "transpose it back");
    refused(device.quantize(&quantized, Format::MXFP4), "not mxfp8");
    refused(device.dequantize(&quantized, Format::INT8), "not int8");
    Ok(())
}

#[test]
fn a_view_stays_within_its_tensor_and_off_its_blocks() -> Result<()> {
    let device = cpu();
    let (matrix, arena) = (counting(&device, [4, 6]), counting(&device, [1, 10]));
    let quantized = device.zeros(Format::MXFP4, [2, 64])?;
    refused(matrix.slice_rows(2..5), "not within 4");
    refused(matrix.transpose().slice_cols(0..6), "not within 4");
    refused(matrix.slice_batch(1..usize::MAX), "not within 1");
    refused(quantized.slice_cols(16..64), "inside a block of 32");
    refused(quantized.slice_cols(0..33), "split a byte");
    refused(matrix.as_matrix([2, 2], 2), "only one row");
    refused(arena.as_matrix([2, 4], 3), "less than the width");
    refused(arena.as_matrix([3, 3], 4), "does not fit in 10");
    refused(arena.as_matrix([2, 1], usize::MAX), "longer than the limit");
    Ok(())
}

#[test]
fn a_pin_is_checked_when_set_and_when_planned() -> Result<()> {
    let device = cpu();
    refused(device.pinned("colour", "red"), "a plan's fields are");
    refused(device.pinned("block", "64x64"), "MxNxK");
    refused(device.pinned("stages", "0"), "from 1 to");
    let a = counting(&device, [2, 2]);
    assert_eq!(device.pinned("stages", "3")?.matmul(&a, &a).run().unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}
