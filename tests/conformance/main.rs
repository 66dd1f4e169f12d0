//! The conformance suite on each backend. `TILEMUL_FULL=1` runs every case, and `TILEMUL_SEED` picks the sample.

use tilemul::tools::Verdict;
use tilemul::{BackendKind, Device, DeviceOptions, ErrorKind, Result};

fn is_full() -> bool {
    std::env::var_os("TILEMUL_FULL").is_some()
}

fn conforms(device: &Device, [shard, shards]: [usize; 2]) {
    let seed = std::env::var("TILEMUL_SEED").map_or(0, |seed| seed.parse().expect("TILEMUL_SEED is a number"));
    let check = device.check().full(is_full()).seed(seed).shard(shard, shards);
    let cases = check.run(|case| match case.verdict() {
        Verdict::Passed => {}
        verdict => println!("{}: {verdict:?}", case.name()),
    });
    let passed = cases.iter().filter(|case| *case.verdict() == Verdict::Passed).count();
    let failed = cases.iter().filter(|case| matches!(case.verdict(), Verdict::Failed(_))).count();
    println!("{device:?}, seed {seed}, shard {shard}/{shards}: {passed} passed, {failed} failed");
    assert_eq!(failed, 0);
    assert!(passed * 10 >= cases.len() * 9, "most of {} cases should run, but {passed} did", cases.len());
}

/// Nothing where the backend has no device, unless `TILEMUL_REQUIRE` names it.
fn present(backend: BackendKind, device: Result<Device>) -> Option<Device> {
    let is_required = std::env::var("TILEMUL_REQUIRE").is_ok_and(|names| names.contains(backend.name()));
    match device {
        Err(error) if error.kind() == ErrorKind::Unavailable && !is_required => {
            println!("skipped: {error}");
            None
        }
        device => Some(device.unwrap()),
    }
}

fn conforms_if_present(backend: BackendKind, shard: [usize; 2]) {
    present(backend, Device::new(backend)).iter().for_each(|device| conforms(device, shard));
}

#[test]
fn cpu() {
    conforms(&Device::new(BackendKind::Cpu).unwrap(), [1, 1]);
}

#[test]
fn cpu_on_every_instruction_set_that_it_has() {
    let open = |name| DeviceOptions::new().backend(BackendKind::Cpu).cpu_instructions(name).open().ok();
    let devices = ["avx512-bf16", "avx512", "avx2", "dotprod", "baseline"].map(open);
    assert!(devices[4].is_some());
    for device in devices.iter().flatten() {
        let cases = device.check().matching("cpu/").run(|_| ());
        assert!(!cases.is_empty() && cases.iter().all(|case| *case.verdict() == Verdict::Passed), "{cases:#?}");
    }
}

#[test]
fn webgpu() {
    // A device compiles one shader at a time, which is most of the work. Two would need too much memory for every case.
    let (devices, shards) = if is_full() { (1, 1) } else { (2, 4) };
    std::thread::scope(|scope| {
        for shard in 1..=devices {
            scope.spawn(move || conforms_if_present(BackendKind::WebGpu, [shard, shards]));
        }
    });
}

#[test]
fn cuda() {
    conforms_if_present(BackendKind::Cuda, [1, 1]);
}

#[test]
fn webgpu_spans_bindings_at_the_default_limits() {
    let options = DeviceOptions::new().backend(BackendKind::WebGpu).webgpu_default_limits(true);
    let Some(device) = present(BackendKind::WebGpu, options.open()) else { return };
    let cases =
        device.check().full(true).matching(if is_full() { "huge/binding" } else { "/1x151936x2048" }).run(|_| ());
    assert!(cases.len() >= 2 && cases.iter().all(|case| *case.verdict() == Verdict::Passed), "{cases:#?}");
}
