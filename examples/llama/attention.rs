//! Causal attention with grouped queries and rotary positions, on the host.

use crate::Outcome;
use crate::config::Config;

/// One layer's keys and values, a row for each token so far.
#[derive(Clone, Default)]
pub struct Past {
    keys: Vec<f32>,
    values: Vec<f32>,
}

pub struct Attention {
    heads: usize,
    key_heads: usize,
    head_size: usize,
    reach: usize,
    frequencies: Vec<f32>,
}

impl Attention {
    pub fn new(config: &Config) -> Outcome<Self> {
        Ok(Self {
            heads: config.num_attention_heads.get(),
            key_heads: config.key_heads(),
            head_size: config.head_size(),
            reach: config.reach(),
            frequencies: config.rope_frequencies()?,
        })
    }

    /// Adds the new tokens to `past`, and gives what each of them gathers from it.
    pub fn run(&self, past: &mut Past, [mut queries, mut keys, values]: [Vec<f32>; 3]) -> Vec<f32> {
        let (size, key_width) = (self.head_size, self.key_heads * self.head_size);
        let first_position = past.keys.len() / key_width;
        self.rotate(&mut queries, self.heads, first_position);
        self.rotate(&mut keys, self.key_heads, first_position);
        past.keys.extend(keys);
        past.values.extend(values);

        let mut gathered = vec![0.0; queries.len()];
        for (index, (query, sum)) in queries.chunks(size).zip(gathered.chunks_mut(size)).enumerate() {
            let (end, key_head) =
                (first_position + index / self.heads + 1, index % self.heads * self.key_heads / self.heads);
            let starts = (end.saturating_sub(self.reach)..end).map(|token| token * key_width + key_head * size);
            let score = |start: usize| dot(query, &past.keys[start..][..size]) / (size as f32).sqrt();
            let scores: Vec<f32> = starts.clone().map(score).collect();
            let normalizer = log_sum_exp(&scores);
            for (start, score) in starts.zip(scores) {
                let share = (score - normalizer).exp();
                sum.iter_mut().zip(&past.values[start..]).for_each(|(sum, value)| *sum += share * value);
            }
        }
        gathered
    }

    /// Each value in the first half of a head pairs with one in the second.
    fn rotate(&self, rows: &mut [f32], heads: usize, first_position: usize) {
        for (row, position) in rows.chunks_mut(heads * self.head_size).zip(first_position..) {
            for (pair, frequency) in self.frequencies.iter().enumerate() {
                let ((sin, cos), partner) = ((position as f32 * frequency).sin_cos(), pair + self.head_size / 2);
                for head in row.chunks_mut(self.head_size) {
                    let (x, y) = (head[pair], head[partner]);
                    (head[pair], head[partner]) = (x * cos - y * sin, y * cos + x * sin);
                }
            }
        }
    }
}

pub fn dot(first: &[f32], second: &[f32]) -> f32 {
    first.iter().zip(second).map(|(x, y)| x * y).sum()
}

/// What to subtract from scores to make them log-probabilities.
pub fn log_sum_exp(scores: &[f32]) -> f32 {
    let peak = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    peak + scores.iter().map(|score| f64::from((score - peak).exp())).sum::<f64>().ln() as f32
}
