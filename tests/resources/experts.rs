//! What loading and running a layer of experts holds.

use tilemul::checkpoint::StoredTensor;
use tilemul::{BackendKind, Checkpoint, Device, Format, Result};

use crate::devices::devices;
use crate::meter;

#[test]
fn a_stack_is_loaded_without_a_second_copy() -> Result<()> {
    let _turn = meter::alone();
    let (experts, rows, cols) = (64, 128, 1024);
    let blocks = vec![0; experts * rows * cols / 32 * 34];
    let model = Checkpoint::from_tensors([StoredTensor::new("exps", "Q8_0", &[experts, rows, cols], &blocks)?], None)?;
    for device in devices() {
        let load = |count| device.stack(model.read_experts(&["exps"; 2], 0..count)?).prepare(Format::BF16);
        load(1)?;
        meter::take_peak_heap();
        let (held, _stack) = (meter::heap(), load(experts)?);
        // The CPU's own memory is on the heap too.
        let own = if device.backend() == BackendKind::Cpu { 2 * blocks.len() } else { 0 };
        let peak = meter::take_peak_heap() - held;
        assert!(peak < own + blocks.len() / 3, "{device:?} held {peak} bytes, for a stack of {}", 2 * blocks.len());
    }
    Ok(())
}

#[test]
fn a_warm_layer_makes_no_new_room_for_its_hidden_values() -> Result<()> {
    let _turn = meter::alone();
    let (device, tokens, width) = (Device::new(BackendKind::Cpu)?, 256, 1024);
    let (x, logits) = (device.zeros(Format::F32, [tokens, 1])?, device.zeros(Format::F32, [tokens, 4])?);
    let (gate_up, down) = (device.zeros(Format::F32, [4, 2 * width, 1])?, device.zeros(Format::F32, [4, 1, width])?);
    let mut out = device.zeros(Format::F32, [tokens, 1])?;
    let mut added = || -> Result<usize> {
        let held = meter::heap();
        device.experts(&x, &gate_up, &down, device.route(&logits, 2)).run_into(&mut out)?;
        Ok(meter::heap().saturating_sub(held))
    };
    let (cold, warm, hidden_bytes) = (added()?, added()? + added()?, tokens * 2 * width * size_of::<f32>());
    assert!(cold >= hidden_bytes && warm < hidden_bytes / 4, "the heap grew by {cold}, and then by {warm}");
    Ok(())
}

#[test]
fn a_devices_room_for_routes_and_tiles_goes_with_it() -> Result<()> {
    let _turn = meter::alone();
    let multiply = |tokens, cols| -> Result<usize> {
        let device = Device::new(BackendKind::Cpu)?;
        let (x, experts) = (device.zeros(Format::F32, [tokens, 1])?, device.zeros(Format::F32, [2, cols, 1])?);
        let logits = device.zeros(Format::F32, [tokens, 2])?;
        device.matmul(&x, &experts).routed(device.route(&logits, 2)).run()?;
        Ok(meter::heap())
    };
    multiply(1, 1)?;
    let (before, during, after) = (meter::heap(), multiply(256, 1024)?, meter::heap());
    assert!(during > before + 2_000_000 && after < before + 20_000, "the heap held {before}, {during} and {after}");
    Ok(())
}
