//! NVRTC's output for each architecture.

use std::sync::LazyLock;

use super::rtc::Rtc;
use super::{Kernel, ROUTED_CASES, TALL_ROUTED_CASES, check_cases, check_each, listing, number_after};

pub static NVRTC: LazyLock<Rtc> = LazyLock::new(|| Rtc::open("libnvrtc.so.13", "nvrtc", "CUBIN"));

/// A kernel's machine code, which has no spills, and whose `wgmma`s overlap.
pub struct Sass(String);

impl Sass {
    pub fn new(kernel: &Kernel, architecture: &str) -> Self {
        let options = format!("--gpu-architecture={architecture} --std=c++17 --ptxas-options=-v");
        let (cubin, log) = NVRTC.compile(&kernel.source, &options);
        let spills: Vec<&str> = log.lines().filter(|line| line.contains("spill stores")).collect();
        let is_clean = !spills.is_empty() && spills.iter().all(|line| line.contains(", 0 bytes spill stores"));
        assert!(is_clean, "{} spills for {architecture}: {log}", kernel.name);
        let serializes = log.contains("wgmma.mma_async instructions are serialized");
        assert!(!serializes, "{} waits for each wgmma: {log}", kernel.name);
        check_occupancy(kernel, architecture, &log);
        Self(listing("nvdisasm", "--print-code", &cubin))
    }

    /// How many instructions start with `opcode`.
    pub fn count(&self, opcode: &str) -> usize {
        self.0.matches(&format!(" {opcode}")).count()
    }
}

/// That the blocks which the plan counts on fit a multiprocessor, as NVIDIA's programming guide describes one.
fn check_occupancy(kernel: &Kernel, architecture: &str, log: &str) {
    let (entry, threads, shared_bytes) = match kernel.field("family").as_str() {
        "persistent" => return,
        "" => ("cast", 32 * kernel.constant("WARPS"), 0),
        "vector" => {
            let parts = if kernel.source.contains("PAIRING = Pairing::Apart") { 2 } else { 1 };
            ("matmul", parts * kernel.constant("BLOCK_K") / 8, kernel.constant("SHARED_BYTES"))
        }
        _ => {
            let slices = kernel.constant("BLOCK_K") / kernel.constant("WARP_K");
            ("matmul", slices * kernel.constant("TEAM_THREADS"), kernel.constant("SHARED_BYTES"))
        }
    };
    let (most_threads, shared_kib, reserved_bytes) = match architecture {
        "sm_75" => (1024, 64, 0),
        "sm_80" => (2048, 164, 1024),
        "sm_90a" | "sm_100a" => (2048, 228, 1024),
        _ => (1536, 100, 1024),
    };
    let registers = number_after(&log[log.find(&format!("entry function '{entry}'")).unwrap()..], "Used");
    let (name, blocks) = (&kernel.name, kernel.constant("RESIDENT_BLOCKS"));
    assert!(blocks * threads <= most_threads, "{name}: {blocks} blocks of {threads} threads");
    assert!(blocks * threads * registers.next_multiple_of(8) <= 1 << 16, "{name}: {registers} registers");
    assert!(blocks * (shared_bytes + reserved_bytes) <= shared_kib << 10, "{name}: too much shared memory");
}

/// What an instruction of the plan compiles to.
fn opcode(instruction: &str, architecture: &str) -> &'static str {
    match instruction {
        "fma.f32" => "FFMA",
        "m16n8k16.f16" | "m16n8k16.f16.fp8" => "HMMA.16816.F32 ",
        "m16n8k16.f16.f16" => "HMMA.16816.F16 ",
        "m16n8k16.bf16" => "HMMA.16816.F32.BF16",
        "m16n8k32.s8" => "IMMA.16832.S8.S8",
        "m16n8k32.fp8" if matches!(architecture, "sm_89" | "sm_120a" | "sm_121a") => "QMMA.16832",
        "m16n8k32.fp8" => "HMMA.16816",
        "m16n8k8.f16" | "m16n8k8.f16.fp8" => "HMMA.1688.F32 ",
        "m16n8k8.f16.f16" => "HMMA.1688.F16 ",
        "m8n8k16.s8" => "IMMA.8816.S8.S8",
        "m16n8k32.mxfp8" => "QMMA.SF.16832",
        "m16n8k64.mxfp4" => "OMMA.SF.16864.F32.E2M1.E2M1.E8",
        "m16n8k64.nvfp4" => "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3",
        "wgmma.f16" | "wgmma.bf16" => "HGMMA",
        "wgmma.s8" => "IGMMA",
        "wgmma.fp8" => "QGMMA",
        _ => panic!("{instruction} has no opcode here"),
    }
}

