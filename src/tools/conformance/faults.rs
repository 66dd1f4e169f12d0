//! Valid inputs on which other libraries have shipped wrong answers.

use fastrand::Rng;

use super::bound::{Expected, compare};
use super::case::{Case, Cases, Checked, formats, pairs, pick};
use super::data::{Data, normal};
use super::matrix::Matrix;
use super::oracle::Values;
use super::placement::{Placed, poison};
use super::product::{Addend, Inputs, Product, Sizes, plan_of};
use crate::{Device, Element, Format, Plane, Shape, Tensor};

/// Two small M with a prepared B, since they may take different kernels, and a large M with a stored one.
fn variations(names: &str) -> impl Iterator<Item = (Product, usize)> + use<> {
    pairs(names)
        .into_iter()
        .map(Product::new)
        .flat_map(|product| [(product.prepared(), 1), (product.prepared(), 3), (product, 70)])
}

/// Adds cases that multiply inputs of depth `k`, after `change` has been at them.
fn add_changed(cases: &mut Cases, kind: &str, names: &str, k: usize, data: Data, change: fn(&mut Inputs)) {
    let group = variations(names).map(|(product, m)| {
        Case::new(format!("fault/{kind}/{product}/m={m}"), async move |device, rng| {
            let mut inputs = product.inputs(rng, [m, 40, k], data);
            change(&mut inputs);
            product.check(device, &inputs).await
        })
    });
    cases.add(1, group);
}

pub(super) fn add(cases: &mut Cases) {
    const GROUPED: &str = "bf16:int4-g128 e4m3-g128:e4m3-128x128";
    add_changed(cases, "k=160", GROUPED, 160, Data::Random, |_| ());
    add_changed(cases, "k=7392", GROUPED, 7392, Data::Random, |_| ());
    add_changed(cases, "cancelling-terms", "f16:f16 f16:int4-g128-f16 f16:int8-row", 512, Data::Exact, cancel);
    add_changed(cases, "long-int8-sum", "int8:int8", 4099, Data::Exact, |inputs| {
        inputs.a.change(Plane::Codes, |_, _, _| 0x7F);
        inputs.b.change(Plane::Codes, |_, [_, row, _], _| 0x7F + row as u32 % 2);
    });
    add_changed(cases, "far-zero-points", "bf16:int4-g32-zp int8-row:int8-g32-zp", 96, Data::Random, |inputs| {
        inputs.b.change(Plane::Zero, |_, [_, row, block], _| [0x80, 0x7F, 0x08, 0xF7][(row + block) % 4]);
    });
    // None of these fits f16.
    const WIDE: &str = "f16:int4-g128 f16:mxfp8 f16:nvfp4 f16:bf16";
    add_changed(cases, "large-weights", WIDE, 300, Data::Random, |inputs| inputs.b.amplify(40));
    add_changed(cases, "small-weights", WIDE, 300, Data::Random, |inputs| inputs.b.amplify(-40));
    add_changed(cases, "wide-range", "bf16:bf16 bf16:int4-g128 mxfp8:mxfp8", 300, Data::Random, |inputs| {
        inputs.a.amplify(90);
        inputs.b.amplify(-90);
    });
    // Each row has a range of its own, which its last value sets, in a 16-byte vector that K ends inside.
    add_changed(cases, "row-ranges", "bf16:int4-g128 bf16:bf16", 77, Data::Random, |inputs| {
        inputs.a.change(Plane::Codes, |element, [_, row, col], code| {
            let exponent = row as i32 % 7 * 20 - 60 + if col == 76 { 5 } else { 0 };
            element.encode(element.decode(code) * 2_f32.powi(exponent))
        });
    });
    add_changed(cases, "subnormal-halves", "f16:f16 f16:int4-g128", 300, Data::Random, |inputs| inputs.a.amplify(-17));
    add_outliers(cases);
    add_opposite_ranges(cases);
    add_split_ranges(cases);
    const INT8: &str = "int8:int8 int8-row:int8-row int8-tensor:int8";
    cases.add(2, variations(INT8).map(sum_past_i32));
    cases.add(1, variations("int8:int8").map(saturation));
    const BLOCKED: &str = "f16:e5m2-g128 f16:e4m3-g128 f16:int4-g128 f16:int8-g32-zp f16:mxfp4 mxfp8-e5m2:mxfp8";
    add_changed(cases, "zero-blocks", BLOCKED, 300, Data::Random, zero_blocks);
    add_changed(
        cases,
        "inf-and-nan",
        "bf16:bf16 f16:f16 f32:f32 bf16:int4-g128 f16:q4_k",
        300,
        Data::Random,
        |inputs| {
            inputs.a.change(Plane::Codes, |element, [_, row, col], code| match (row, col) {
                (1, 299) => element.encode(f32::NEG_INFINITY),
                (2, 0) => poison(element),
                _ => code,
            });
        },
    );
    let special = variations("bf16:int4-g128 bf16:int8-row f16:e4m3-g128 bf16:mxfp8 bf16:mxfp4 bf16:nvfp4");
    cases.add(2, special.map(special_blocks));
    cases.add(2, variations("bf16:bf16 bf16:int4-g128 int8:int8 e4m3-row:e4m3-tensor").map(empty));
    for m in [3, 70] {
        let name = format!("fault/misaligned/m={m}");
        cases.add(1, [Case::new(name, async move |device, rng| misaligned(device, rng, m).await)]);
        let name = format!("fault/one-buffer/m={m}");
        cases.add(1, [Case::new(name, async move |device, rng| one_buffer(device, rng, m).await)]);
    }
    cases.add(1, [Case::new("fault/chain", chain)]);
}

