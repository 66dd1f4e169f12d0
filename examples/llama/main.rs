//! Runs a Llama-family model (Llama, Mistral, Qwen2), with every linear layer on tilemul.
//!
//! Attention, norms and the MLP's gate are plain host code, and activations cross to the device and back at every
//! layer. So this shows what a format does to a model, and not how fast an engine can be.
//!
//! ```sh
//! cargo run --release --example llama -- generate "The capital of France is" --format int4-g32
//! cargo run --release --example llama -- perplexity examples/llama/opticks.txt --format mxfp8
//! ```

mod attention;
mod config;
mod linear;
mod model;
#[cfg(test)]
mod tests;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tilemul::{BackendKind, Checkpoint, Device, Format};

use linear::Formats;
use model::Model;
use text::Tokenizer;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Runs a Llama-family model. Its linear layers are tilemul's; attention and norms are plain host code.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A hub id or a folder, such as one that `tilemul quantize` wrote
    #[arg(long, global = true, default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// cpu, webgpu, cuda or hip [default: the best there is]
    #[arg(long, global = true)]
    backend: Option<BackendKind>,
    /// Quantize the linear layers as they load [default: as stored]
    #[arg(long, global = true)]
    format: Option<Format>,
    /// Quantize the embedding too, and with it a tied output layer [default: as stored]
    #[arg(long, global = true, value_name = "FORMAT")]
    embedding: Option<Format>,
    /// The format of each linear layer's input
    #[arg(long, global = true, value_name = "FORMAT", default_value = "bf16")]
    activations: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Continue a prompt, always with the likeliest token
    Generate {
        prompt: String,
        /// Stop after so many new tokens
        #[arg(long, default_value_t = 64)]
        tokens: usize,
    },
    /// Measure perplexity on a text file
    Perplexity {
        file: PathBuf,
        /// The tokens in each window. Windows see nothing of each other
        #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(2..))]
        window: u32,
        /// Use only so many tokens from the start [default: all]
        #[arg(long)]
        tokens: Option<usize>,
    },
}

fn open(model: &std::path::Path) -> tilemul::Result<Checkpoint<'static>> {
    let mut announced = String::new();
    Checkpoint::open_or_download(model, |progress| {
        let file = progress.file();
        if announced != file {
            eprintln!("downloading {file}");
            announced = file.into();
        }
    })
}

fn run(cli: Cli) -> Outcome {
    let checkpoint = open(&cli.model)?;
    let tokenizer = Tokenizer::of(&checkpoint)?;
    let device = cli.backend.map_or_else(Device::best, Device::new)?;
    let formats = Formats { weights: cli.format, embedding: cli.embedding, activations: cli.activations };
    for format in [cli.format, cli.embedding, Some(cli.activations)].into_iter().flatten() {
        if linear::lacks_scale(format) {
            eprintln!("warning: {format} has no scale, so small values round to 0");
        }
    }
    let model = Model::load(&device, &checkpoint, formats)?;
    eprintln!("{:.1} MB of matrices on {device:?}", model.matrix_bytes() / 1e6);

    let mut out = std::io::stdout();
    match cli.command {
        Command::Generate { prompt, tokens } => {
            text::generate(&model, &tokenizer, &prompt, tokens, &mut out)?;
            Ok(writeln!(out)?)
        }
        Command::Perplexity { file, window, tokens: limit } => {
            let mut tokens = tokenizer.encode(&text::read(&file)?)?;
            tokens.truncate(limit.unwrap_or(usize::MAX));
            let perplexity = text::perplexity(&model, &tokens, window as usize)?;
            Ok(writeln!(out, "perplexity {perplexity:.3} on {} tokens, in windows of {window}", tokens.len())?)
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