fn check(device: &str, architecture: &str, case: &str) -> Kernel {
    let kernel = Kernel::new(device, case);
    let (sass, instruction) = (Sass::new(&kernel, architecture), kernel.field("instruction"));
    let needed = match kernel.field("family").as_str() {
        "" => vec!["LDG.E.128"],
        "persistent" => vec![opcode(&instruction, architecture), "UTMALDG"],
        "vector" => vec![opcode(&instruction, architecture), "ACQBULK"],
        _ if architecture == "sm_75" => vec![opcode(&instruction, architecture), "LDG.E.128", "STS.128"],
        _ => vec![opcode(&instruction, architecture), "LDGSTS.E.BYPASS.LTC128B.128"],
    };
    for opcode in needed {
        assert!(sass.count(opcode) > 0, "{} has no {opcode} for {architecture}", kernel.name);
    }
    kernel
}

fn compiles(index: usize, device: &str, architecture: &str) {
    check_cases(index, |case| drop(check(device, architecture, case)));
}

#[test]
fn sm_80() {
    compiles(0, "a100", "sm_80");
}

#[test]
fn sm_89() {
    compiles(1, "rtx4090", "sm_89");
}

#[test]
fn sm_90a() {
    compiles(2, "h100", "sm_90a");
}

#[test]
fn sm_100a() {
    compiles(3, "b200", "sm_100a");
}

#[test]
fn sm_120a() {
    compiles(4, "rtx5090", "sm_120a");
}

#[test]
#[ignore = "`tests/run full` runs it"]
fn sm_121a() {
    compiles(0, "rtx5090", "sm_121a");
}

#[test]
fn sm_75() {
    compiles(5, "t4", "sm_75");
}

#[test]
fn sm_120_and_sm_121_hand_block_scales_to_the_instruction() {
    for (architecture, case, instruction) in [
        ("sm_120a", "mxfp8:mxfp8:4096x4096x4096", "m16n8k32.mxfp8"),
        // The two gradients' products, on the scales of a columnwise cast.
        ("sm_120a", "mxfp8:e4m3-32x1-e8m0:4096x4096x4096,unprepared,trans-b", "m16n8k32.mxfp8"),
        ("sm_120a", "e4m3-32x1-e8m0:e4m3-32x1-e8m0:4096x4096x4096,unprepared,trans-a,trans-b", "m16n8k32.mxfp8"),
        ("sm_121a", "mxfp8-e5m2:mxfp4:16x8192x8192", "m16n8k32.mxfp8"),
        ("sm_121a", "mxfp4:mxfp4:4096x4096x4096,unprepared", "m16n8k64.mxfp4"),
        ("sm_120a", "nvfp4:nvfp4:4096x4096x4096", "m16n8k64.nvfp4"),
        ("sm_120a", "nvfp4:nvfp4:1x8192x8192", "m16n8k64.nvfp4"),
    ] {
        assert_eq!(check("rtx5090", architecture, case).field("instruction"), instruction, "{case}");
    }
}