/// A row's largest values meet zeros, so its sums are made of values that f16 can't hold beside them.
fn add_outliers(cases: &mut Cases) {
    add_changed(cases, "outlier/among-ones", "bf16:bf16", 256, Data::Exact, |inputs| among_ones(inputs, 0));
    // A software adapter takes this K in two dispatches, and only the second meets the outlier.
    add_changed(cases, "outlier/late", "bf16:bf16", 8200, Data::Exact, |inputs| among_ones(inputs, 8199));
    const WIDE_A: &str = "bf16:bf16 bf16:f16 bf16:int4-g128 bf16:nvfp4 mxfp8:mxfp8 int8-g32:int8";
    add_changed(cases, "outlier/in-a", WIDE_A, 300, Data::Random, |Inputs { a, b, .. }| plant_outliers(a, b));
    const WIDE_B: &str =
        "f16:bf16 f16:int4-g128 f16:int8-g32-zp f16:int4-g32-offset f16:uint4-g32-offset bf16:mxfp4 e4m3:e5m2-g128";
    add_changed(cases, "outlier/in-b", WIDE_B, 300, Data::Random, |Inputs { a, b, .. }| plant_outliers(b, a));
}

fn among_ones(Inputs { a, b, .. }: &mut Inputs, place: usize) {
    a.change(Plane::Codes, |element, [_, _, col], _| element.encode(if col == place { 1e12 } else { 1.0 }));
    b.change(Plane::Codes, |element, [_, _, col], _| element.encode(if col == place { 0.0 } else { 1.0 }));
}

/// Makes the first 128 values of each row up to 2^96 times as large, and those of `other` zero.
fn plant_outliers(matrix: &mut Matrix, other: &mut Matrix) {
    const OUTLIERS: usize = 128;
    let (plane, width) = match matrix.format.scaling {
        Some(_) => (Plane::Scale, matrix.format.block_extent()[1] as usize),
        None => (Plane::Codes, 1),
    };
    matrix.change(plane, |element, [_, row, col], code| {
        let exponent = if col * width < OUTLIERS { [40, 0, 96, 22, 28, 34, 0][row % 7] } else { 0 };
        element.encode(element.decode(code) * 2_f32.powi(exponent))
    });
    other.change(Plane::Codes, |_, [_, _, col], code| if col < OUTLIERS { 0 } else { code });
}

