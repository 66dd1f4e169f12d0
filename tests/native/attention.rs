//! Attention's kernel multiplies on matrix cores, and keeps its sums in registers.

use super::amd::with_clang;
use super::nvidia::NVRTC;
use super::{Kernel, check_each, listing, number_after, seed};

/// Each tiling, with each cache, and the largest head.
const CASES: [&str; 8] = [
    "attention:bf16:f16:1x32x8x128x4096",
    "attention:bf16:bf16:4096x32x8x128x4096",
    "attention:f32:int8-row:1x16x1x256x4096",
    "attention:f16:f16:512x8x4x256x512",
    "attention:f32:bf16:2x14x2x80x4096",
    "attention:bf16:int8-row:4096x32x8x128x4096",
    "attention:f32:f16:128x32x8x128x4096",
    "attention:bf16:int8-row:64x64x8x64x4096",
];

/// The targets take turns at the cases, and under `full` each has them all.
fn check_cases(index: usize, check: impl Fn(&str) + std::panic::RefUnwindSafe) {
    let turns = if std::env::var_os("TILEMUL_FULL").is_some() { 1 } else { CASES.len() };
    check_each(CASES.into_iter().skip((seed() % turns + index) % turns).step_by(turns), check);
}

#[test]
fn on_nvidia() {
    let targets = [("h100", "sm_90a"), ("a100", "sm_80"), ("t4", "sm_75"), ("rtx5090", "sm_120a")];
    for (index, (device, architecture)) in targets.into_iter().enumerate() {
        check_cases(index, |case| {
            let Kernel { name, source, .. } = Kernel::new(device, case);
            let options = format!("--gpu-architecture={architecture} --std=c++17 --ptxas-options=-v");
            let (cubin, log) = NVRTC.compile(&source, &options);
            assert!(log.contains(" 0 bytes stack frame, 0 bytes spill stores"), "{name}: {log}");
            let multiplies = match (architecture, source.contains("OPERAND = Element::Bf16")) {
                ("sm_75", true) => "FFMA",
                ("sm_75", false) => "HMMA.1688.F32 ",
                (_, true) => "HMMA.16816.F32.BF16",
                (_, false) => "HMMA.16816.F32 ",
            };
            let code = listing("nvdisasm", "--print-code", &cubin);
            for opcode in [multiplies, "LDSM.16.MT88.4", if architecture == "sm_75" { "STS.128" } else { "LDGSTS" }] {
                assert!(code.contains(opcode), "{name} has no {opcode}");
            }
        });
    }
}

#[test]
fn on_amd() {
    let targets = [
        ("mi300x", "gfx942", "v_mfma_f32_16x16x16"),
        ("rx7900", "gfx1100", "v_wmma_f32_16x16x16"),
        ("rx9070", "gfx1201", "v_wmma_f32_16x16x16"),
        ("mi250", "gfx90a", "v_mfma_f32_16x16x"),
        ("mi355x", "gfx950", "v_mfma_f32_16x16x16"),
        ("mi100", "gfx908", "v_mfma_f32_16x16x"),
    ];
    for (index, (device, chip, mnemonic)) in targets.into_iter().enumerate() {
        check_cases(index + 4, |case| {
            let Kernel { name, source, .. } = Kernel::new(device, case);
            let code = with_clang(&source, chip);
            let notes = listing("llvm-readelf-22", "--notes", &code);
            assert_eq!(number_after(&notes, ".private_segment_fixed_size:"), 0, "{name} spills");
            assert!(listing("llvm-objdump-22", "--disassemble", &code).contains(mnemonic), "{name} has no {mnemonic}");
        });
    }
}
