//! Running the layers: a prompt in chunks, and then one recorded step a token.

use super::activations::Activations;
use super::layer::{Ends, Layer};
use crate::error::{ensure, error};
use crate::{Device, Format, Recording, Result, Tensor};

/// How each token is drawn, as by [`Device::sample`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// Only so many of the likeliest tokens can be drawn.
    pub top_k: usize,
    /// And of those, only the fewest that have this probability together.
    pub top_p: f32,
    /// The same seed and text give the same tokens.
    pub seed: u64,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 40, top_p: 0.95, seed: 0 };
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.7, ..Self::GREEDY }
    }
}

/// Where the token after those in the cache is.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Undrawn,
    /// Only on the device.
    Unread,
    Read(u32),
}

/// A model on a device, and the one text that it has seen. [`ModelOptions::load`](super::ModelOptions::load) makes it.
pub struct Model {
    device: Device,
    ends: Ends,
    layers: Vec<Layer>,
    /// Its ids and positions hold the next token and its place.
    step: Activations,
    chunk: Activations,
    logits: Tensor,
    /// Of a step with this sampling and reach.
    recording: Option<(Sampling, usize, Recording)>,
    /// The tokens of the steps that are in flight.
    drawn: Tensor,
    cached: Vec<u32>,
    next: Next,
    step_bytes: u64,
}

impl Model {
    /// The most tokens that one call of [`Self::next_tokens`] gives.
    pub const MOST_STEPS: usize = 64;