/// One operand is at the top of f32's range and the other near the bottom. Their products are ordinary, but a sum of
/// unscaled codes, or its product with only one of the scales, is not.
fn add_opposite_ranges(cases: &mut Cases) {
    const SCALED: &str =
        "mxfp8:mxfp8 bf16:mxfp8 f32:mxfp4 bf16:int4-g128 bf16:int8-row bf16:nvfp4 nvfp4:nvfp4 nvfp4:bf16
        int8-row:int8-row int8-row:int4-g128 e4m3-tensor:e4m3-tensor e4m3-g128:e4m3-128x128";
    add_changed(cases, "opposite-ranges/huge-a", SCALED, 300, Data::Random, |inputs| {
        inputs.a.amplify(124);
        inputs.b.amplify(-100);
    });
    add_changed(cases, "opposite-ranges/huge-b", SCALED, 300, Data::Random, |inputs| {
        inputs.a.amplify(-100);
        inputs.b.amplify(124);
    });
    add_changed(cases, "opposite-ranges/tiny-codes", "bf16:e5m2-g128 f32:mxfp8-e5m2", 300, Data::Exact, |inputs| {
        inputs.a.amplify(-120);
        inputs.b.change(Plane::Codes, |element, _, code| element.encode(element.decode(code) / 16384.0));
        inputs.b.amplify(100);
    });
    // The terms are normal numbers, though their sums before the scale are not.
    add_changed(cases, "opposite-ranges/tiny-sums", "bf16:int4-g128", 300, Data::Random, tiny_activations);
    // The values are normal numbers, though their scales are not.
    const FINE: &str = "bf16:int8-row bf16:e4m3-g128 bf16:mxfp8 int8-row:int8-row int8-row:int8-g32-e8m0";
    add_changed(cases, "opposite-ranges/subnormal-scales", FINE, 300, Data::Exact, |inputs| {
        inputs.a.amplify(60);
        subnormal_scales(&mut inputs.b);
    });
    // A's scales change along K and B's don't, so a kernel may apply A's first.
    const UNLIKE: &str = "e4m3-g128:e5m2-row e5m2-g128:e4m3-tensor";
    add_changed(cases, "opposite-ranges/tiny-first-scale", UNLIKE, 300, Data::Random, |inputs| {
        inputs.a.amplify(-118);
        inputs.b.change(Plane::Codes, |element, _, code| element.encode(element.decode(code) / element.max() / 256.0));
        inputs.b.amplify(120);
    });
    add_changed(cases, "opposite-ranges/scaled-bf16", "bf16:bf16-g128", 300, Data::Exact, |inputs| {
        inputs.a.amplify(-80);
        inputs.b.change(Plane::Codes, |element, _, code| element.encode(element.decode(code) * 2_f32.powi(-80)));
        inputs.b.amplify(80);
    });
    // Alpha times the scales is out of range, but alpha times the product is not.
    for (alpha, exponent) in [(1e-36, 55), (1e36, -50)] {
        let with_alpha = variations("nvfp4:nvfp4 int8-row:int8-row").map(|(product, m)| {
            let product = Product { alpha, ..product };
            Case::new(format!("fault/opposite-ranges/alpha={alpha:e}/{product}/m={m}"), async move |device, rng| {
                let mut inputs = product.inputs(rng, [m, 40, 300], Data::Random);
                inputs.a.amplify(exponent);
                inputs.b.amplify(exponent);
                product.check(device, &inputs).await
            })
        });
        cases.add(1, with_alpha);
    }
}

/// f32 activations at which two 16-bit terms would underflow, overflow or give NaN.
fn add_split_ranges(cases: &mut Cases) {
    const SPLIT: &str = "f32:bf16 f32:int4-g128 f32:int4-g32-offset";
    add_changed(cases, "split/tiny", SPLIT, 300, Data::Random, tiny_activations);
    add_changed(cases, "split/tiny-weights", SPLIT, 300, Data::Random, |inputs| {
        inputs.a.amplify(60);
        inputs.b.amplify(-110);
    });
    add_changed(cases, "split/outlier-in-a", SPLIT, 300, Data::Random, |Inputs { a, b, .. }| plant_outliers(a, b));
    add_changed(cases, "split/outlier-in-b", SPLIT, 300, Data::Random, |Inputs { a, b, .. }| plant_outliers(b, a));
    add_changed(cases, "split/special", SPLIT, 300, Data::Random, |inputs| {
        inputs.b.amplify(-4);
        inputs.a.change(Plane::Codes, |_, [_, row, col], code| match (row, col) {
            (0, 17) => f32::MAX.to_bits(),
            (1, 299) => f32::NEG_INFINITY.to_bits(),
            // Rounding this NaN carries into its sign.
            (2, 0) => 0x7FFF_FFFF,
            _ => code,
        });
    });
}

fn tiny_activations(Inputs { a, b, .. }: &mut Inputs) {
    a.amplify(-123);
    // A GPU may flush the subnormal ones.
    a.change(Plane::Codes, |element, _, code| if element.decode(code).is_normal() { code } else { 0 });
    b.amplify(100);
}

fn subnormal_scales(matrix: &mut Matrix) {
    matrix.change(Plane::Codes, |element, _, code| element.encode(2.0 * element.decode(code)));
    matrix.change(Plane::Scale, |element, _, _| element.encode(f32::MIN_POSITIVE / 2.0));
}

