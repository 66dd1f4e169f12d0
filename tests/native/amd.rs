//! The output of clang and of hiprtc for each AMD target.

use std::path::Path;
use std::sync::LazyLock;

use super::rtc::Rtc;
use super::{Kernel, ROUTED_CASES, TALL_ROUTED_CASES, check_cases, check_each, listing, number_after, run_on};

/// A built-in device, and from AMD's guides its chip's lanes, a SIMD's registers for each lane, and the KiB of LDS
/// that four SIMDs share.
struct Target(&'static str, &'static str, u32, u32, u32);

const TARGETS: [Target; 12] = [
    Target("mi250", "gfx90a", 64, 512, 64),
    Target("mi300x", "gfx942", 64, 512, 64),
    Target("mi355x", "gfx950", 64, 512, 160),
    Target("rx7900", "gfx1100", 32, 1536, 128),
    Target("rx9070", "gfx1201", 32, 1536, 128),
    Target("mi100", "gfx908", 64, 256, 64),
    Target("rx7600", "gfx1102", 32, 1024, 128),
    Target("strix-halo", "gfx1151", 32, 1536, 128),
    // These have no description of their own, and take that of a chip with the same registers.
    Target("rx7900", "gfx1101", 32, 1536, 128),
    Target("rx7600", "gfx1103", 32, 1024, 128),
    Target("rx7600", "gfx1150", 32, 1024, 128),
    Target("rx9070", "gfx1200", 32, 1536, 128),
];

static HIPRTC: LazyLock<Rtc> = LazyLock::new(|| {
    let root = std::env::var("HIP_PATH").expect("HIP_PATH should name a ROCm: `tests/run native` installs one");
    Rtc::open(Path::new(&root).join("lib/libhiprtc.so"), "hiprtc", "Code")
});

pub fn with_clang(source: &str, chip: &str) -> Vec<u8> {
    let options = "--cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -O3 -std=c++17 -o - -x hip";
    run_on("clang-22", &format!("--offload-arch={chip} {options}"), source.as_bytes())
}

pub fn with_hiprtc(source: &str, chip: &str) -> Vec<u8> {
    HIPRTC.compile(source, &format!("--offload-arch={chip} -O3 -std=c++17")).0
}

/// What the mnemonic of an instruction of the plan holds.
fn mnemonic_parts(instruction: &str) -> Vec<&str> {
    match instruction.split('.').collect::<Vec<_>>()[..] {
        ["fma", _] => vec!["fma", "f32"],
        ["mfma", shape, "fp8"] => vec!["v_mfma_f32", shape, "8_"],
        ["mfma", shape, taken] => vec!["v_mfma", shape, taken],
        ["mfma_scale", shape, _] => vec!["v_mfma_scale", shape, "f8f6f4"],
        ["wmma", "i8"] => vec!["v_wmma_i32_16x16x16_iu8"],
        ["wmma", "fp8"] => vec!["v_wmma_f32_16x16x16_", "8_"],
        ["wmma", taken] => vec!["v_wmma_f32_16x16x16_", taken],
        _ => panic!("{instruction} has no mnemonic here"),
    }
}

/// The lines of each loop: from a label to a later branch back to it.
fn loops<'a>(lines: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    lines.iter().enumerate().filter_map(|(end, line)| {
        let mut words = line.split_whitespace();
        let label = format!("<{}>:", words.next().filter(|word| word.contains("branch")).and(words.next())?);
        Some(&lines[lines[..end].iter().position(|line| line.ends_with(&label))?..end])
    })
}

fn check_main_loop(kernel: &Kernel, code: &[u8]) {
    let text = listing("llvm-objdump-22", "--disassemble --symbolize-operands", code);
    let (lines, instruction) = (text.lines().collect::<Vec<_>>(), kernel.field("instruction"));
    let (name, parts) = (&kernel.name, mnemonic_parts(&instruction));
    let has = |lines: &[&str], parts: &[&str]| {
        let mut mnemonics = lines.iter().filter_map(|line| line.split_whitespace().next());
        mnemonics.any(|mnemonic| parts.iter().all(|part| mnemonic.contains(part)))
    };
    let loads_vectors = |lines: &[&str]| has(lines, &["global_load_dwordx4"]) || has(lines, &["global_load_b128"]);
    assert!(has(&lines, &parts), "{name} has no {instruction}");
    let is_fed = loops(&lines).any(|lines| has(lines, &parts) && loads_vectors(lines));
    assert!(is_fed, "{name} has no loop that multiplies and loads 16 bytes");
}

