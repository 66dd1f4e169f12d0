//! `tilemul perplexity`.

use std::path::PathBuf;

use pollster::block_on;
use rayon::prelude::*;
use serde_json::json;
use tilemul::Format;
use tilemul::model::{Source, Tokenizer};

use super::Formats;
use crate::output::{self, say};
use crate::{Global, Outcome};

const USUAL_WINDOW: usize = 512;
/// The rows of logits that the host holds at once.
const ROWS_AT_ONCE: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, a folder or a hub id
    model: PathBuf,
    /// The text to predict, in UTF-8
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// Also compare each prediction with this model's, which runs as stored
    #[arg(long, value_name = "MODEL")]
    against: Option<PathBuf>,
    /// The tokens of each window. Windows see nothing of each other [default: 512, within the model's limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    context: Option<u32>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Convert the linear layers as they load [default: as stored]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    formats: Formats,
}

/// Sums over the predicted tokens.
#[derive(Clone, Copy, Default)]
struct Totals {
    tokens: usize,
    loss: f64,
    reference_loss: f64,
    divergence: f64,
    agreements: usize,
}

/// The likeliest token, and the logarithm of the softmax's divisor.
fn summarize(logits: &[f32]) -> (usize, f64) {
    let best = (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
    let sum: f64 = logits.iter().map(|logit| f64::from((logit - logits[best]).exp())).sum();
    (best, f64::from(logits[best]) + sum.ln())
}

impl Totals {
    fn of_token(token: u32, logits: &[f32], reference: Option<&[f32]>) -> Self {
        let (best, shift) = summarize(logits);
        let alone = Self { tokens: 1, loss: shift - f64::from(logits[token as usize]), ..Self::default() };
        let Some(reference) = reference else { return alone };
        let (reference_best, reference_shift) = summarize(reference);
        let term = |(&ours, &theirs): (&f32, &f32)| {
            let (ours, theirs) = (f64::from(ours) - shift, f64::from(theirs) - reference_shift);
            theirs.exp() * (theirs - ours)
        };
        Self {
            reference_loss: reference_shift - f64::from(reference[token as usize]),
            divergence: logits.iter().zip(reference).map(term).sum(),
            agreements: usize::from(best == reference_best),
            ..alone
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens + other.tokens,
            loss: self.loss + other.loss,
            reference_loss: self.reference_loss + other.reference_loss,
            divergence: self.divergence + other.divergence,
            agreements: self.agreements + other.agreements,
        }
    }
}

/// The tokens that start every text, and then those of `text`.
fn tokenize(source: &Source, text: &str) -> Outcome<(Vec<u32>, Vec<u32>)> {
    let tokenizer = block_on(Tokenizer::read(source))?;
    let (mut start, mut tokens) = (tokenizer.encode("")?, tokenizer.encode(text)?);
    start.truncate(start.iter().zip(&tokens).take_while(|(first, second)| first == second).count());
    tokens.drain(..start.len());
    Ok((start, tokens))
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let path = args.text.display();
    let text = std::fs::read_to_string(&args.text).map_err(|cause| format!("can't read {path}: {cause}"))?;
    if text.contains('\0') {
        return Err(format!("{path} has zero bytes, as UTF-16 does: save it as UTF-8").into());
    }
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    let device = global.device()?;
    let window = |trained: usize| args.context.map_or(trained.min(USUAL_WINDOW), |tokens| tokens as usize);
    let open =
        |model, options| super::open(model, &device, options, Some(&|_, trained| Ok(window(trained).min(text.len()))));
    let (options, exact) = (args.formats.options(args.format), args.formats.of_reference(&device));
    let checkpoint = open(&args.model, options)?;
    let source = block_on(Source::new(&checkpoint))?;
    let (vocabulary, tokenized) = (source.vocabulary(), tokenize(&source, &text)?);
    let other = args.against.as_deref().map(|other| open(other, exact.options(None))).transpose()?;
    let other = other.as_ref().map(|other| block_on(Source::new(other))).transpose()?;
    if let Some(other) = &other
        && (other.vocabulary() != vocabulary || tokenize(other, &text)? != tokenized)
    {
        return Err("the two models have different tokens, so their predictions can't be compared".into());
    }
    let (start, tokens) = tokenized;
    let context = window(source.context());
    let longest = context.min(start.len() + tokens.len());
    if longest <= start.len().max(1) {
        return Err(format!("{path} is too short: perplexity needs a token to predict from, and one to predict").into());
    }

    if let Some(other) = &other {
        let first = block_on(options.context(longest).reserve(&device, &source))?;
        let second = block_on(exact.options(None).context(longest).reserve(&device, other));
        drop((first, second.map_err(|error| format!("--against needs room for both models, and {error}"))?));
        device.synchronize()?;
    }
    let mut model = args.formats.load(&device, &source, args.format, [longest, ROWS_AT_ONCE])?;
    let mut reference = other.map(|other| exact.load(&device, &other, None, [longest, ROWS_AT_ONCE])).transpose()?;
    let (bar, mut totals) = (crate::progress::counting_bar(tokens.len() as u64), Totals::default());
    for part in tokens.chunks(longest - start.len()) {
        let window = [&start[..], part].concat();
        for first in (start.len().saturating_sub(1)..window.len() - 1).step_by(ROWS_AT_ONCE) {
            let seen = &window[..(first + ROWS_AT_ONCE).min(window.len() - 1)];
            let ours = block_on(model.logits(seen, first))?;
            let theirs = reference.as_mut().map(|reference| block_on(reference.logits(seen, first))).transpose()?;
            let rows = ours.par_chunks(vocabulary).enumerate().map(|(row, logits)| {
                let reference = theirs.as_ref().map(|theirs| &theirs[row * vocabulary..][..vocabulary]);
                Totals::of_token(window[first + row + 1], logits, reference)
            });
            totals = rows.collect::<Vec<_>>().into_iter().fold(totals, Totals::plus);
            if !(totals.loss + totals.divergence).is_finite() {
                return Err("some logits are not finite: the weights are damaged, or overflow their format".into());
            }
            bar.set_position(totals.tokens as u64);
        }
    }
    drop(bar);

    let mean = |total: f64| total / totals.tokens as f64;
    let mut figures = vec![("perplexity", mean(totals.loss).exp())];
    if reference.is_some() {
        figures.push(("reference_perplexity", mean(totals.reference_loss).exp()));
        figures.push(("kl_divergence", mean(totals.divergence).max(0.0)));
        figures.push(("top1_agreement", mean(totals.agreements as f64)));
    }
    if args.json {
        let activations = model.activations().to_string();
        let mut object = json!({"tokens": totals.tokens, "context": context, "activations": activations});
        figures.into_iter().for_each(|(name, figure)| object[name] = figure.into());
        return output::json(&object);
    }
    figures.into_iter().try_for_each(|(name, figure)| say!("{name} {figure:.4}"))?;
    say!("over {} tokens, in windows of {context}", totals.tokens)
}