    pub(super) fn new(
        device: &Device,
        (ends, layers): (Ends, Vec<Layer>),
        [step, chunk]: [Activations; 2],
        step_bytes: u64,
    ) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            logits: device.zeros(Format::F32, [1, ends.vocabulary()])?,
            drawn: device.zeros(Format::I32, [Self::MOST_STEPS, 1])?,
            ends,
            layers,
            step,
            chunk,
            recording: None,
            cached: Vec::new(),
            next: Next::Undrawn,
            step_bytes,
        })
    }

    /// The most tokens of a prompt and its continuation together.
    pub fn context(&self) -> usize {
        self.layers[0].cache.capacity()
    }

    /// The format in which norms and attention give the matmuls their input.
    pub fn activations(&self) -> Format {
        self.step.normed.format()
    }

    /// The bytes of weights that are read for each new token.
    pub fn bytes_per_token(&self) -> u64 {
        self.step_bytes
    }

    /// The tokens whose keys and values are in the cache.
    pub fn cached(&self) -> &[u32] {
        &self.cached
    }

    /// Forgets the text, so that the next one is computed from its start.
    pub fn clear(&mut self) {
        self.rewind(&[]);
    }

    /// Starts to continue `prompt`, without waiting. What it shares with the start of the last text is not computed again.
    pub fn start(&mut self, prompt: &[u32], sampling: Sampling) -> Result<()> {
        self.check(prompt)?;
        let (device, last) = (self.device.clone(), prompt.len() - 1);
        self.record_step(sampling, last)?;
        self.rewind(&prompt[..last]);
        device.write(&mut self.step.positions, &[last as i32])?;
        if self.cached.len() == last {
            device.write(&mut self.step.ids, &[prompt[last] as i32])?;
            self.replay(last)?;
            self.cached.push(prompt[last]);
        } else {
            while self.cached.len() < prompt.len() {
                if let Some(mut x) = self.run_chunk(prompt, last)? {
                    self.draw(&mut x, sampling)?;
                }
            }
        }
        self.next = Next::Unread;
        Ok(())
    }

    /// The next `count` tokens, or as many as the context has room for. The call waits only once.
    ///
    /// A GPU idles between calls, so ask for some tens of milliseconds' worth. The model does not stop at a token that
    /// [ends the reply](super::Tokenizer::is_end): drop that and what follows.
    pub async fn next_tokens(&mut self, count: usize) -> Result<Vec<u32>> {
        let fed = match self.next {
            Next::Undrawn => return Err(error!(InvalidInput, "the model has no prompt to continue: call `start`")),
            Next::Unread => None,
            Next::Read(token) => Some(token),
        };
        let count = count.min(Self::MOST_STEPS).min(self.context() - self.cached.len() - usize::from(fed.is_some()));
        if count == 0 {
            return Ok(Vec::new());
        }
        // If the wait fails or is given up, the device is ahead of the host.
        self.next = Next::Undrawn;
        for index in 0..count {
            if index > 0 || fed.is_some() {
                self.replay(self.cached.len() + index - usize::from(fed.is_none()))?;
            }
            self.device.copy_into(&self.step.ids, &mut self.drawn.slice_rows(index..index + 1)?)?;
        }
        let tokens = self.drawn.slice_rows(0..count)?.to_vec_async::<i32>().await?;
        let tokens = Vec::from_iter(tokens.into_iter().map(i32::cast_unsigned));
        self.cached.extend(fed.iter().chain(&tokens[..count - 1]));
        self.next = Next::Read(tokens[count - 1]);
        Ok(tokens)
    }

    /// The logits for what follows each of `tokens[first..]`, a row for each. It reuses the cache as [`Self::start`] does.
    pub async fn logits(&mut self, tokens: &[u32], first: usize) -> Result<Vec<f32>> {
        self.check(tokens)?;
        ensure!(first < tokens.len(), InvalidInput, "there is no token {first} among {}", tokens.len());
        self.rewind(&tokens[..first]);
        let mut rows = Vec::new();
        while self.cached.len() < tokens.len() {
            let Some(mut x) = self.run_chunk(tokens, first)? else { continue };
            let mut logits = self.device.zeros(Format::F32, [x.tokens(), self.ends.vocabulary()])?;
            self.ends.predict(&self.device, &mut x, &mut logits)?;
            rows.extend(logits.to_vec_async::<f32>().await?);
        }
        Ok(rows)
    }

    fn check(&self, tokens: &[u32]) -> Result<()> {
        let (count, context, vocabulary) = (tokens.len(), self.context(), self.ends.vocabulary());
        ensure!(count > 0, InvalidInput, "the prompt is empty");
        ensure!(count <= context, InvalidInput, "the prompt has {count} tokens, but the context holds {context}");
        let stray = tokens.iter().find(|&&token| token as usize >= vocabulary);
        stray.map_or(Ok(()), |token| Err(error!(InvalidInput, "token {token} is not among the model's {vocabulary}")))
    }

    /// Keeps what the cache has of the start of `tokens`.
    fn rewind(&mut self, tokens: &[u32]) {
        self.cached.truncate(self.cached.iter().zip(tokens).take_while(|(cached, token)| cached == token).count());
        self.next = Next::Undrawn;
    }

    /// Adds the next of `tokens` to the cache, and gives the results of any among them from `wanted` on.
    fn run_chunk(&mut self, tokens: &[u32], wanted: usize) -> Result<Option<Activations>> {
        let (device, start) = (&self.device, self.cached.len());
        let end = tokens.len().min(start + self.chunk.tokens());
        let mut x = self.chunk.slice(0..end - start)?;
        device.write(&mut x.ids, bytemuck::cast_slice::<u32, i32>(&tokens[start..end]))?;
        device.write(&mut x.positions, &Vec::from_iter(start as i32..end as i32))?;
        self.ends.embed(device, &mut x)?;
        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            layer.run(&Layer::REMEMBER, device, &mut x)?;
            if index == last {
                x = x.slice(wanted.clamp(start, end) - start..end - start)?;
            }
            if x.tokens() > 0 {
                layer.run(&Layer::UPDATE, device, &mut x)?;
            }
        }
        self.cached.extend(&tokens[start..end]);
        Ok(Some(x).filter(|x| x.tokens() > 0))
    }

    /// Records a step, unless the last recording serves.
    fn record_step(&mut self, sampling: Sampling, position: usize) -> Result<()> {
        let (device, reach) = (self.device.clone(), Activations::reach_at(position));
        if self.recording.as_ref().is_none_or(|recorded| (recorded.0, recorded.1) != (sampling, reach)) {
            self.recording = Some((sampling, reach, device.record(|| self.run_step(sampling, reach))?));
        }
        Ok(())
    }

    fn run_step(&mut self, sampling: Sampling, reach: usize) -> Result<()> {
        let mut x = Activations { reach, ..self.step.clone() };
        self.ends.embed(&self.device, &mut x)?;
        for layer in &mut self.layers {
            layer.run(&Layer::REMEMBER, &self.device, &mut x)?;
            layer.run(&Layer::UPDATE, &self.device, &mut x)?;
        }
        self.draw(&mut x, sampling)
    }

    /// Draws the token after the one of `x`, and makes it the next step's.
    fn draw(&mut self, x: &mut Activations, Sampling { temperature, top_k, top_p, seed }: Sampling) -> Result<()> {
        self.ends.predict(&self.device, x, &mut self.logits)?;
        let sample = self.device.sample(&self.logits).temperature(temperature).top_k(top_k).top_p(top_p).seed(seed);
        sample.advance(&mut self.step.positions).run_into(&mut self.step.ids)
    }

    /// Runs the step whose token is at `position`.
    fn replay(&mut self, position: usize) -> Result<()> {
        if let Some((sampling, ..)) = self.recording {
            self.record_step(sampling, position)?;
        }
        self.recording.iter().try_for_each(|(.., recording)| recording.replay())
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a model of {} layers on {:?}", self.layers.len(), self.device)
    }
}
