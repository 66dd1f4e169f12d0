//! The kernels that no `Case` names. The emulator runs the suite's cases for them, and keeps their source for the vendors' compilers.

use std::process::Command;

use super::nvidia::NVRTC;
use super::{check_each, seed};

/// A decoder's ops, and then the groups of cases that have the other kernels.
const GROUPS: [&str; 11] = [
    "rope/",
    "append/",
    "sample/",
    "embed/",
    "norm/",
    "attention/",
    "router/",
    "quantize/",
    "dequantize/",
    "act-order/",
    "shards/",
];

/// Checks the source of each kernel that passing cases of `group` have used, but for matmuls, whose plans a case may pin.
fn check_group(target: &str, group: &str, check: &(impl Fn(&str) + std::panic::RefUnwindSafe)) {
    let [sources, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let settings = [("TILEMUL_EMULATOR_SOURCES", &sources), ("TILEMUL_CACHE_DIR", &cache)];
    let backend = if target.starts_with("sm_") { "cuda" } else { "hip" };
    let shards = if std::env::var_os("TILEMUL_FULL").is_some() { 1 } else { 1000 };
    let arguments = format!("check --backend {backend} --seed {} --match {group} --shard 1/{shards}", seed());

    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/emulator/run"));
    command.args([target, "env"]).args(settings.map(|(name, folder)| format!("{name}={}", folder.path().display())));
    let output = command.arg(env!("CARGO_BIN_EXE_tilemul")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));

    let files = sources.path().read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    let kernels: Vec<String> = files.filter(|source| !source.contains("constexpr u32 TEAM_THREADS")).collect();
    assert!(!kernels.is_empty());
    kernels.iter().for_each(|source| check(source));
    println!("{target}, {group}: {} kernels", kernels.len());
}

/// One case of each of a decoder's ops, or under `full` the sample of every group.
fn check_groups(target: &str, check: impl Fn(&str) + std::panic::RefUnwindSafe) {
    let count = if std::env::var_os("TILEMUL_FULL").is_some() { GROUPS.len() } else { 4 };
    check_each(GROUPS.into_iter().take(count), |group| check_group(target, group, &check));
}

#[test]
fn on_nvidia() {
    check_groups("sm_75", |source| {
        let (_, log) = NVRTC.compile(source, "--gpu-architecture=sm_75 --std=c++17 --ptxas-options=-v");
        let counts = [" bytes spill stores", ", 0 bytes spill stores"].map(|words| log.matches(words).count());
        assert!(counts[0] > 0 && counts[0] == counts[1], "{log}");
    });
}

#[test]
#[cfg(feature = "hip")]
fn on_amd() {
    check_groups("gfx908", |source| {
        let notes = super::listing("llvm-readelf-22", "--notes", &super::amd::with_hiprtc(source, "gfx908"));
        let label = ".vgpr_spill_count:";
        let spills = notes.match_indices(label).map(|(at, _)| super::number_after(&notes[at..], label));
        assert_eq!(spills.max(), Some(0), "{notes}");
    });
}
