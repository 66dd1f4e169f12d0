//! Rotary embeddings against f64, with each scaling as its paper or its model's code states it.

use std::f64::consts::TAU;

use super::super::case::{Case, Cases, pick};
use super::super::data::normal;
use super::super::matrix::Matrix;
use super::super::oracle::Values;
use super::super::placement::{ALIGNED, Placed};
use super::super::products::FLOATS;
use super::{Within, expect_fault, expect_within, token_list};
use crate::{Device, Element, Result, Rope, RopeLayout, RopeScaling};

/// Of the sum of a pair's magnitudes.
const TOLERANCE: f64 = 1.0 / (1 << 20) as f64;
const SCALINGS: [&str; 6] = ["plain", "linear", "llama3", "yarn", "yarn-untruncated", "factors"];
pub(super) const LAYOUTS: [(&str, RopeLayout); 2] = [("halves", RopeLayout::Halves), ("pairs", RopeLayout::Pairs)];

#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub scaling: &'static str,
    pub layout: RopeLayout,
    pub head_dim: usize,
    pub rotated: usize,
}

impl Rotation {
    const BASE: f64 = 150_000.0;

    pub fn upload(&self, device: &Device) -> Result<Rope> {
        let table = device.rope_table(self.head_dim, Self::BASE).layout(self.layout).rotated(self.rotated);
        let yarn = |truncate, attention_factor| {
            let (factor, original_context) = (32.0, 4096);
            RopeScaling::Yarn { factor, original_context, beta_fast: 32.0, beta_slow: 1.0, truncate, attention_factor }
        };
        let scaling = match self.scaling {
            "linear" => RopeScaling::Linear { factor: 2.5 },
            "llama3" => {
                RopeScaling::Llama3 { factor: 8.0, low_freq_factor: 1.0, high_freq_factor: 4.0, original_context: 8192 }
            }
            "yarn" => yarn(true, None),
            "yarn-untruncated" => yarn(false, Some(0.75)),
            "factors" => RopeScaling::Factors((0..self.rotated / 2).map(|pair| 0.125 + pair as f32).collect()),
            _ => return table.run(),
        };
        table.scaling(scaling).run()
    }

    /// The positions in which a pair makes one turn, and what its values are multiplied by.
    fn wavelength_and_gain(&self, pair: usize) -> (f64, f64) {
        let (pair, pairs) = (pair as f64, self.rotated as f64 / 2.0);
        let plain = TAU * Self::BASE.powf(pair / pairs);
        let blend = |kept: f64, factor: f64| plain / (kept + (1.0 - kept) / factor);
        let yarn = |round: [fn(f64) -> f64; 2]| {
            let pair_of = |wavelength: f64| pairs * (wavelength / TAU).log(Self::BASE);
            let (low, high) = (round[0](pair_of(4096.0 / 32.0)), round[1](pair_of(4096.0)));
            blend(1.0 - ((pair - low) / (high - low)).clamp(0.0, 1.0), 32.0)
        };
        match self.scaling {
            "linear" => (plain * 2.5, 1.0),
            "llama3" if plain > 8192.0 => (plain * 8.0, 1.0),
            "llama3" if plain >= 8192.0 / 4.0 => (blend((8192.0 / plain - 1.0) / 3.0, 8.0), 1.0),
            "yarn" => (yarn([f64::floor, f64::ceil]), 1.0 + 32_f64.ln() / 10.0),
            "yarn-untruncated" => (yarn([|end| end; 2]), 0.75),
            "factors" => (plain * (0.125 + pair), 1.0),
            _ => (plain, 1.0),
        }
    }

    pub fn turn(&self, head: &mut [Within], position: u32) {
        for pair in 0..self.rotated / 2 {
            let (wavelength, gain) = self.wavelength_and_gain(pair);
            let (sin, cos) = (TAU * f64::from(position) / wavelength).sin_cos();
            let [first, second] = match self.layout {
                RopeLayout::Halves => [pair, pair + self.rotated / 2],
                RopeLayout::Pairs => [2 * pair, 2 * pair + 1],
            };
            let ((x, x_slack), (y, y_slack)) = (head[first], head[second]);
            let slack = gain * (x_slack + y_slack + TOLERANCE * (x.abs() + y.abs()));
            head[first] = (gain * (x * cos - y * sin), slack);
            head[second] = (gain * (y * cos + x * sin), slack);
        }
    }
}

fn alone(scaling: &'static str, (name, layout): (&str, RopeLayout)) -> Case {
    Case::new(format!("rope/{scaling}/{name}"), async move |device, rng| {
        let positions = [0, 1, rng.u32(..4096), 131_071, rng.u32(100_000..1_000_000), (1 << 24) + 1];
        let odd_sizes = pick(rng, &[[6, 6], [80, 20], [256, 64], [1024, 1022]]);
        for ([head_dim, rotated], element) in [([128, 128], Element::F32), (odd_sizes, pick(rng, &FLOATS))] {
            let rotation = Rotation { scaling, layout, head_dim, rotated };
            let x = Matrix::of_values(element, [positions.len(), 3 * head_dim], |_| normal(rng));
            let mut place = || Placed::new(device, &x, pick(rng, &[ALIGNED, 4, element.bits() / 8]));
            let (input, mut out) = (place()?, place()?);
            let (rope, on_device) = (rotation.upload(device)?, token_list(device, &positions, rng.bool())?);
            let call = device.rope(&input.view, &rope, &on_device);
            call.run_into(&mut out.view)?;
            call.run_into(&mut input.view.clone())?;

            let mut expected: Vec<Within> = Values::of(&x, false).values.iter().map(|&value| (value, 0.0)).collect();
            for (index, head) in expected.chunks_mut(head_dim).enumerate() {
                rotation.turn(head, positions[index / 3]);
            }
            expect_within(&out.read().await?, &expected).map_err(|stop| stop.context(x.shape))?;
            expect_within(&input.read().await?, &expected).map_err(|stop| stop.context("in place"))?;
        }
        Ok(())
    })
}

fn stray_position() -> Case {
    Case::new("rope/stray-position", async |device, _| {
        let device = &device.new_stream()?;
        let (x, rope) = (device.upload(&[1.0_f32; 4], [2, 2])?, device.rope_table(2, 1e4).run()?);
        let out = device.rope(&x, &rope, &token_list(device, &[-5_i32 as u32, 0], true)?).run()?;
        expect_fault(&out, "the position -5").await?;
        expect_within(Matrix::read(&out).await?.codes(), &[f64::NAN, f64::NAN, 1.0, 1.0].map(|value| (value, 0.0)))
    })
}

pub(super) fn add(cases: &mut Cases) {
    for layout in LAYOUTS {
        cases.add(1, SCALINGS.map(|scaling| alone(scaling, layout)));
    }
    cases.add(1, [stray_position()]);
}
