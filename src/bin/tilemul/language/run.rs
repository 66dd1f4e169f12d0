//! `tilemul run`.

use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, IsTerminal, Write, stdin, stdout};
use std::path::PathBuf;
use std::time::Instant;

use clap::value_parser;
use pollster::block_on;
use tilemul::Format;
use tilemul::model::{Message, Model, ModelOptions, Sampling, Source, TextStream, Tokenizer};

use super::interrupt::Interrupt;
use super::{Formats, Pace, tell};
use crate::output::printable;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, a folder or a hub id
    model: PathBuf,
    /// What to answer [default: chat, with a line of stdin for each turn]
    prompt: Option<String>,
    /// End a reply after so many tokens [default: when the model does, or the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = Sampling::default().temperature, value_parser = parse_temperature)]
    temperature: f32,
    /// Repeat an earlier run's draws [default: a random one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Continue the text as it is, without the model's chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens of prompt and reply together [default: the prompt and 4096 more, within the model's limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    context: Option<u32>,
    /// Convert the linear layers as they load [default: as stored]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    formats: Formats,
}

fn parse_temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value: &f32| value.is_finite() && *value >= 0.0).ok_or("expected a number from 0 up")
}

impl Args {
    fn is_raw(&self, tokenizer: &Tokenizer) -> bool {
        self.raw || !tokenizer.has_chat_template()
    }

    /// The prompt, and the context. A chat's is a greeting, which tries the template before the long load.
    fn opening(&self, tokenizer: &Tokenizer, trained: usize) -> Outcome<(Vec<u32>, usize)> {
        let text = self.prompt.as_deref().unwrap_or("Hi");
        let first = match self.is_raw(tokenizer) {
            true => tokenizer.encode(text)?,
            false => tokenizer.encode_chat(&[Message::user(text)])?,
        };
        let room = self.max_tokens.unwrap_or(0).max(ModelOptions::USUAL_CONTEXT);
        let context = self.context.map_or(trained.min(first.len().saturating_add(room)), |tokens| tokens as usize);
        match self.prompt {
            Some(_) => check_length(&first, context)?,
            None if first.len() < context => {}
            None => return Err(format!("a chat needs a context of over {} tokens: see --context", first.len()).into()),
        }
        Ok((first, context))
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let device = global.device()?;
    let context = |tokenizer: &Tokenizer, trained| Ok(args.opening(tokenizer, trained)?.1);
    let checkpoint = super::open(&args.model, &device, args.formats.options(args.format), Some(&context))?;
    let source = block_on(Source::new(&checkpoint))?;
    let tokenizer = block_on(Tokenizer::read(&source))?;
    let (is_raw, (first, context)) = (args.is_raw(&tokenizer), args.opening(&tokenizer, source.context())?);
    if is_raw && !args.raw {
        tell("the model has no chat template, so it continues the text as it is");
    }

    let model = args.formats.load(&device, &source, args.format, [context, first.len()])?;
    drop(source);
    drop(checkpoint);
    let seed = args.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
    let sampling = Sampling { temperature: args.temperature, seed, ..Sampling::default() };
    let mut speaker = Speaker { model, tokenizer, sampling, limit: args.max_tokens.unwrap_or(usize::MAX), is_raw };
    if args.prompt.is_some() { speaker.reply(&first, None).map(drop) } else { speaker.chat() }
}

fn check_length(prompt: &[u32], context: usize) -> Outcome {
    match prompt.len() {
        0 => Err("the prompt is empty".into()),
        count if count >= context => {
            Err(format!("the prompt has {count} tokens, which leaves no room in a context of {context}: see --context")
                .into())
        }
        _ => Ok(()),
    }
}

/// Writes the model's text so that it can't steer a terminal, and says whether anyone still reads it.
fn show(text: &str) -> Outcome<bool> {
    let escape = |letter| if matches!(letter, '\n' | '\t') { letter.into() } else { printable(&String::from(letter)) };
    match write!(stdout(), "{}", String::from_iter(text.chars().map(escape))).and_then(|()| stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("can't write to stdout: {error}").into()),
    }
}

struct Speaker {
    model: Model,
    tokenizer: Tokenizer,
    sampling: Sampling,
    limit: usize,
    is_raw: bool,
}

