//! `tilemul tune`.

use std::time::Duration;

use tilemul::Device;
use tilemul::tools::{Case, Tuning};

use crate::cases::{self, Variation};
use crate::output::say;
use crate::{Global, Outcome, progress};

#[derive(clap::Args)]
#[command(after_help = cases::HELP)]
pub struct Args {
    /// The matmuls to tune [default: those that `bench` times]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    /// About how long to spend on each case
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    budget: Duration,
    /// Print every plan that is tried, with its time
    #[arg(long)]
    show_plan: bool,
    #[command(flatten)]
    variation: Variation,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 2.5")
}

fn micros(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64() * 1e6)
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let (cases, device) = args.variation.select(&args.cases, cases::is_matmul, global, || global.device())?;
    let width = cases::column_width(&cases);
    say!("{device:?}\n{:width$} {:>6} {:>11} {:>11}", "case", "plans", "untuned us", "tuned us")?;
    for case in &cases {
        let (tuning, tried) = tune(case, &device, &args).map_err(|error| format!("{case}: {error}"))?;
        let untuned = tuning.untuned_time().map_or("failed".into(), micros);
        say!("{case:width$} {tried:6} {untuned:>11} {:>11}", micros(tuning.time()))?;
    }
    Ok(())
}

/// The winner, and the number of plans that were tried.
fn tune(case: &Case, device: &Device, args: &Args) -> Outcome<(Tuning, u64)> {
    let bar = progress::spinner("{spinner} {wide_msg} {pos} plans in {elapsed}")?.with_message(case.to_string());
    let tuning = case.tune(device, args.budget, |plan, outcome| {
        bar.inc(1);
        // If stdout is broken, the case's own line says so.
        let _ = bar.suspend(|| match outcome {
            Ok(time) if args.show_plan => say!("{:>11}  {plan}", micros(time)),
            Ok(_) => Ok(()),
            Err(error) => say!("passed over {plan}: {error}"),
        });
    });
    bar.finish_and_clear();
    Ok((tuning?, bar.position()))
}
