//! Interrupts, a disk that fills, and a model larger than memory.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::{Sandbox, fails, succeeds};

/// A folder whose weights are so many stacks of 2 MiB matrices of zeros, which take no room on disk.
fn sparse_model(sandbox: &Sandbox, stacks: u64, depth: u64) {
    let bytes = depth * (2 << 20);
    let record = |index| {
        format!(
            r#""w{index}":{{"dtype":"F32","shape":[{depth},512,1024],"data_offsets":[{},{}]}}"#,
            index * bytes,
            (index + 1) * bytes
        )
    };
    let header = format!("{{{}}}", (0..stacks).map(record).collect::<Vec<_>>().join(","));
    sandbox.write("model/config.json", "{}");
    let mut file = File::create(sandbox.path("model/model.safetensors")).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len(8 + header.len() as u64 + stacks * bytes).unwrap();
}

fn limit_file_size(command: &mut Command, bytes: libc::rlim_t) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `setrlimit` is safe to call between fork and exec, and reads only `limit`.
    unsafe {
        command.pre_exec(move || {
            if libc::setrlimit(libc::RLIMIT_FSIZE, &limit) == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    }
}

#[test]
fn a_full_disk_leaves_the_old_output() {
    let sandbox = Sandbox::new();
    sparse_model(&sandbox, 4, 1);
    sandbox.write("old", "precious");
    for line in ["dequantize model -o old", "quantize model -o new --format int8-row"] {
        fails(limit_file_size(&mut sandbox.command(line), 1 << 20), &["can't write"]);
        assert_eq!((sandbox.list(""), sandbox.read("old")), (vec!["model".into(), "old".into()], b"precious".into()));
    }
}

#[test]
fn an_interrupt_leaves_the_old_output() {
    let sandbox = Sandbox::new();
    sparse_model(&sandbox, 4096, 1);
    sandbox.write("old.safetensors", "precious");
    for (output, signal) in [("old.safetensors", libc::SIGINT), ("new", libc::SIGINT), ("new", libc::SIGTERM)] {
        let mut child = sandbox.command(&format!("quantize model -o {output} --format int4-g32")).spawn().unwrap();
        while sandbox.list("").len() == 2 {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        // SAFETY: `kill` takes no pointer, and the id is that of our child, which has not been waited for.
        unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        assert!(!child.wait().unwrap().success());
        assert_eq!(sandbox.list(""), ["model", "old.safetensors"]);
        assert_eq!(sandbox.read("old.safetensors"), b"precious");
    }
}

#[cfg(target_os = "linux")]
fn peak_kib(sandbox: &Sandbox, line: &str) -> u64 {
    let mut child = sandbox.command(line).stdout(Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{line}");
    peak_kib
}

#[test]
#[cfg(target_os = "linux")]
fn quantize_holds_one_tensor_at_a_time() {
    let sandbox = Sandbox::new();
    sparse_model(&sandbox, 100, 1);
    let peak_kib = peak_kib(&sandbox, "quantize model -o out --format bf16");
    assert!((1..60_000).contains(&peak_kib), "{peak_kib} KiB for a model of 200 MiB");
    assert!(succeeds(&mut sandbox.command("inspect out")).contains("total of 100"));
}

#[test]
#[cfg(target_os = "linux")]
fn compare_holds_one_expert_of_a_stack() {
    let sandbox = Sandbox::new();
    sparse_model(&sandbox, 2, 100);
    let peak_kib = peak_kib(&sandbox, "compare model --format int8-row");
    assert!((1..100_000).contains(&peak_kib), "{peak_kib} KiB for two experts of 2 MiB");
}