fn check_resources(kernel: &Kernel, code: &[u8], &Target(_, _, lanes, registers, lds_kib): &Target) {
    let (name, notes) = (&kernel.name, listing("llvm-readelf-22", "--notes", code));
    for label in [".vgpr_spill_count:", ".private_segment_fixed_size:", ".group_segment_fixed_size:"] {
        let most = notes.match_indices(label).map(|(at, _)| number_after(&notes[at..], label)).max();
        assert_eq!(most, Some(0), "{name}: {label}");
    }
    assert_eq!(number_after(&notes, ".wavefront_size:"), lanes);

    let is_cast = kernel.field("family").is_empty();
    let entry = &notes[notes.find(if is_cast { "cast.kd" } else { "matmul.kd" }).unwrap()..];
    let threads = match is_cast {
        true => 32 * kernel.constant("WARPS"),
        false => kernel.constant("TEAM_THREADS") * kernel.constant("BLOCK_K") / kernel.constant("WARP_K"),
    };
    let blocks = kernel.constant("RESIDENT_BLOCKS");
    let (waves, used) = ((blocks * threads).div_ceil(4 * lanes), number_after(entry, ".vgpr_count:"));
    assert!(waves * used <= registers, "{name}: {waves} waves of {used} registers don't fit a SIMD");
    assert!(is_cast || blocks * kernel.constant("SHARED_BYTES") <= lds_kib << 10, "{name}: too much LDS");
}

fn check(target @ Target(device, chip, ..): &Target, case: &str, compile: fn(&str, &str) -> Vec<u8>) {
    let kernel = Kernel::new(device, case);
    let code = compile(&kernel.source, chip);
    check_resources(&kernel, &code, target);
    if !kernel.field("family").is_empty() {
        check_main_loop(&kernel, &code);
    }
}

fn compiles(index: usize, turn: usize, compile: fn(&str, &str) -> Vec<u8>) {
    check_cases(index + turn, |case| check(&TARGETS[index], case, compile));
}

#[test]
fn routed_and_gated_kernels_keep_their_instructions_and_registers() {
    for (turn, chip) in ["gfx1201", "gfx942"].into_iter().enumerate() {
        let target = TARGETS.iter().find(|target| target.1 == chip).unwrap();
        check_each(ROUTED_CASES.into_iter().chain(TALL_ROUTED_CASES).skip(turn).step_by(2), |case| {
            check(target, case, with_clang)
        });
    }
}

#[test]
fn gfx90a() {
    compiles(0, 0, with_clang);
    compiles(0, 1, with_hiprtc);
}

#[test]
fn gfx942() {
    compiles(1, 0, with_clang);
    compiles(1, 1, with_hiprtc);
}

/// ROCm 6's hiprtc lacks this target.
#[test]
fn gfx950() {
    compiles(2, 0, with_clang);
}

#[test]
fn gfx1100() {
    compiles(3, 0, with_clang);
    compiles(3, 1, with_hiprtc);
}

#[test]
fn gfx1201() {
    compiles(4, 0, with_clang);
    compiles(4, 1, with_hiprtc);
}

#[test]
fn gfx908() {
    compiles(5, 0, with_hiprtc);
}

#[test]
fn gfx1102() {
    compiles(6, 0, with_hiprtc);
}

#[test]
fn gfx1151() {
    compiles(7, 0, with_hiprtc);
}

#[test]
#[ignore = "`tests/run full` runs it"]
fn the_other_compiler_and_the_other_chips_of_each_family() {
    (5..TARGETS.len()).for_each(|index| compiles(index, 0, with_clang));
    (8..TARGETS.len()).for_each(|index| compiles(index, 0, with_hiprtc));
}
