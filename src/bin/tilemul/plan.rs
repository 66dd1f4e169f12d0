//! `tilemul plan`.

use tilemul::Hardware;

use crate::cases::{self, Variation};
use crate::output::{self, say};
use crate::{Global, Outcome};

#[derive(clap::Args)]
#[command(after_help = cases::HELP)]
pub struct Args {
    /// The call to plan
    case: String,
    /// Plan for a built-in description, such as h100 or webgpu-baseline [default: this machine's device]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print the kernel's source in place of the plan
    #[arg(long)]
    source: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    variation: Variation,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let case = args.variation.apply(&args.case, global)?;
    let hardware = match &args.device {
        Some(name) => Hardware::named(name)?,
        None => global.device()?.hardware().clone(),
    };
    let report = case.report(&hardware)?;
    let source = args.source.then(|| case.kernel_source(&hardware)).transpose()?;
    match (source, args.json) {
        (None, false) => say!("{report}"),
        (Some(source), false) => say!("{}", source.trim_end()),
        (source, true) => {
            let mut report: serde_json::Map<_, _> = serde_json::from_str(&report.to_json())?;
            report.extend(source.map(|source| ("source".into(), source.into())));
            output::json(&report)
        }
    }
}
