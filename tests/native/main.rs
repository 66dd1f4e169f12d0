//! The planner's kernels, compiled by the vendors' compilers with no GPU, and their machine code read.

mod amd;
mod attention;
mod elements;
mod fields;
mod nvidia;
mod rtc;
mod suite;

use std::panic::{RefUnwindSafe, catch_unwind};
use std::process::Command;

use tilemul::Hardware;
use tilemul::tools::Case;

/// A case's kernel on a built-in device.
struct Kernel {
    name: String,
    source: String,
    plan: serde_json::Value,
}

impl Kernel {
    fn new(device: &str, case: &str) -> Self {
        let (name, hardware) = (format!("{case} on {device}"), Hardware::named(device).unwrap());
        let case: Case = case.parse().unwrap();
        let source = case.kernel_source(&hardware).unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut report: serde_json::Value = serde_json::from_str(&case.report(&hardware).unwrap().to_json()).unwrap();
        Self { name, source, plan: report["plan"].take() }
    }

    /// A field of the plan, as a pin spells it. Nothing if the plan lacks it.
    fn field(&self, name: &str) -> String {
        self.plan.get(name).map(|value| value.to_string().replace('"', "")).unwrap_or_default()
    }

    /// A number in the source's header.
    fn constant(&self, name: &str) -> u32 {
        number_after(&self.source, &format!("constexpr u32 {name} ="))
    }
}

fn number_after(text: &str, label: &str) -> u32 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("{label:?} is missing")).1.trim_start();
    rest.split(|next: char| !next.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// Dense and quantized pairs at decode and at prefill, awkward layouts, and casts.
const CASES: &str = "
    bf16:bf16:4096x4096x4096  bf16:int4-g128:1x8192x8192  e4m3-g128:e4m3-128x128:4096x4096x4096
    f16:f16:1x8192x8192  int8:int8:4096x4096x4096  bf16:int4-g128:4096x4096x4096
    mxfp8:mxfp8:4096x4096x4096  e5m2:int4-g128:16x8192x8192  f16:int4-g32-f16-zp:128x4096x4096
    bf16:mxfp4:16x8192x8192  int8-row:int4-g128:4096x4096x4096  f16:f16:4096x4096x4096,unprepared,trans-b
    bf16:nvfp4:4096x4096x4096  int8:int8:64x4096x4096,unprepared  f32:f32:4096x4096x4096
    f32:int4-g32-f16-offset:512x8192x8192  f32:int4-g32-f16-offset:16x8192x8192
    none:both:32768x7168  dgelu+dbias:both:32768x7168  swiglu:row:4096x4096,format=e4m3-g128";

/// A layer's two matmuls, at decode and at prefill.
const ROUTED_CASES: [&str; 4] = [
    "routed:bf16:int4-g128:16x1536x2048,experts=128,top=8,gated",
    "routed:bf16:mxfp4:1x7168x2048,experts=32,top=8,combined",
    "routed:bf16:int4-g128:4096x2048x768,experts=128,top=8,combined",
    "routed:bf16:int4-g128:4096x1536x2048,experts=128,top=8,gated",
];

/// Hopper gives these a tile of 160 rows, which spills, so only the other chips are held to none.
const TALL_ROUTED_CASES: [&str; 2] = [
    "routed:bf16:mxfp4:4096x7168x2048,experts=32,top=8,combined",
    "routed:e4m3-g128:e4m3-128x128:512x4096x7168,experts=32,top=8,gated,out-type=e4m3-g128",
];

fn seed() -> usize {
    std::env::var("TILEMUL_SEED").map_or(0, |seed| seed.parse().expect("TILEMUL_SEED is a number"))
}

/// Checks the cases of the target at `index`, past any that fail. The targets take turns, and among them cover all.
fn check_cases(index: usize, check: impl Fn(&str) + RefUnwindSafe) {
    let turns = if std::env::var_os("TILEMUL_FULL").is_some() { 1 } else { 6 };
    let cases = CASES.split_whitespace().skip((seed() % turns + index) % turns).step_by(turns);
    check_each(cases, check);
}

fn check_each<'a>(cases: impl Iterator<Item = &'a str>, check: impl Fn(&str) + RefUnwindSafe) {
    let failed: Vec<&str> = cases.filter(|case| catch_unwind(|| check(case)).is_err()).collect();
    assert!(failed.is_empty(), "{failed:?}");
}

/// What `program` prints when its last argument is a file that holds `input`.
fn run_on(program: &str, arguments: &str, input: &[u8]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let output = Command::new(program).args(arguments.split_whitespace()).arg(file.path()).output();
    let output = output.unwrap_or_else(|error| panic!("{program}: {error}. `tests/run native` installs it"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn listing(program: &str, arguments: &str, input: &[u8]) -> String {
    String::from_utf8(run_on(program, arguments, input)).unwrap()
}
