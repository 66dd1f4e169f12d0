//! `tilemul compare`.

mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use rayon::prelude::*;
use tilemul::{Device, Format, Prepared, Tensor, Weight};

use crate::output::{Table, say};
use crate::{Global, Outcome, progress};
use workload::{Size, Workload};

const FORMATS: [&str; 11] = [
    "bf16",
    "f16",
    "int8-row",
    "int8-g128",
    "e4m3-128x128",
    "mxfp8",
    "int4-g32",
    "int4-g128-zp",
    "int4-g128",
    "nvfp4",
    "mxfp4",
];

/// The rows of activations that the error is measured on.
const ERROR_ROWS: usize = 16;

/// About how long one timing may take, past its first two passes.
const PATIENCE: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors or GGUF file, a model's folder, or a hub id [default: a built-in layer]
    model: Option<PathBuf>,
    /// Compare only these formats. May be repeated
    #[arg(long = "format", value_name = "FORMAT", value_delimiter = ',', default_values = FORMATS, hide_default_value = true)]
    formats: Vec<String>,
    /// Take up to so many million of a model's weights [default: 400 on a GPU, 16 on the CPU]
    #[arg(long, value_name = "MILLIONS", requires = "model")]
    sample: Option<u64>,
}

/// The weights in one format, ready to multiply.
struct Trial {
    weights: Vec<Prepared>,
    activations: Format,
    bits: f64,
    /// The RMS of the products' error, as a share of their own.
    error: f64,
}

struct Comparison<'a> {
    device: &'a Device,
    workload: &'a Workload,
    prefill_rows: usize,
    /// Random activations for each K.
    inputs: BTreeMap<usize, Tensor>,
    /// The product with each matrix as it is stored.
    references: Vec<Vec<f32>>,
}

impl<'a> Comparison<'a> {
    fn new(device: &'a Device, workload: &'a Workload, prefill_rows: usize) -> Outcome<Self> {
        let widths: BTreeSet<usize> = workload.matrices.iter().map(|matrix| matrix.shape().cols()).collect();
        let inputs = widths.into_iter().map(|k| Ok((k, workload::random(device, [prefill_rows, k], 0, |x| x)?)));
        let inputs = inputs.collect::<Outcome<_>>()?;
        let mut comparison = Self { device, workload, prefill_rows, inputs, references: Vec::new() };
        for matrix in &workload.matrices {
            let exact = device.dequantize(matrix, Format::F32)?;
            comparison.references.push(comparison.product(&exact, matrix.shape().cols(), Format::F32)?);
        }
        Ok(comparison)
    }

    fn input(&self, rows: usize, k: usize, format: Format) -> tilemul::Result<Tensor> {
        self.device.quantize(&self.inputs[&k].slice_rows(0..rows)?, format)
    }

    fn product(&self, weight: &impl Weight, k: usize, activations: Format) -> tilemul::Result<Vec<f32>> {
        self.device.matmul(&self.input(ERROR_ROWS, k, activations)?, weight).output(Format::F32).run()?.to_vec()
    }

    /// Compiling is most of a first run on a GPU, so the kernels for these weights are made side by side.
    fn compile(&self, weights: &[Prepared], activations: Format) -> tilemul::Result<()> {
        let by_shape = weights.iter().map(|weight| ([weight.shape().rows(), weight.shape().cols()], weight));
        BTreeMap::from_iter(by_shape).into_par_iter().try_for_each(|([_, k], weight)| {
            let input = self.input(1, k, activations)?;
            [(ERROR_ROWS, Format::F32), (1, activations), (self.prefill_rows, activations)]
                .into_par_iter()
                .try_for_each(|(rows, output)| self.device.matmul(&input, weight).output(output).warm_up(rows..=rows))
        })
    }

