//! Looks for cliffs in a GPU's speed: times bf16 and int4 weights from M = 1 to 8192, on both sides of each change
//! of plan and at every 128th row.
//!
//! ```sh
//! cargo run --release --example cliffs
//! ```

use std::collections::BTreeSet;
use std::time::Instant;

use tilemul::{Device, Format, Prepared, Result, Tensor, bf16};

const MOST_ROWS: usize = 8192;
const SHAPES: [[usize; 2]; 5] = [[4096, 4096], [8192, 8192], [28672, 8192], [7168, 2048], [2880, 2880]];
/// Calls rotate over this many bytes of weights, so that they read memory and not a cache.
const ROTATION_BYTES: f64 = 300e6;

/// Values that are close to N(0,1), repeated with a period that is no multiple of a row.
fn random(device: &Device, [rows, cols]: [usize; 2]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(1);
    let period: Vec<_> = (0..100_003).map(|_| bf16::from_f32((0..12).map(|_| rng.f32() - 0.5).sum())).collect();
    device.upload(&period.repeat((rows * cols).div_ceil(period.len()))[..rows * cols], [rows, cols])
}

fn copies(device: &Device, weight: &Tensor) -> Result<Vec<Prepared>> {
    let shape = weight.shape();
    let bytes = weight.format().bits_per_weight(shape) / 8.0 * (shape.rows() * shape.cols()) as f64;
    let count = (ROTATION_BYTES / bytes).ceil().clamp(2.0, 48.0) as usize;
    (0..count).map(|_| device.prepare(weight).run()).collect()
}

/// One more row gets another plan at each of these.
fn changes_of_plan(device: &Device, a: &Tensor, weight: &Prepared) -> Result<Vec<usize>> {
    let plans = (1..=MOST_ROWS).map(|m| device.matmul(&a.slice_rows(0..m)?, weight).plan());
    let plans = plans.collect::<Result<Vec<_>>>()?;
    Ok((1..MOST_ROWS).filter(|&m| plans[m - 1] != plans[m]).collect())
}

fn micros(device: &Device, a: &Tensor, weights: &[Prepared], out: &mut Tensor) -> Result<f64> {
    let weights = if a.shape().rows() > 1024 { &weights[..weights.len().min(2)] } else { weights };
    let start = Instant::now();
    let time = device.time(5, || weights.iter().try_for_each(|weight| device.matmul(a, weight).run_into(out)))?;
    // Without a rest the GPU reaches its power limit, and the next time would depend on this one.
    std::thread::sleep(2 * start.elapsed());
    Ok(time.as_secs_f64() * 1e6 / weights.len() as f64)
}

/// The largest of some ratios, and the M that has it.
fn worst(ratios: impl Iterator<Item = (f64, usize)>) -> (f64, usize) {
    ratios.max_by(|first, second| first.0.total_cmp(&second.0)).unwrap_or((1.0, 1))
}

fn sweep(device: &Device, [n, k]: [usize; 2]) -> Result<()> {
    let (a, dense) = (random(device, [MOST_ROWS, k])?, random(device, [n, k])?);
    let out = device.zeros(Format::BF16, [MOST_ROWS, n])?;
    let weights = [copies(device, &dense)?, copies(device, &device.quantize(&dense, Format::INT4_G128)?)?];
    let changes = [changes_of_plan(device, &a, &weights[0][0])?, changes_of_plan(device, &a, &weights[1][0])?];
    let around_changes = changes.iter().flatten().flat_map(|&m| [m, m + 1]);
    let rows = Vec::from_iter(BTreeSet::from_iter(around_changes.chain([1]).chain((128..=MOST_ROWS).step_by(128))));

    let mut times = Vec::new();
    for ((name, weights), changes) in ["bf16", "int4"].into_iter().zip(&weights).zip(&changes) {
        device.matmul(&a, &weights[0]).warm_up(1..=MOST_ROWS)?;
        // The first time after a pause is about a tenth too long.
        micros(device, &a.slice_rows(0..1)?, weights, &mut out.slice_rows(0..1)?)?;
        let mut series = Vec::new();
        for &m in &rows {
            let a = a.slice_rows(0..m)?;
            let time = micros(device, &a, weights, &mut out.slice_rows(0..m)?)?;
            eprintln!("{name} {m}x{n}x{k} {time:.2} us {}", device.matmul(&a, &weights[0]).plan()?);
            series.push(time);
        }
        let points = || series.iter().zip(&rows).enumerate();
        let steps = points().filter(|(_, (_, m))| changes.contains(m));
        let (step, step_at) = worst(steps.map(|(i, (time, &m))| (series[i + 1] / time, m)));
        let slowest_before = |i: usize| series[..i].iter().fold(0.0, |slowest, time| time.max(slowest));
        let (drop, drop_at) = worst(points().map(|(i, (time, &m))| (slowest_before(i) / time, m)));
        println!("{n}x{k} {name}: one more row takes up to {step:.2} times as long, after M = {step_at}");
        println!("{n}x{k} {name}: a larger M takes at least {:.2} of a smaller one's time, at {drop_at}", 1.0 / drop);
        times.push(series);
    }
    let (ratio, at) = worst(rows.iter().enumerate().map(|(i, &m)| (times[1][i] / times[0][i], m)));
    println!("{n}x{k}: int4 takes up to {ratio:.2} times as long as bf16, at M = {at}");
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::best()?;
    println!("{device:?}");
    SHAPES.into_iter().try_for_each(|shape| sweep(&device, shape))
}
