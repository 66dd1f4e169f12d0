//! What the model does with text: continue it, and be surprised by it.

use std::io::Write;
use std::path::Path;

use tilemul::Checkpoint;

use crate::Outcome;
use crate::attention::log_sum_exp;
use crate::model::Model;

pub fn read(path: &Path) -> Outcome<String> {
    Ok(std::fs::read_to_string(path).map_err(|cause| format!("can't read {}: {cause}", path.display()))?)
}

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn of(checkpoint: &Checkpoint) -> Outcome<Self> {
        let path = checkpoint.folder().ok_or("the model must be a folder or a hub id")?.join("tokenizer.json");
        let mut tokenizer: tokenizers::Tokenizer =
            read(&path)?.parse().map_err(|cause| format!("{}: {cause}", path.display()))?;
        // Some files keep the settings of a training run, which would cut or pad the text.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> Outcome<Vec<u32>> {
        Ok(self.0.encode(text, true)?.get_ids().into())
    }
}

/// Writes `prompt`, and then up to `limit` more tokens as they come.
pub fn generate(model: &Model, tokenizer: &Tokenizer, prompt: &str, limit: usize, out: &mut impl Write) -> Outcome {
    let (mut unseen, mut past) = (tokenizer.encode(prompt)?, model.empty_past());
    if unseen.is_empty() {
        return Err("the prompt is empty".into());
    }
    let mut decoder = tokenizer.0.decode_stream(true);
    let mut show = |token: u32| -> Outcome {
        write!(out, "{}", decoder.step(token)?.unwrap_or_default())?;
        Ok(out.flush()?)
    };
    unseen.iter().copied().try_for_each(&mut show)?;
    for _ in 0..limit {
        let hidden = model.forward(&mut past, &unseen)?;
        let logits = model.logits(&hidden[hidden.len() - model.config.hidden_size.get()..])?;
        let likeliest = (0..logits.len()).max_by(|&first, &second| logits[first].total_cmp(&logits[second]));
        let Some(token) = likeliest.map(|token| token as u32).filter(|&token| !model.config.ends_text(token)) else {
            break;
        };
        show(token)?;
        unseen = vec![token];
    }
    Ok(())
}

/// The exponential of the mean loss on every token but the first of its window.
pub fn perplexity(model: &Model, tokens: &[u32], window: usize) -> Outcome<f64> {
    if tokens.len() < 2 {
        return Err(format!("perplexity needs at least 2 tokens, not {}", tokens.len()).into());
    }
    let (mut loss, mut count) = (0.0, 0);
    for window in tokens.chunks(window) {
        let logits = model.logits(&model.forward(&mut model.empty_past(), window)?)?;
        for (logits, &next) in logits.chunks(model.config.vocab_size.get()).zip(&window[1..]) {
            loss += f64::from(log_sum_exp(logits) - logits[next as usize]);
            count += 1;
        }
    }
    Ok((loss / f64::from(count)).exp())
}
