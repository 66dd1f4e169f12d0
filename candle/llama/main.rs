//! Runs candle's quantized Llama on a GGUF file, with candle's `QMatMul` and with tilemul's, and compares the two.
//!
//! ```sh
//! cargo run --release -p tilemul-candle-llama --example candle_llama -- MODEL.gguf    # with --features cuda, on a GPU
//! ```

mod ceiling;
mod random;

use std::io::Cursor;
use std::path::PathBuf;
use std::time::Instant;

use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::{D, Device, Error, Result, Tensor, bail};
// The model's source names these.
use candle_transformers::{quantized_nn, utils};
use clap::Parser;

#[expect(dead_code, reason = "the example needs only part of candle's model")]
mod stock {
    use candle_core as candle;
    include!(concat!(env!("OUT_DIR"), "/quantized_llama.rs"));
}

#[expect(dead_code, reason = "the example needs only part of candle's model")]
mod ours {
    /// candle, with one type changed.
    mod candle {
        pub use candle_core::*;
        pub mod quantized {
            pub use candle_core::quantized::*;
            pub use tilemul_candle::QMatMul;
        }
    }
    include!(concat!(env!("OUT_DIR"), "/quantized_llama.rs"));
}

#[expect(dead_code, reason = "the example needs only part of candle's model")]
mod idle {
    mod candle {
        pub use candle_core::*;
        pub mod quantized {
            pub use candle_core::quantized::*;

            pub use crate::ceiling::QMatMul;
        }
    }
    include!(concat!(env!("OUT_DIR"), "/quantized_llama.rs"));
}

#[derive(Parser)]
struct Options {
    /// A Llama in GGUF, with its tokenizer [default: random weights, for timing]
    model: Option<PathBuf>,
    #[arg(long, default_value = "The capital of France is")]
    prompt: String,
    /// The tokens to generate
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(2..))]
    tokens: u16,
    /// The numbers of sequences to decode at once
    #[arg(long, value_delimiter = ',', default_value = "1,16", value_parser = clap::value_parser!(u16).range(1..))]
    batch: Vec<u16>,
    /// The width and the layers of the random model
    #[arg(long, num_args = 2, default_values = ["2048", "16"])]
    random: Vec<usize>,
    /// Use the CPU even if there is a GPU
    #[arg(long)]
    cpu: bool,
}

/// The first sequence's greedy tokens, and the tokens a second of them all after the prompt.
type Run = (Vec<u32>, f64);

fn generate(mut forward: impl FnMut(&Tensor, usize) -> Result<Tensor>, prompts: &Tensor, count: usize) -> Result<Run> {
    let (batch, length) = prompts.dims2()?;
    let mut next = |input: &Tensor, place| forward(input, place)?.argmax(D::Minus1)?.to_vec1::<u32>();
    // A token at a time, since with several prompts of several tokens the model gives its own layer strided rows.
    for place in 0..length - 1 {
        next(&prompts.narrow(1, place, 1)?.contiguous()?, place)?;
    }
    let mut steps = vec![next(&prompts.narrow(1, length - 1, 1)?.contiguous()?, length - 1)?];
    let start = Instant::now();
    for step in 1..count {
        let last = Tensor::from_slice(&steps[step - 1], (batch, 1), prompts.device())?;
        steps.push(next(&last, length + step - 1)?);
    }
    Ok((steps.iter().map(|step| step[0]).collect(), (batch * (count - 1)) as f64 / start.elapsed().as_secs_f64()))
}

/// The fastest run of `generate` with candle's layers, with ours and with idle ones, for each batch.
fn compare(file: &[u8], prompt: &[u32], options: &Options) -> Result<Vec<[Run; 3]>> {
    let device = if options.cpu { Device::Cpu } else { Device::cuda_if_available(0)? };
    let content = || Content::read(&mut Cursor::new(file));
    let mut stock = stock::ModelWeights::from_gguf(content()?, &mut Cursor::new(file), &device)?;
    let mut ours = ours::ModelWeights::from_gguf(content()?, &mut Cursor::new(file), &device)?;
    let mut idle = idle::ModelWeights::from_gguf(content()?, &mut Cursor::new(file), &device)?;
    let count = options.tokens.into();
    let fastest_runs = |&batch: &u16| {
        let prompts = Tensor::new(prompt, &device)?.unsqueeze(0)?.repeat((batch.into(), 1))?;
        let mut fastest = <[Run; 3]>::default();
        // The first round compiles and loads kernels.
        for _ in 0..4 {
            let runs = [
                generate(|x, place| stock.forward(x, place), &prompts, count)?,
                generate(|x, place| ours.forward(x, place), &prompts, count)?,
                generate(|x, place| idle.forward(x, place), &prompts, count)?,
            ];
            for (best, run) in fastest.iter_mut().zip(runs).filter(|(best, run)| run.1 > best.1) {
                *best = run;
            }
        }
        Ok(fastest)
    };
    options.batch.iter().map(fastest_runs).collect()
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (file, tokenizer) = match &options.model {
        Some(path) => {
            let file = std::fs::read(path).map_err(|cause| Error::from(cause).with_path(path))?;
            let tokenizer = tokenizers::Tokenizer::from_gguf(&Content::read(&mut Cursor::new(&file))?)?;
            (file, Some(tokenizer))
        }
        None => (random::llama(options.random[0], options.random[1])?, None),
    };
    let prompt: Vec<u32> = match &tokenizer {
        Some(tokenizer) => tokenizer.encode(&*options.prompt, true).map_err(Error::msg)?.get_ids().into(),
        None => vec![1, 2, 3, 4],
    };
    if prompt.is_empty() {
        bail!("the prompt has no tokens");
    }
    let runs = compare(&file, &prompt, &options)?;
    for (batch, [(theirs, stock), (tokens, ours), (_, ceiling)]) in options.batch.iter().zip(runs) {
        let same = tokens.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
        print!("batch {batch}: {ours:.1} tokens a second, {:.2} times candle's {stock:.1}. ", ours / stock);
        print!("Layers that took no time would give {:.2}. ", ceiling / stock);
        println!("The first {same} of {} tokens are the same", tokens.len());
        if let Some(tokenizer) = &tokenizer {
            println!("  {:?}", tokenizer.decode(&tokens, true).map_err(Error::msg)?);
        }
    }
    Ok(())
}

#[test]
fn both_layers_give_the_same_tokens() -> Result<()> {
    let options = Options::parse_from(["", "--tokens", "6", "--batch", "1,2"]);
    for [(theirs, _), (tokens, _), _] in compare(&random::llama(256, 1)?, &[1, 2, 3], &options)? {
        assert_eq!(tokens, theirs);
        assert!(tokens.iter().any(|&token| token != tokens[0]), "the model repeats {}", tokens[0]);
    }
    Ok(())
}
