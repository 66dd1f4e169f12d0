//! A plan has its own kernel's fields alone, and a pin rules out the kernels that lack its field.

use tilemul::tools::Case;
use tilemul::{BackendKind, Device, ErrorKind, Hardware};

use crate::{plan, text};

const LARGE: &str = "bf16:bf16:4096x4096x4096";

fn hardware(name: &str) -> Hardware {
    if name == "cpu" {
        Device::new(BackendKind::Cpu).unwrap().hardware().clone()
    } else {
        Hardware::named(name).unwrap()
    }
}

#[test]
fn the_documented_pins_are_honoured() {
    let pins = "family=tiled family=stream a_k1=8 unprepared,b_k1=8 scheduler=interwave store=direct
        block=128x128x64,split_k=4 trans-b,stages=3";
    for (name, pins) in ["a100", "h100"].into_iter().flat_map(|name| pins.split_whitespace().map(move |p| (name, p))) {
        let plan = plan(&format!("{LARGE},{pins}"), &hardware(name));
        for (field, value) in pins.split(',').filter_map(|pin| pin.split_once('=')) {
            assert_eq!(text(&plan[field]), value, "{pins} on {name}");
        }
    }
    // On Hopper, only a quantized weight is prepared as fragments.
    for (name, case) in [("a100", LARGE), ("h100", "bf16:int4-g128:4096x4096x4096")] {
        assert_eq!(plan(&format!("{case},b_route=direct"), &hardware(name))["b_route"], "direct");
    }
}

#[test]
fn a_pin_passes_over_a_kernel_that_lacks_its_field() {
    for (name, case, pin, usual) in [
        ("h100", LARGE, "b_route=shared", "persistent"),
        ("webgpu-baseline", "f16:f16:1x4096x4096", "stages=1", "stream"),
    ] {
        assert_eq!(plan(case, &hardware(name))["family"], usual);
        assert_eq!(plan(&format!("{case},{pin}"), &hardware(name))["family"], "tiled");
    }
}

#[test]
fn a_refusal_names_the_kernel_and_the_field_that_it_lacks() {
    for (name, case, pins, reason) in [
        ("a100", LARGE, "cluster=1", "the mma kernel has no field cluster"),
        ("h100", LARGE, "family=tiled,cluster=2", "the mma kernel has no field cluster"),
        ("h100", LARGE, "family=persistent,a_k1=64", "the persistent kernel has no field a_k1"),
        ("webgpu-baseline", LARGE, "family=stream,stages=1", "the stream shader has no field stages"),
        ("webgpu-baseline", LARGE, "a_k1=2", "no kernel for this call has that a_k1"),
        ("webgpu-baseline", "gelu:row:256x256", "window=16", "the shader has no field window"),
        ("cpu", LARGE, "split_k=1", "the CPU's panel kernel has no field split_k"),
        ("cpu", "gelu:row:256x256", "warps=4", "the CPU's cast has no field warps"),
    ] {
        let refusal = format!("{case},{pins}").parse::<Case>().unwrap().report(&hardware(name)).unwrap_err();
        assert!(refusal.kind() == ErrorKind::Unsupported && refusal.to_string().ends_with(reason), "{refusal}");
    }
}

#[test]
fn one_op_ignores_the_pins_of_another() {
    for (case, pin) in [(LARGE, "warps=4"), ("gelu:row:256x256", "stages=3")] {
        assert_eq!(plan(&format!("{case},{pin}"), &hardware("h100")), plan(case, &hardware("h100")));
    }
}