#[test]
fn hopper_multiplies_with_wgmma_from_tiles_that_tma_loads() {
    for case in [
        "bf16:bf16:4096x4096x4096",
        "bf16:bf16:1200x4096x14336",
        "bf16:bf16:96x8192x8192",
        "bf16:e4m3-128x128:64x8192x8192,unprepared",
        "routed:bf16:e4m3-128x128:4096x2048x768,experts=128,top=8,combined,unprepared",
        "int8:int8:4096x4096x4096",
        "e4m3-g128:e4m3-128x128:4096x4096x4096",
        "mxfp8:mxfp8:4096x4096x4096",
        "bf16:int4-g128:4096x4096x4096",
        "bf16:int4-g128:64x8192x8192",
    ] {
        assert!(check("h100", "sm_90a", case).field("instruction").starts_with("wgmma"), "{case}");
    }
}

/// A branch that the compiler thinks may split a warp puts `R2UR` between the `wgmma`s, which slows block fp8.
#[test]
fn hopper_finds_its_tiles_in_uniform_registers() {
    let cases = ["bf16:bf16:256x6144x4096", "e4m3-g128:e4m3-128x128:512x4096x14336", "bf16:int4-g128:128x8192x8192"];
    check_each(cases.into_iter(), |case| {
        let Sass(code) = Sass::new(&Kernel::new("h100", case), "sm_90a");
        let groups: Vec<&str> =
            code.split("WARPGROUP.ARRIVE").skip(1).filter_map(|rest| Some(rest.split_once("gsb0")?.0)).collect();
        assert!(!groups.is_empty() && groups.iter().all(|group| !group.contains("R2UR")), "{case}");
    });
}

#[test]
fn hopper_takes_one_row_straight_from_registers() {
    let cases = ["bf16:q4_k:1x4096x4096", "f32:q6_k:1x8192x8192", "f16:q5_1:1x4096x4096", "bf16:q8_0:1x4096x14336"];
    let cases =
        cases.into_iter().chain(["bf16:bf16:1x4096x4096", "bf16:bf16:1x4096x4096,unprepared", "bf16:f32:1x128x2048"]);
    check_each(cases, |case| assert_eq!(check("h100", "sm_90a", case).field("family"), "vector"));
}

#[test]
fn dense_tiles_reach_the_instruction_through_ldmatrix_x4() {
    for case in ["f16:f16:4096x4096x4096", "int8:int8:4096x4096x4096", "e4m3:e5m2:4096x4096x4096"] {
        let sass = Sass::new(&Kernel::new("rtx4090", case), "sm_89");
        assert!(sass.count("LDSM.16.M88.4") > 0, "{case}");
    }
    assert!(Sass::new(&Kernel::new("t4", "f16:f16:4096x4096x4096"), "sm_75").count("LDSM.16.M88.4") > 0);
}

#[test]
fn f16_sums_have_their_own_instruction() {
    let kernel = check("a100", "sm_80", "f16:f16:512x512x512,f16-sums");
    assert_eq!(kernel.field("instruction"), "m16n8k16.f16.f16");
}

#[test]
fn blackwell_converts_to_fp4_with_one_instruction() {
    let source = Kernel::new("rtx5090", "none:row:256x256").source;
    let probe = "extern \"C\" __global__ void probe(u32* word) { *word = encode<Element::E2M1>(as_float(*word)); }";
    for architecture in ["sm_100a", "sm_120a"] {
        let options = format!("--gpu-architecture={architecture} --std=c++17");
        let code = listing("nvdisasm", "--print-code", &NVRTC.compile(&format!("{source}{probe}"), &options).0);
        assert!(code.contains("F2FP.SATFINITE.E2M1"), "{architecture}");
    }
}

#[test]
fn routed_and_gated_kernels_keep_their_instructions_and_registers() {
    let on_ampere = [&ROUTED_CASES[..2], &TALL_ROUTED_CASES].concat();
    for (device, architecture, cases) in [("h100", "sm_90a", ROUTED_CASES.to_vec()), ("a100", "sm_80", on_ampere)] {
        check_each(cases.into_iter(), |case| {
            let kernel = check(device, architecture, case);
            assert_eq!(kernel.source.contains("PAIRING = Pairing::Apart"), case.contains("gated"), "{}", kernel.name);
        });
    }
}