impl Speaker {
    /// Streams the reply, and gives its text unless stdout has closed.
    fn reply(&mut self, prompt: &[u32], interrupt: Option<Interrupt>) -> Outcome<Option<String>> {
        let (mut stream, mut reply, mut pace) = (TextStream::default(), String::new(), Pace::new());
        // A continuation keeps its first space, which a new text would lose.
        for &token in prompt.iter().filter(|_| self.is_raw) {
            self.tokenizer.decode_next(&mut stream, token)?;
        }
        self.tokenizer.decode_rest(&mut stream)?;
        let cached = self.model.cached().iter().zip(&prompt[..prompt.len() - 1]);
        let known = cached.take_while(|(cached, token)| cached == token).count();
        let (start, mut first_token_seconds) = (Instant::now(), None);
        self.model.start(prompt, self.sampling)?;
        let (mut drawn, mut shown, mut is_full) = (0, 0, false);
        while shown == drawn && drawn < self.limit && !is_full && !interrupt.as_ref().is_some_and(Interrupt::is_pressed)
        {
            let tokens = pace.next_tokens(&mut self.model, self.limit - drawn)?;
            first_token_seconds.get_or_insert(start.elapsed().as_secs_f64());
            (drawn, is_full) = (drawn + tokens.len(), tokens.is_empty());
            for &token in tokens.iter().take_while(|&&token| !self.tokenizer.is_end(token)) {
                let text = self.tokenizer.decode_next(&mut stream, token)?;
                if !show(&text)? {
                    return Ok(None);
                }
                (reply, shown) = (reply + &text, shown + 1);
            }
        }
        let (seconds, rest) = (start.elapsed().as_secs_f64(), self.tokenizer.decode_rest(&mut stream)?);
        let is_read = show(&format!("{rest}\n"))?;
        if is_full {
            tell(format_args!("the context of {} tokens is full: see --context", self.model.context()));
        }
        if let Some(waited) = first_token_seconds {
            let rate = |tokens: usize, seconds: f64| format!(", {:.1} tokens/s", tokens as f64 / seconds);
            let later = if drawn > 1 { rate(drawn - 1, seconds - waited) } else { String::new() };
            let (count, new) = (prompt.len(), prompt.len() - known);
            let earlier = if known > 0 { format!(", {new} of them new") } else { String::new() } + &rate(new, waited);
            tell(format_args!("prompt: {count} tokens{earlier}; reply: {shown} tokens{later}"));
        }
        Ok(is_read.then_some(reply + &rest))
    }

    fn chat(&mut self) -> Outcome {
        let (is_typed, mut messages, mut lines) = (stdin().is_terminal(), Vec::new(), stdin().lines());
        loop {
            if is_typed {
                let _ = write!(std::io::stderr(), "\n> ");
            }
            let Some(line) = lines.next() else { return Ok(()) };
            let line = line.map_err(|cause| format!("can't read stdin: {cause}"))?;
            let line = line.trim_start_matches('\u{FEFF}');
            if line.trim().is_empty() {
                continue;
            }
            let prompt = match self.prompt_for(&mut messages, line) {
                Err(error) if is_typed => {
                    tell(format_args!("error: {error}"));
                    continue;
                }
                prompt => prompt?,
            };
            let Some(reply) = self.reply(&prompt, is_typed.then(Interrupt::catch))? else { return Ok(()) };
            messages.extend([Message::user(line), Message::assistant(reply)]);
        }
    }

    /// Forgets the oldest exchanges of `messages`, until a quarter of the context is left for the reply to `line`.
    fn prompt_for(&self, messages: &mut Vec<Message>, line: &str) -> Outcome<Vec<u32>> {
        let context = self.model.context();
        let encode = |earlier: &[Message]| match self.is_raw {
            true => self.tokenizer.encode(line),
            false => self.tokenizer.encode_chat(&[earlier, &[Message::user(line)]].concat()),
        };
        let (mut prompt, mut forgotten) = (encode(messages)?, 0);
        while prompt.len() > context - context / 4 && forgotten < messages.len() {
            forgotten += 2;
            prompt = encode(&messages[forgotten..])?;
        }
        check_length(&prompt, context)?;
        if messages.drain(..forgotten).len() > 0 {
            tell(format_args!("the model forgets the first {forgotten} messages, to stay within --context {context}"));
        }
        Ok(prompt)
    }
}