    /// With no format, the matrices stay as they are stored.
    fn trial(&self, format: Option<Format>, bar: &ProgressBar) -> Outcome<Trial> {
        let (device, activations) =
            (self.device, format.filter(|format| format.is_plain_float()).unwrap_or(Format::BF16));
        let (mut weights, mut bits) = (Vec::new(), 0.0);
        for matrix in &self.workload.matrices {
            let converted = match format {
                Some(format) if matrix.format().is_plain_float() => device.quantize(matrix, format)?,
                Some(format) => device.quantize(&device.dequantize(matrix, Format::F32)?, format)?,
                None => matrix.clone(),
            };
            bits += converted.format().bits_per_weight(matrix.shape()) * workload::weights_in(matrix);
            weights.push(device.prepare(&converted).activations(activations).run()?);
        }
        self.compile(&weights, activations)?;
        let (mut noise, mut signal) = (0.0, 0.0);
        for (weight, reference) in weights.iter().zip(&self.references) {
            for (&got, &exact) in self.product(weight, weight.shape().cols(), activations)?.iter().zip(reference) {
                noise += (f64::from(got) - f64::from(exact)).powi(2);
                signal += f64::from(exact).powi(2);
            }
            bar.inc(1);
        }
        let error = if noise == 0.0 { 0.0 } else { (noise / signal).sqrt() };
        Ok(Trial { weights, activations, bits, error })
    }

    /// The seconds for `rows` of activations to pass through every matrix.
    fn seconds(&self, trial: &Trial, rows: usize) -> Outcome<f64> {
        // The results share memory. On WebGPU, calls that share none would overlap, as a model's layers can't.
        let widest = trial.weights.iter().map(|weight| weight.shape().rows()).max().unwrap_or(0);
        let (results, mut calls) = (self.device.zeros(trial.activations, [rows, widest])?, Vec::new());
        for weight in &trial.weights {
            let input = self.input(rows, weight.shape().cols(), trial.activations)?;
            calls.push((input, weight, results.slice_cols(0..weight.shape().rows())?));
        }
        let mut pass =
            || calls.iter_mut().try_for_each(|(input, weight, out)| self.device.matmul(input, *weight).run_into(out));
        let once = self.device.time(1, &mut pass)?;
        let samples = (PATIENCE.as_nanos() / once.as_nanos().max(1)).min(25) as usize;
        Ok(if samples < 3 { once } else { self.device.time(samples, pass)? }.as_secs_f64())
    }

    fn row(&self, format: Option<Format>, bar: &ProgressBar) -> Outcome<[String; 7]> {
        let name = format.map_or("as stored".into(), |format| format.to_string());
        bar.set_message(name.clone());
        let (trial, weights) = (self.trial(format, bar)?, self.workload.weights());
        let (decode, prefill) = (self.seconds(&trial, 1)?, self.seconds(&trial, self.prefill_rows)?);
        Ok([
            name,
            format!("{:.2}", trial.bits / weights),
            format!("{:.3}%", 100.0 * trial.error),
            figure(decode * 1e6),
            figure(trial.bits / 8e9 / decode),
            figure(prefill * 1e6),
            figure(2e-12 * weights * self.prefill_rows as f64 / prefill),
        ])
    }
}

/// At least three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}

fn introduce(device: &Device, global: &Global) -> Outcome {
    let why = if global.backend.is_some() { "as --backend asks" } else { "the best that this machine has" };
    say!("device: {device:?}, {why}")?;
    for (backend, reason) in device.passed_over() {
        say!("  not {backend}: {}", reason.to_string().lines().next().unwrap_or_default())?;
    }
    Ok(())
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let formats = args.formats.iter().map(|name| name.parse().map(Some)).collect::<Result<Vec<Option<Format>>, _>>()?;
    let device = global.device()?;
    introduce(&device, global)?;
    let size = Size::for_device(&device);
    let workload = match &args.model {
        Some(path) => Workload::of_model(&device, path, args.sample.unwrap_or(size.sample))?,
        None => Workload::built_in(&device, &size)?,
    };
    say!("weights: {} million in {}\n", figure(workload.weights() / 1e6), workload.description)?;

    let formats: Vec<_> = workload.is_quantized().then_some(None).into_iter().chain(formats).collect();
    let bar = progress::counting_bar((formats.len() * workload.matrices.len()) as u64);
    let comparison = Comparison::new(&device, &workload, size.prefill_rows)?;
    let mut table = Table::new(["format", "bits/weight", "error", "decode us", "GB/s", "prefill us", "TFLOP/s"]);
    for format in formats {
        table.row(comparison.row(format, &bar)?);
    }
    drop(bar);
    let baseline = if workload.is_quantized() { "stored" } else { "unquantized" };
    say!("{table}\n\nError is relative RMS against the {baseline} weights' product with random activations.")?;
    say!("Times are for one pass through all the matrices: M = 1 at decode, M = {} at prefill.", size.prefill_rows)
}
