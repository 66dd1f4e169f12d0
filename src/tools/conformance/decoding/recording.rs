//! Replays against the same calls made one by one, and host writes between them.

use fastrand::Rng;

use super::super::act_order::expect_values;
use super::super::case::{Case, Cases, expect_all};
use super::super::data::Data;
use super::super::matrix::Matrix;
use super::super::placement::Placed;
use super::expect_fault;
use crate::{Device, Element, Format, KvCache, Prepared, Result, Rope, Tensor};

const WIDTH: usize = 256;
const WORDS: usize = 72;
const STEPS: usize = 5;

/// A step that feeds itself: each token's row goes into a cache, and chooses the next token.
#[derive(Clone)]
struct Decoder {
    table: Prepared,
    rope: Rope,
    cache: KvCache,
    x: Tensor,
    logits: Tensor,
    id: Tensor,
    position: Tensor,
}

impl Decoder {
    fn new(device: &Device, mut rng: Rng) -> Result<Self> {
        let table = Data::Random.matrix(&mut rng, Format::INT4_G128, [WORDS, WIDTH]).upload(device)?;
        Ok(Self {
            table: device.prepare(&table).run()?,
            rope: device.rope_table(64, 1e4).run()?,
            cache: device.kv_cache(Format::BF16, 1, STEPS, 64)?,
            x: device.zeros(Format::BF16, [1, WIDTH])?,
            logits: device.zeros(Format::F32, [1, WORDS])?,
            id: device.zeros(Format::I32, [1, 1])?,
            position: device.zeros(Format::I32, [1, 1])?,
        })
    }

    fn step(&mut self, device: &Device) -> Result<()> {
        let Self { table, rope, cache, x, logits, id, position } = self;
        device.embed(&*table, id).run_into(x)?;
        let (mut queries, keys, values) = (x.slice_cols(0..128)?, x.slice_cols(128..192)?, x.slice_cols(192..WIDTH)?);
        device.append(cache, &keys, &values, position).rope(rope).queries(&mut queries).run()?;
        device.matmul(x, &*table).run_into(logits)?;
        device.sample(logits).temperature(300.0).top_k(40).advance(position).run_into(id)
    }
}

fn decoding() -> Case {
    Case::new("recording/decoder", async |device, rng| {
        let device = &device.new_stream()?;
        let (mut direct, mut recorded) = (Decoder::new(device, rng.clone())?, Decoder::new(device, rng.clone())?);
        let (recording, keys, mut id) =
            (device.record(|| recorded.step(device))?, recorded.cache.keys().clone(), recorded.id.clone());
        drop(recorded);
        let many_logits = device.zeros(Format::F32, [300, 4])?;
        for step in 0..STEPS {
            if step == 2 {
                // The stream outgrows the workspace that was recorded.
                device.sample(&many_logits).temperature(1.0).top_k(2).run()?;
                [&mut id, &mut direct.id].into_iter().try_for_each(|id| device.write(id, &[WORDS as i32 - 1]))?;
            }
            recording.replay()?;
            direct.step(device)?;
        }
        Matrix::read(&keys).await?.expect_codes(&Matrix::read(direct.cache.keys()).await?, |_, _| String::new())?;
        let (got, expected) = (id.to_vec_async::<i32>().await?, direct.id.to_vec_async::<i32>().await?);
        expect_all(1, |_| got == expected, |_| format!("the last id is {got:?}, not {expected:?}"))?;
        recording.replay()?;
        expect_fault(&id, &format!("the position {STEPS}")).await
    })
}

/// Another stream writes each replay's input, and reads its output, with no wait.
fn across_streams() -> Case {
    Case::new("recording/streams", async |device, _| {
        let (other, weight) = (device.new_stream()?, device.upload(&[1.0_f32; 8], [1, 8])?);
        let (mut x, mut sum) = (device.zeros(Format::F32, [1, 8])?, device.zeros(Format::F32, [1, 1])?);
        let recording = device.record(|| device.matmul(&x, &weight).accumulate().run_into(&mut sum))?;
        let twice = device.record(|| recording.replay().and_then(|()| recording.replay()))?;
        let sums = other.zeros(Format::F32, [4, 1])?;
        for (round, recording) in [&recording, &twice, &recording, &twice].into_iter().enumerate() {
            other.copy_into(&other.upload(&[1.0 + round as f32; 8], [1, 8])?, &mut x)?;
            recording.replay()?;
            other.copy_into(&sum, &mut sums.slice_rows(round..round + 1)?)?;
        }
        drop((recording, twice, x, weight));
        expect_values(&sums, &[8.0, 40.0, 64.0, 128.0]).await
    })
}

/// Into a window whose rows are not whole words, between calls that read it.
fn host_writes() -> Case {
    Case::new("recording/host-writes", async |device, _| {
        let mut window = Placed::new(device, &Matrix::of_values(Element::Int8, [2, 3, 5], |_| 0.0), 1)?;
        let values = |round: i8| (0..30).map(move |index| index + 30 * round);
        let mut seen = Vec::new();
        for round in 0..3 {
            device.write(&mut window.view, &Vec::from_iter(values(round)))?;
            seen.push(device.dequantize(&device.reshape(&window.view, [5, 6])?, Format::F32)?);
        }
        for (round, seen) in (0..).zip(seen) {
            expect_values(&seen, &Vec::from_iter(values(round).map(f32::from))).await?;
        }
        window.read().await.map(drop)
    })
}

pub(super) fn add(cases: &mut Cases) {
    cases.add(3, [decoding(), across_streams(), host_writes()]);
}
