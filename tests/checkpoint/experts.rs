//! A layer's experts as one stack.

use safetensors::Dtype;
use serde_json::json;
use tilemul::checkpoint::StoredTensor;
use tilemul::{BackendKind, Checkpoint, Device, Format, HostTensor, Plane, Result, Routing, Tensor, Weight, f16};

use crate::devices::devices;
use crate::support::{Quantized, Sample, Stored, assert_refused, random_bytes, samples, values};

const NAMES: [&str; 2] = ["experts.*.gate.weight", "experts.*.up.weight"];

fn cpu() -> Device {
    Device::new(BackendKind::Cpu).unwrap()
}

fn decoded(device: &Device, stack: &Tensor) -> Result<Vec<f32>> {
    device.dequantize(stack, Format::F32)?.to_vec()
}

/// The values of each matrix of `weight`, by multiplying with the identity.
fn multiplied_out(device: &Device, weight: &dyn Weight, k: usize) -> Result<Vec<f32>> {
    let identity: Vec<f32> = (0..k * k).map(|at| f32::from(at % (k + 1) == 0)).collect();
    device.matmul(&device.upload(&identity, [k, k])?, weight).run()?.transpose().to_vec()
}

/// Three experts in nvfp4, with the tensor scale that `factor` gives each expert and part.
fn nvfp4(factor: impl Fn(usize, usize) -> f32) -> Sample {
    let mut tensors = Vec::new();
    for (id, part) in (0..3).flat_map(|id| [(id, 0), (id, 1)]) {
        let name = NAMES[part].replace('*', &id.to_string());
        let mut weight =
            Quantized::new([&name, &format!("{name}_scale")], [Dtype::U8, Dtype::F8_E4M3], &[5, 32], [1, 16]);
        weight.codes.bytes.rotate_left(2 * id + part);
        tensors.extend([
            weight.codes,
            weight.scale,
            Stored::floats(&format!("{name}_scale_2"), &[], &[factor(id, part)]),
        ]);
    }
    Sample { tensors, settings: json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" }) }
}

fn each_in_turn(model: &Checkpoint, names: &[&str], ids: &[usize]) -> Result<Vec<f32>> {
    let names = ids.iter().flat_map(|id| names.iter().map(move |name| name.replace('*', &id.to_string())));
    Ok(names.map(|name| values(model, &name)).collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn some_experts_join_their_gate_and_up_and_keep_their_tensor_scales() -> Result<()> {
    let sample = nvfp4(|id, _| 0.25 * (1 << id) as f32);
    let model = sample.import()?;
    let expected = each_in_turn(&model, &NAMES, &[2, 0])?;
    for device in devices() {
        let stack = || model.read_experts(&NAMES, [2, 0]).map(|experts| device.stack(experts));
        let (stored, prepared) = (stack()?.run()?, stack()?.prepare(Format::BF16)?);
        assert_eq!(
            (stored.shape(), prepared.shape(), prepared.format()),
            ([2, 10, 32].into(), stored.shape(), Format::NVFP4)
        );
        assert_eq!(decoded(&device, &stored)?, expected, "{device:?}");
        assert_eq!(multiplied_out(&device, &prepared, 32)?, expected, "{device:?}");
    }
    Ok(())
}

#[test]
fn a_scale_for_each_projection_becomes_one_for_each_row() -> Result<()> {
    let tensors = (0..4).flat_map(|index| {
        let name = NAMES[index % 2].replace('*', &(index / 2).to_string());
        [
            Stored::filled(&name, Dtype::F8_E4M3, &[1, 2]),
            Stored::floats(&format!("{name}_scale"), &[], &[index as f32 + 1.0]),
        ]
    });
    let (device, sample) = (cpu(), Sample { tensors: tensors.collect(), settings: json!({ "quant_method": "fp8" }) });
    let stack = device.stack(sample.import()?.read_experts(&NAMES, 0..2)?).run()?;
    assert_eq!(stack.format().to_string(), "e4m3-row");
    assert_eq!(decoded(&device, &stack)?, [1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0]);
    Ok(())
}

#[test]
fn every_sample_with_a_stack_gives_its_matrices() -> Result<()> {
    let (device, mut stacks) = (cpu(), 0);
    for folder in samples() {
        let Ok(model) = Checkpoint::open(&folder) else { continue };
        for info in model.tensors().filter(|info| info.dims().len() == 3 && model.can_read(info.name())) {
            let (count, whole) = (info.dims()[0], values(&model, info.name())?);
            let stack = device.stack(model.read_experts(&[info.name()], (0..count).rev())?).run()?;
            let reversed: Vec<&[f32]> = whole.chunks(whole.len() / count).rev().collect();
            assert_eq!(decoded(&device, &stack)?, reversed.concat(), "{}", folder.display());
            stacks += 1;
        }
    }
    assert!(stacks >= 2, "{stacks}");
    Ok(())
}

#[test]
fn gguf_stacks_join_and_biases_lie_side_by_side() -> Result<()> {
    let mut blocks = random_bytes(2 * 6 * 18);
    blocks.chunks_mut(18).for_each(|block| block[..2].copy_from_slice(&f16::ONE.to_le_bytes()));
    let bias: Vec<u8> = (0..6_u8).flat_map(|value| f32::from(value).to_le_bytes()).collect();
    let tensors = [
        StoredTensor::new("gate_exps.weight", "Q4_0", &[3, 2, 32], &blocks[..108])?,
        StoredTensor::new("up_exps.weight", "Q4_0", &[3, 2, 32], &blocks[108..])?,
        StoredTensor::new("gate_exps.bias", "F32", &[3, 2], &bias)?,
    ];
    let (device, model) = (cpu(), Checkpoint::from_tensors(tensors, None)?);
    let names = ["gate_exps.weight", "up_exps.weight"];
    let [gate, up] = [values(&model, names[0])?, values(&model, names[1])?];
    let stack = device.stack(model.read_experts(&names, 1..3)?).run()?;
    assert_eq!(decoded(&device, &stack)?, [&gate[64..128], &up[64..128], &gate[128..], &up[128..]].concat());

    let biases = device.stack(model.read_experts(&["gate_exps.bias"; 2], [2, 1])?).run()?;
    assert_eq!(
        (biases.shape(), biases.to_vec::<f32>()?),
        ([2, 1, 4].into(), vec![4.0, 5.0, 4.0, 5.0, 2.0, 3.0, 2.0, 3.0])
    );
    assert_refused(model.read_experts(&names, 0..4), &["gate_exps.weight", "has no expert 3"]);
    assert_refused(model.read_experts(&[names[0], "gate_exps.bias"], 0..3), &["can't be joined"]);
    Ok(())
}

#[test]
fn a_stack_stored_by_columns_is_turned() -> Result<()> {
    let bytes: Vec<u8> = (0..12_u8).flat_map(|value| f32::from(value).to_le_bytes()).collect();
    let model = Checkpoint::from_tensors([StoredTensor::new("down", "F32", &[2, 2, 3], &bytes)?], None)?;
    for device in devices() {
        let stack = |names: &[&str]| model.read_experts(names, 1..2).map(|experts| device.stack(experts).transposed());
        let expected = [6.0, 9.0, 7.0, 10.0, 8.0, 11.0];
        assert_eq!(stack(&["down"])?.run()?.to_vec::<f32>()?, expected);
        assert_eq!(multiplied_out(&device, &stack(&["down"])?.prepare(Format::F32)?, 2)?, expected);
        assert_refused(stack(&["down"; 2])?.run(), &["transposed", "can't be joined"]);
    }
    Ok(())
}

#[test]
fn experts_that_differ_are_named() -> Result<()> {
    let (device, mut sample) = (cpu(), nvfp4(|id, part| if (id, part) == (1, 1) { 2.0 } else { 1.0 }));
    sample.tensors.extend(
        [("experts.3.gate.weight", [5, 32]), ("plain", [5, 32])]
            .map(|(name, dims)| Stored::filled(name, Dtype::BF16, &dims)),
    );
    let model = sample.import()?;
    assert_refused(device.stack(model.read_experts(&NAMES, 0..3)?).run(), &["matrix 1", "tensor scales", "two stacks"]);
    assert_eq!(
        decoded(&device, &device.stack(model.read_experts(&NAMES[1..], 0..3)?).run()?)?,
        each_in_turn(&model, &NAMES[1..], &[0, 1, 2])?
    );
    assert_refused(model.read_experts(&NAMES, 0..4), &["experts.0.gate.weight (nvfp4", "experts.3.gate.weight (bf16"]);
    assert_refused(model.read_experts(&NAMES[1..], 0..), &["no tensor named \"experts.3.up.weight\""]);
    assert_refused(model.read_experts(&NAMES, 0..0), &["at least one"]);
    assert_refused(model.read_experts(&["experts.0.up.weight"], 0..1), &["no matrix or bias for each expert"]);

    let ordered = |order: [u32; 2]| {
        let planes = [
            (Plane::Codes, vec![1, 2]),
            (Plane::Scale, vec![0; 4]),
            (Plane::Perm, bytemuck::cast_slice(&order).to_vec()),
        ];
        Ok(vec![HostTensor::new(Format::INT8_ROW, [1, 2], planes)?])
    };
    let shared = device.stack([[1, 0]; 2].into_iter().map(ordered)).run()?.to_planes()?;
    assert_eq!(shared.plane(Plane::Perm)?, bytemuck::cast_slice::<u32, u8>(&[1, 0]));
    let unlike = [model.read("plain"), model.read("experts.0.up.weight")].map(|matrix| Ok(vec![matrix?]));
    assert_refused(device.stack(unlike.into_iter()).run(), &["matrix 1 of the stack is nvfp4", "the first is bf16"]);
    Ok(())
}

/// Three experts `[1, 3]` whose values are 1 to 9. One is in its own order, which no plane then states.
fn in_act_orders() -> impl ExactSizeIterator<Item = Result<Vec<HostTensor<'static>>>> {
    [[0u32, 1, 2], [2, 0, 1], [1, 0, 2]].into_iter().enumerate().map(|(expert, order)| {
        let codes = order.map(|col| 3 * expert as u8 + col as u8 + 1).to_vec();
        let perm = (expert > 0).then(|| (Plane::Perm, bytemuck::cast_slice(&order).to_vec()));
        let planes = [(Plane::Codes, codes), (Plane::Scale, 1f32.to_le_bytes().to_vec())].into_iter().chain(perm);
        Ok(vec![HostTensor::new(Format::INT8_ROW, [1, 3], planes)?])
    })
}

#[test]
fn each_expert_keeps_its_own_act_order() -> Result<()> {
    let values: Vec<f32> = (1..=9_u8).map(f32::from).collect();
    for device in devices() {
        let (stored, prepared) =
            (device.stack(in_act_orders()).run()?, device.stack(in_act_orders()).prepare(Format::F32)?);
        assert_eq!(decoded(&device, &stored)?, values);
        assert_eq!(decoded(&device, &stored.slice_batch(1..3)?)?, values[3..]);
        assert_eq!(multiplied_out(&device, &prepared.slice_batch(2..3)?, 3)?, values[6..]);
        let (x, ids) = (device.upload(&[100.0_f32, 10.0, 1.0], [1, 3])?, device.upload(&[2, 0, 1], [1, 3])?);
        assert_eq!(
            device.matmul(&x, &prepared).routed(Routing::ids(&ids)).run()?.to_vec::<f32>()?,
            [789.0, 123.0, 456.0]
        );

        let second = stored.slice_batch(1..2)?;
        assert_eq!(second.to_planes()?, in_act_orders().nth(1).unwrap()?[0]);
        assert_refused(stored.to_planes(), &["act-order", "slice_batch"]);
        assert_refused(device.prepare(&second).run_into(&mut prepared.slice_batch(2..3)?), &["part of a stack"]);
        assert_refused(
            device.stack(in_act_orders()).run_into(&mut device.zeros(Format::INT8_ROW, [3, 1, 3])?),
            &["matrix 1", "act-order"],
        );
        device.stack(in_act_orders()).prepare_into(&mut prepared.clone())?;
        assert_eq!(multiplied_out(&device, &prepared, 3)?, values);
    }
    Ok(())
}

#[test]
fn a_stack_fills_part_of_another_and_unprepares_into_one() -> Result<()> {
    let sample = nvfp4(|id, _| 0.25 * (1 << id) as f32);
    let model = sample.import()?;
    let expected = each_in_turn(&model, &NAMES, &[1, 2, 0])?;
    for device in devices() {
        let stack = |ids: &[usize]| model.read_experts(&NAMES, ids.to_vec()).map(|experts| device.stack(experts));
        let (stored, prepared) = (stack(&[1; 3])?.run()?, stack(&[1; 3])?.prepare(Format::BF16)?);
        stack(&[2, 0])?.run_into(&mut stored.slice_batch(1..3)?)?;
        stack(&[2, 0])?.prepare_into(&mut prepared.slice_batch(1..3)?)?;
        let mut back = device.zeros(Format::NVFP4, [3, 10, 32])?;
        device.unprepare_into(&prepared, &mut back)?;
        assert_eq!([decoded(&device, &stored)?, decoded(&device, &back)?], [&expected[..]; 2], "{device:?}");

        assert_refused(stack(&[0])?.run_into(&mut back), &["has 1 matrices", "output has 3"]);
        assert_refused(stack(&[0])?.run_into(&mut device.zeros(Format::MXFP4, [10, 32])?), &["output are mxfp4"]);
        assert_refused(device.unprepare_into(&prepared, &mut back.slice_batch(0..2)?), &["the output is"]);

        let whole = device.upload(&[9.0_f32; 8], [2, 4])?;
        let turned = device.upload(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?.transpose();
        device.unprepare_into(&device.prepare(&turned).run()?, &mut whole.slice_cols(1..3)?.transpose())?;
        assert_eq!(whole.to_vec::<f32>()?, [9.0, 1.0, 2.0, 9.0, 9.0, 3.0, 4.0, 9.0]);
    }
    Ok(())
}
