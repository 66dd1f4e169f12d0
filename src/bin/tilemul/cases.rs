//! The flags with which `plan` and `bench` vary a case.

use tilemul::tools::Case;

use crate::Global;

pub const HELP: &str = "\
A CASE is one of:
  A:B:MxNxK    a matmul of two formats, with B prepared, such as bf16:int4-g128:16x8192x8192
  OP:AXES:RxC  a cast of bf16 to mxfp8, such as gelu:both:32768x7168 or dgelu+dbias+amax:row:4096x4096
  copy[:MIB]   a kernel that reads 1 GiB, or so many MiB, and writes as much

A case takes its own flags and pins after commas: bf16:bf16:4096x4096x4096,trans-b,stages=3";

#[derive(clap::Args)]
#[command(next_help_heading = "Case options")]
pub struct Variation {
    /// A is stored as [K, M]
    #[arg(long)]
    trans_a: bool,
    /// B is stored as [K, N]
    #[arg(long)]
    trans_b: bool,
    /// Let f16 x f16 keep its sums in f16
    #[arg(long)]
    f16_sums: bool,
    /// Multiply B as it is stored
    #[arg(long)]
    unprepared: bool,
    /// A matmul's output: f32, f16, bf16 or i32
    #[arg(long, value_name = "TYPE")]
    out_type: Option<String>,
    /// A cast's input: f32, f16 or bf16
    #[arg(long, value_name = "TYPE")]
    in_type: Option<String>,
    /// A cast's output, such as mxfp8-e5m2 or e4m3-g128
    #[arg(long)]
    format: Option<String>,
    /// How a cast rounds MX scales: ceil or floor
    #[arg(long)]
    rule: Option<String>,
    /// A gated op pairs neighbouring columns
    #[arg(long)]
    interleaved: bool,
    /// A cast writes its scales in cuBLAS's order
    #[arg(long)]
    swizzle: bool,
}

impl Variation {
    /// The case that `text` names, with these flags and the pins of `--set` wherever it has none of its own.
    pub fn apply(&self, text: &str, global: &Global) -> tilemul::Result<Case> {
        let switches = [
            ("trans-a", self.trans_a),
            ("trans-b", self.trans_b),
            ("f16-sums", self.f16_sums),
            ("unprepared", self.unprepared),
            ("interleaved", self.interleaved),
            ("swizzle", self.swizzle),
        ];
        let values =
            [("out-type", &self.out_type), ("in-type", &self.in_type), ("format", &self.format), ("rule", &self.rule)];
        let switches = switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.to_owned());
        let values = values.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
        let pins = global.pins.iter().map(|(field, value)| format!("{field}={value}"));
        switches.chain(values).chain(pins).try_rfold(text.parse()?, |case: Case, option| case.with_default(&option))
    }
}