/// The largest codes, over a K at which their sum no longer fits i32.
fn sum_past_i32((product, m): (Product, usize)) -> Case {
    let (product, m) = (Product { output: Element::F32, ..product }, m.min(17));
    Case::new(format!("fault/sum-past-i32/{product}/m={m}"), async move |device, rng| {
        let mut inputs = product.inputs(rng, [m, 2, 133_145], Data::Random);
        inputs.a.change(Plane::Codes, |_, _, _| 0x7F);
        inputs.b.change(Plane::Codes, |_, [_, row, _], _| 0x7F + row as u32);
        product.check(device, &inputs).await
    })
}

/// A bias and an addend near the ends of i32. Only the total saturates, so opposite ones cancel.
fn saturation((product, m): (Product, usize)) -> Case {
    let product = Product { bias: Some(Element::I32), addend: Some(Addend::Matrix(Element::I32)), ..product };
    Case::new(format!("fault/saturation/{product}/m={m}"), async move |device, rng| {
        let mut inputs = product.inputs(rng, [m, 40, 8], Data::Exact);
        for extra in [&mut inputs.bias, &mut inputs.addend].into_iter().flatten() {
            extra
                .change(Plane::Codes, |_, _, _| pick(rng, &[i32::MAX, i32::MAX - 5, 0, i32::MIN + 5, i32::MIN]) as u32);
        }
        product.check(device, &inputs).await
    })
}

/// The first half of each sum is far past f16's range, and the second half takes nearly all of it back.
fn cancel(inputs: &mut Inputs) {
    inputs.a.change(Plane::Codes, |element, _, _| element.encode(8192.0));
    inputs.b.change(Plane::Scale, |element, _, _| element.encode(1.0));
    inputs.b.change(Plane::Codes, |element, [_, _, col], code| match col {
        0 | 511 => code,
        ..256 => element.encode(6.0),
        _ => element.encode(-6.0),
    });
}

/// Small weights, among blocks and a row of zeros. Other quantizers give those any scale, which says nothing of the rest.
fn zero_blocks(Inputs { b, .. }: &mut Inputs) {
    let width = b.format.block_extent()[1] as usize;
    let is_zero = |row: usize, block: usize| row == 1 || block == row % 3;
    b.amplify(-40);
    b.change(Plane::Codes, |_, [_, row, col], code| if is_zero(row, col / width) { 0 } else { code });
    b.change(Plane::Zero, |_, [_, row, block], code| if is_zero(row, block) { 0 } else { code });
    b.change(
        Plane::Scale,
        |element, [_, row, block], code| if is_zero(row, block) { element.encode(4.0) } else { code },
    );
}

/// Weights quantized on the device, with rows that are zero, tiny, the largest there is, infinite and NaN.
fn special_blocks((product, m): (Product, usize)) -> Case {
    Case::new(format!("fault/special-blocks/{product}/m={m}"), async move |device, rng| {
        let (n, k) = (24, 300);
        // MX rounds the top of bf16's range, and infinity, to values that f32 doesn't have.
        let is_mx = product.b.format.scale_type() == Some(Element::E8M0);
        let largest = Element::Bf16.max() / if is_mx { 2.0 } else { 1.0 };
        let weights = Matrix::of_values(Element::Bf16, [n, k], |[_, row, col]| match (row, col) {
            (1, _) | (2, 128..256) => 0.0,
            (3, _) => normal(rng) * 1e-25,
            (4, 7) => largest,
            (5, 290) => -largest,
            (6, 130) if !is_mx => f32::INFINITY,
            (7, 299) => f32::NAN,
            _ => normal(rng),
        });
        let mut inputs = product.inputs(rng, [m, n, k], Data::Random);
        inputs.a.amplify(-4);
        inputs.b = Matrix::read(&device.quantize(&weights.upload(device)?, product.b.format)?).await?;
        product.check(device, &inputs).await
    })
}

fn empty((product, m): (Product, usize)) -> Case {
    Case::new(format!("fault/empty/{product}/m={m}"), async move |device, rng| {
        let sizes = [[0, 40, 64].into(), [m, 0, 64].into(), [m, 40, 0].into(), Sizes([0, 1], [m, 40, 64])];
        let biased = Product { bias: Some(product.output), ..product };
        product.check_sizes(device, rng, &sizes.map(|sizes| (sizes, Data::Random))).await?;
        biased.check_sizes(device, rng, &[([m, 40, 0].into(), Data::Exact)]).await
    })
}

