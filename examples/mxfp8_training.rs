//! Trains a small SwiGLU MLP to imitate a random one: once with every matmul in MXFP8, and once in bf16.
//!
//! ```sh
//! cargo run --release --example mxfp8_training
//! ```

use tilemul::{Device, Format, Op, Result, Tensor};

const WIDTH: usize = 64;
const HIDDEN: usize = 128;
const BATCH: usize = 256;
const LEARNING_RATE: f32 = 0.5;
const STEPS: u64 = 200;

/// A matrix, ready to be summed along either axis. An MX block must run along the axis that a matmul sums.
struct Operand {
    rows: Tensor,
    /// Transposed, since a matmul sums along the rows of both its operands.
    columns: Tensor,
}

/// Weights stay in f32, so that small updates are not lost. Each step casts them afresh.
struct Mlp<'a> {
    device: &'a Device,
    /// What the matmuls read: MXFP8 or bf16.
    format: Format,
    /// `[2·HIDDEN, WIDTH]`: the rows for the activation, then those for the gate.
    up: Tensor,
    down: Tensor,
}

/// Uniform values with a mean of 0 and this variance.
fn random(device: &Device, shape: [usize; 2], variance: f32, seed: u64) -> Result<Tensor> {
    let (mut rng, reach) = (fastrand::Rng::with_seed(seed), (3.0 * variance).sqrt());
    let values: Vec<f32> = (0..shape[0] * shape[1]).map(|_| reach * (2.0 * rng.f32() - 1.0)).collect();
    device.upload(&values, shape)
}

impl<'a> Mlp<'a> {
    fn new(device: &'a Device, format: Format, seed: u64) -> Result<Self> {
        let up = random(device, [2 * HIDDEN, WIDTH], 1.0 / WIDTH as f32, 2 * seed)?;
        let down = random(device, [WIDTH, HIDDEN], 1.0 / HIDDEN as f32, 2 * seed + 1)?;
        Ok(Self { device, format, up, down })
    }

    /// `op` of `x`. In MXFP8, one kernel computes it and writes both casts.
    fn operand(&self, x: &Tensor, op: Op, grad: Option<&Tensor>) -> Result<Operand> {
        let call = |format| {
            let cast = self.device.cast(x, format).op(op);
            grad.map_or(cast, |grad| cast.grad(grad))
        };
        if self.format == Format::MXFP8 {
            let cast = call(self.format).both_axes().run()?;
            return Ok(Operand { rows: cast.row()?.clone(), columns: cast.col()?.transpose() });
        }
        let rows = self.device.quantize(call(x.format()).run()?.row()?, self.format)?;
        Ok(Operand { columns: rows.transpose(), rows })
    }

    fn cast(&self, x: &Tensor) -> Result<Operand> {
        self.operand(x, Op::None, None)
    }

    fn negated_output(&self, x: &Tensor) -> Result<Tensor> {
        let before = self.device.matmul(x, &self.up).run()?;
        self.device.matmul(&self.device.activate(&before, Op::Swiglu).run()?, &self.down).alpha(-1.0).run()
    }

    /// One step of gradient descent. Gives the mean squared error before it.
    fn step(&mut self, x: &Tensor, negated_target: &Tensor) -> Result<f32> {
        let device = self.device;
        let (x, up, down) = (self.cast(x)?, self.cast(&self.up)?, self.cast(&self.down)?);
        let before = device.matmul(&x.rows, &up.rows).run()?;
        let hidden = self.operand(&before, Op::Swiglu, None)?;
        let error = device.matmul(&hidden.rows, &down.rows).add_matrix(negated_target).output(Format::F32).run()?;

        let d_output = self.cast(&error)?;
        let d_hidden = device.matmul(&d_output.rows, &down.columns).run()?;
        let d_before = self.operand(&before, Op::DSwiglu, Some(&d_hidden))?;
        for (weight, d_result, input) in [(&mut self.down, d_output, hidden), (&mut self.up, d_before, x)] {
            let gradient = device.matmul(&d_result.columns, &input.columns);
            gradient.alpha(-LEARNING_RATE / BATCH as f32).accumulate().run_into(weight)?;
        }
        Ok(error.to_vec::<f32>()?.iter().map(|error| error * error).sum::<f32>() / (BATCH * WIDTH) as f32)
    }
}

/// The loss at each step. Both formats start from the same weights and see the same batches.
fn train(device: &Device, format: Format) -> Result<Vec<f32>> {
    let (teacher, mut student) = (Mlp::new(device, Format::BF16, 0)?, Mlp::new(device, format, 1)?);
    let step = |step| {
        let x = random(device, [BATCH, WIDTH], 1.0, 100 + step)?;
        student.step(&x, &teacher.negated_output(&x)?)
    };
    (0..=STEPS).map(step).collect()
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let (mxfp8, bf16) = (train(&device, Format::MXFP8)?, train(&device, Format::BF16)?);
    println!("loss on {device:?}\nstep    mxfp8     bf16");
    for (step, (mxfp8, bf16)) in mxfp8.iter().zip(bf16).enumerate().step_by(20) {
        println!("{step:4} {mxfp8:8.5} {bf16:8.5}");
    }
    Ok(())
}

#[test]
fn mxfp8_learns_as_bf16_does() -> Result<()> {
    let device = Device::best()?;
    let (mxfp8, bf16) = (train(&device, Format::MXFP8)?, train(&device, Format::BF16)?);
    let [ours, theirs] = [&mxfp8, &bf16].map(|losses| losses[STEPS as usize]);
    assert!(theirs < bf16[0] / 4.0, "bf16 went from {} to {theirs}", bf16[0]);
    assert!(ours != theirs && ours < 1.1 * theirs, "mxfp8 ended at {ours}, and bf16 at {theirs}");
    Ok(())
}
