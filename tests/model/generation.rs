//! The recorded step, and the cache from one text to the next.

use pollster::block_on;
use tilemul::Result;
use tilemul::model::{Model, Sampling};

use crate::present::devices;
use crate::support::{assert_refused, cpu, data, exact, load, relative_error};

const VOCABULARY: usize = 32;

/// Takes so many tokens in each call.
fn continued(model: &mut Model, prompt: &[u32], sampling: Sampling, counts: &[usize]) -> Result<Vec<u32>> {
    model.start(prompt, sampling)?;
    let pieces = counts.iter().map(|&count| block_on(model.next_tokens(count))).collect::<Result<Vec<_>>>()?;
    Ok([prompt, &pieces.concat()].concat())
}

#[test]
fn each_greedy_token_is_the_likeliest_after_those_before_it() -> Result<()> {
    for device in devices() {
        for name in ["qwen3", "gpt-oss.gguf"] {
            let (mut model, mut judge) = (load(&device, data(name), exact())?, load(&cpu(), data(name), exact())?);
            let first = continued(&mut model, &[3, 1, 4, 1, 5], Sampling::GREEDY, &[1, 4, 0, 3])?;
            // These find all, some and none of their start in the cache.
            for prompt in [&first[..], &[&first[..7], &[9, 2]].concat(), &[6]] {
                let text = continued(&mut model, prompt, Sampling::GREEDY, &[3, 2])?;
                assert_eq!(text.len(), prompt.len() + 5);
                judge.clear();
                let logits = block_on(judge.logits(&text, prompt.len() - 1))?;
                for (row, &token) in logits.chunks(VOCABULARY).zip(&text[prompt.len()..]) {
                    let is_best = row.iter().all(|logit| *logit < row[token as usize] + 0.02);
                    assert!(is_best, "{name} on {device:?}: {text:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_tokens_however_they_are_taken() -> Result<()> {
    let mut model = load(&cpu(), data("llama"), exact())?;
    let mut text = |seed, counts| continued(&mut model, &[1, 2], Sampling { seed, ..Sampling::default() }, counts);
    let first = text(1, &[20])?;
    assert_ne!(text(2, &[20])?, first);
    assert_eq!(text(1, &[1, 7, 12])?, first);
    Ok(())
}

#[test]
fn a_prompt_in_several_chunks_is_as_one_in_short_pieces() -> Result<()> {
    let tokens = Vec::from_iter((0..300_u32).map(|index| index * index / 7 % VOCABULARY as u32));
    let mut model = load(&cpu(), data("qwen2"), exact())?;
    let at_once = block_on(model.logits(&tokens, 290))?;
    model.clear();
    for end in [100, 200] {
        block_on(model.logits(&tokens[..end], end - 1))?;
    }
    assert!(relative_error(&block_on(model.logits(&tokens, 290))?, &at_once) < 1e-3);
    Ok(())
}

#[test]
fn tokens_end_with_the_context() -> Result<()> {
    let mut model = load(&cpu(), data("llama"), exact().context(8))?;
    assert_refused(block_on(model.next_tokens(1)), "no prompt");
    assert_eq!(continued(&mut model, &[1, 2, 3], Sampling::GREEDY, &[2, usize::MAX, 1])?.len(), 8);
    assert_eq!(continued(&mut model, &[1; 8], Sampling::GREEDY, &[1])?.len(), 8);
    assert_refused(model.start(&[1; 9], Sampling::GREEDY), "9 tokens, but the context holds 8");
    assert_refused(model.start(&[], Sampling::GREEDY), "empty");
    assert_refused(model.start(&[32], Sampling::GREEDY), "token 32");
    Ok(())
}

#[test]
fn steps_see_every_key_as_the_text_grows() -> Result<()> {
    let prompt = Vec::from_iter((0..250_u32).map(|index| index * index / 7 % VOCABULARY as u32));
    let mut model = load(&cpu(), data("qwen2"), exact())?;
    let text = continued(&mut model, &prompt, Sampling::default(), &[3, 60])?;
    let after_steps = block_on(model.logits(&text, text.len() - 1))?;
    model.clear();
    assert!(relative_error(&after_steps, &block_on(model.logits(&text, text.len() - 1))?) < 1e-3);
    Ok(())
}