/// Runs `out = a·bᵀ` on views that the caller has laid out, and which hold small integers.
async fn expect_exact(device: &Device, [a, b]: [&Tensor; 2], out: &mut Tensor) -> Checked {
    let (a_values, b_values) = (Values::of(&Matrix::read(a).await?, false), Values::of(&Matrix::read(b).await?, false));
    let call = device.matmul(a, b).output(out.format());
    let plan = plan_of(device, call)?;
    call.run_into(out)?;
    let products = super::matrix::indices(out.shape());
    let expected: Vec<_> =
        products.map(|[_, row, col]| Expected::dot(a_values.row(0, row), b_values.row(0, col), 0.0)).collect();
    compare(Matrix::read(out).await?.codes(), &expected).map_err(|stop| stop.context(format_args!("[{plan}]")))
}

/// Each operand one value into its buffer, and an output stride of 46.
async fn misaligned(device: &Device, rng: &mut Rng, m: usize) -> Checked {
    let (n, k) = (44, 64);
    let mut place =
        |shape: [usize; 2], stride| Placed::in_arena(device, &Data::Exact.matrix(rng, Format::BF16, shape), 1, stride);
    let (a, b, mut out) = (place([m, k], k)?, place([n, k], k)?, place([m, n], 46)?);
    expect_exact(device, [&a.view, &b.view], &mut out.view).await?;
    out.read().await.map(drop)
}

/// Inputs and output as slices of one arena, and then as columns of one matrix.
async fn one_buffer(device: &Device, rng: &mut Rng, m: usize) -> Checked {
    let (n, k) = (41, 72);
    let arena = Data::Exact.matrix(rng, Format::F16, [1, m * k + m * n + n * k]).upload(device)?;
    let carve = |start: usize, [rows, cols]: [usize; 2]| {
        arena.slice_cols(start..start + rows * cols)?.as_matrix([rows, cols], cols)
    };
    let (a, mut out, b) = (carve(0, [m, k])?, carve(m * k, [m, n])?, carve(m * k + m * n, [n, k])?);
    expect_exact(device, [&a, &b], &mut out).await?;

    let before = Data::Exact.matrix(rng, Format::F16, [m, n + k]);
    let matrix = before.upload(device)?;
    let (mut out, a) = (matrix.slice_cols(0..n)?, matrix.slice_cols(n..n + k)?);
    expect_exact(device, [&a, &b], &mut out).await?;
    let unchanged =
        Matrix::from_fn(Format::F16, [m, k].into(), |_, _, [_, row, col]| before.codes().at([0, row, n + col]));
    Matrix::read(&a).await?.expect_codes(&unchanged, |_, _| " in A, beside the output".into())
}

/// Each call takes the last one's result, with no wait between. Weights and results are dropped while still
/// in use, and M goes up and down, so that any workspace is outgrown under recorded work.
async fn chain(device: &Device, rng: &mut Rng) -> Checked {
    const WIDTH: usize = 1024;
    let shape = Shape::from([64, WIDTH]);
    let start = Data::Exact.matrix(rng, Format::BF16, shape);
    let mut expected = Values::of(&start, false).values;
    let mut x = start.upload(device)?;

    let mut order: Vec<usize> = (0..WIDTH).collect();
    rng.shuffle(&mut order);
    let permutation = Matrix::of_values(Element::Bf16, [WIDTH; 2], |[_, row, col]| f32::from(order[row] == col));
    let permutation = permutation.upload(device)?;
    for (step, format) in formats("bf16 int4-g128").into_iter().cycle().take(16).enumerate() {
        let (rows, alpha) = ([1, 1, 64, 64][step % 4], pick(rng, &[1.0, -1.0]));
        let bias = Data::Exact.matrix(rng, Format::BF16, [1, WIDTH]);
        let weight = device.prepare(&device.quantize(&permutation, format)?).run()?;
        let next = device.dequantize(&device.quantize(&x, Format::INT8)?, Format::BF16)?;
        let (input, bias_tensor) = (x.slice_rows(0..rows)?, bias.upload(device)?);
        let call = device.matmul(&input, &weight).alpha(alpha).bias(&bias_tensor);
        plan_of(device, call)?;
        call.run_into(&mut next.slice_rows(0..rows)?)?;
        x = next;

        let bias = Values::of(&bias, false).values;
        for row in expected.chunks_mut(WIDTH).take(rows) {
            let moved: Vec<f64> =
                order.iter().zip(&bias).map(|(&from, bias)| f64::from(alpha) * row[from] + bias).collect();
            row.copy_from_slice(&moved);
        }
    }
    compare(Matrix::read(&x).await?.codes(), &expected.into_iter().map(Expected::exactly).collect::<Vec<_>>())
}
