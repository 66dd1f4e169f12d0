//! `tilemul bench --model`.

use std::path::Path;
use std::time::{Duration, Instant};

use pollster::block_on;
use serde_json::json;
use tilemul::model::{Model, Sampling, Source};
use tilemul::tools::Case;
use tilemul::{Device, Format};

use super::{Formats, Pace};
use crate::Outcome;
use crate::output::{self, say};

const PROMPT_TOKENS: usize = 512;
const NEW_TOKENS: usize = 64;
const REPETITIONS: usize = 5;
/// A GPU's clocks fall while a model loads, and take about this long to rise.
const WARM_UP: Duration = Duration::from_secs(1);

/// Tokens a second from an empty cache: the mean of some runs, after a warm-up.
fn rate(model: &mut Model, prompt: &[u32], new_tokens: usize) -> Outcome<f64> {
    let mut pace = Pace::new();
    let mut once = || -> Outcome<f64> {
        model.clear();
        let (start, mut left) = (Instant::now(), new_tokens);
        model.start(prompt, Sampling::GREEDY)?;
        while left > 0 {
            left -= pace.next_tokens(model, left)?.len();
        }
        Ok((prompt.len() + new_tokens - 1) as f64 / start.elapsed().as_secs_f64())
    };
    once()?;
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        once()?;
    }
    Ok((0..REPETITIONS).map(|_| once()).sum::<Outcome<f64>>()? / REPETITIONS as f64)
}

pub fn run(path: &Path, format: Option<Format>, formats: &Formats, is_json: bool, device: &Device) -> Outcome {
    let checkpoint = super::open(path, device, formats.options(format).context(PROMPT_TOKENS + 1), None)?;
    let source = block_on(Source::new(&checkpoint))?;
    let mut model = formats.load(device, &source, format, [PROMPT_TOKENS + 1, PROMPT_TOKENS])?;

    let spinner = crate::progress::spinner("{spinner} timing")?;
    let mut random = fastrand::Rng::with_seed(0);
    let prompt = Vec::from_iter((0..PROMPT_TOKENS).map(|_| random.usize(..source.vocabulary()) as u32));
    let (pp512, tg64) = (rate(&mut model, &prompt, 1)?, rate(&mut model, &prompt[..1], NEW_TOKENS)?);
    let (bytes_per_token, activations) = (model.bytes_per_token(), model.activations());
    drop(model);
    let copy: Case = crate::cases::defaults(device)[0].parse()?;
    let [.., copy_rate] = crate::bench::rates(&copy.measure(device)?);
    spinner.finish_and_clear();

    let weight_rate = tg64 * bytes_per_token as f64 / 1e9;
    if is_json {
        return output::json(&json!({
            "model": path.to_string_lossy(),
            "backend": device.backend().name(),
            "device": device.hardware().name(),
            "activations": activations.to_string(),
            "pp512": pp512,
            "tg64": tg64,
            "bytes_per_token": bytes_per_token,
            "gigabytes_per_second": weight_rate,
            "copy_gigabytes_per_second": copy_rate,
            "bandwidth_share": weight_rate / copy_rate,
        }));
    }
    say!("pp512 {pp512:10.1} tokens/s")?;
    let percent = 100.0 * weight_rate / copy_rate;
    say!("tg64  {tg64:10.1} tokens/s, which reads {weight_rate:.1} GB/s: {percent:.0}% of a copy's {copy_rate:.1}")
}
