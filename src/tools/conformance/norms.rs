//! RMS norms: plain results against f64, and quantized ones against quantizing the plain.

use fastrand::Rng;

use super::case::{Case, Cases, Checked, between, expect_all, formats, pick};
use super::matrix::{Grid, Matrix, index_of};
use super::oracle::decode;
use super::placement::{ALIGNED, Placed};
use crate::{Device, Element, Format, Shape};

const FLOATS: [Element; 3] = [Element::Bf16, Element::F16, Element::F32];
const QUANTIZED: &str = "mxfp8 mxfp8-e5m2 e4m3-g128 e4m3-row int8-g32 int8-row e5m2-g256 int8-g64-e8m0";
const EPSILON: f32 = 1e-5;
const TOLERANCE: f64 = 1.0 / 8192.0;

/// Shorter than a run, ragged, and longer than any backend's sweep.
fn shapes(rng: &mut Rng) -> [Shape; 3] {
    [[1, 6, 3], [2, 6, between(rng, 257, 700)], [1, 6, 8192 + 8 * between(rng, 1, 30)]].map(Shape::from)
}

/// Rows of zeros, of values far below epsilon, of ordinary ones, and of some near the type's largest.
fn rows(rng: &mut Rng, element: Element, shape: Shape) -> Matrix {
    let sizes = [0.0, 1e-4, 1.0, 300.0, element.max().sqrt(), element.max() / 2.0];
    Matrix::of_values(element, shape, |[_, row, _]| sizes[row] * (2.0 * rng.f32() - 1.0))
}

fn weights(rng: &mut Rng, cols: usize) -> Matrix {
    Matrix::of_values(pick(rng, &FLOATS), [1, cols], |_| 4.0 * rng.f32() - 1.0)
}

fn expect_norm(got: &Grid, sums: &Grid, weight: &Grid) -> Checked {
    let (cols, element) = (sums.shape.cols, got.element);
    let factor = |row: &[u32]| {
        let squares: f64 = row.iter().map(|&code| decode(sums.element, code).powi(2)).sum();
        (squares / cols as f64 + f64::from(EPSILON)).sqrt().recip()
    };
    let factors: Vec<f64> = sums.codes.chunks(cols).map(factor).collect();
    let exact = |at: usize| {
        decode(sums.element, sums.codes[at]) * factors[at / cols] * decode(weight.element, weight.codes[at % cols])
    };
    let value = |at: usize| decode(element, got.codes[at]);
    let is_right = |at: usize| {
        let [low, high] = [-TOLERANCE, TOLERANCE].map(|share| exact(at) + share * exact(at).abs());
        let [low, high] = [low, high].map(|end| decode(element, element.encode(end as f32)));
        (low..=high).contains(&value(at))
    };
    expect_all(got.codes.len(), is_right, |at| {
        format!("{:?} is {}, not {}", index_of(got.shape, at), value(at), exact(at))
    })
}

fn plain(input: Element, output: Element, has_residual: bool) -> Case {
    let name = format!("norm/{input}:{output}{}", if has_residual { "/residual" } else { "" });
    Case::new(name, async move |device, rng| {
        let alignment = pick(rng, &[ALIGNED, 4]);
        for shape in shapes(rng) {
            let (x, earlier, weight) = (rows(rng, input, shape), rows(rng, input, shape), weights(rng, shape.cols));
            let [placed_x, placed_weight] = [&x, &weight].map(|matrix| Placed::new(device, matrix, alignment));
            let (placed_x, placed_weight) = (placed_x?, placed_weight?);
            let mut residual = Placed::new(device, &earlier, ALIGNED)?;
            let mut out = Placed::new(device, &Matrix::of_values(output, shape, |_| 9.0), ALIGNED)?;
            let call = device.rms_norm(&placed_x.view, &placed_weight.view, EPSILON);
            if has_residual { call.add_to(&mut residual.view) } else { call }.run_into(&mut out.view)?;

            let mut sums = x.codes().clone();
            if has_residual {
                let terms = sums.codes.iter_mut().zip(&earlier.codes().codes);
                terms.for_each(|(sum, &code)| *sum = input.encode(input.decode(*sum) + input.decode(code)));
                let kept = residual.read().await?.codes;
                let describe = |at| format!("the residual's {:?} is {:#x}", index_of(shape, at), kept[at]);
                expect_all(kept.len(), |at| kept[at] == sums.codes[at], describe)?;
            }
            expect_norm(&out.read().await?, &sums, weight.codes()).map_err(|stop| stop.context(shape))?;
        }
        Ok(())
    })
}

async fn expect_quantized(device: &Device, x: &Matrix, weight: &Matrix, format: Format) -> Checked {
    let (x, weight) = (x.upload(device)?, weight.upload(device)?);
    let norm = device.rms_norm(&x, &weight, EPSILON);
    let expected = Matrix::read(&device.quantize(&norm.run()?, format)?).await?;
    // Every bit of the output starts as 1, so that one that is left shows.
    let mut out =
        Matrix::from_fn(format, x.shape(), |_, element, _| u32::MAX >> (32 - element.bits())).upload(device)?;
    norm.run_into(&mut out)?;
    Matrix::read(&out).await?.expect_codes(&expected, |_, _| format!(", in {}", x.shape()))
}

fn quantized(format: Format) -> Case {
    Case::new(format!("norm/{format}"), async move |device, rng| {
        let (input, weight_type) = (pick(rng, &FLOATS), pick(rng, &FLOATS));
        for shape in shapes(rng) {
            // The first blocks are all zeros, and a later one has a NaN.
            let weight = Matrix::of_values(weight_type, [1, shape.cols], |[.., col]| match col {
                ..64 if shape.cols > 64 => 0.0,
                4100 => f32::NAN,
                _ => 4.0 * rng.f32() - 1.0,
            });
            expect_quantized(device, &rows(rng, input, shape), &weight, format).await?;
        }
        Ok(())
    })
}

pub(super) fn add(cases: &mut Cases) {
    for has_residual in [false, true] {
        cases.add(2, FLOATS.into_iter().flat_map(|input| FLOATS.map(|output| plain(input, output, has_residual))));
    }
    cases.add(3, formats(QUANTIZED).into_iter().map(quantized));
}
