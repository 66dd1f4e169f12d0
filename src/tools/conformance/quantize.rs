//! Quantized bytes are those of the rule in `format`, and so the same on every backend.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::case::{Case, Cases, Checked, formats, pick};
use super::data::normal;
use super::matrix::{Index, Matrix, indices};
use super::oracle::{Values, block_of};
use super::placement::{ALIGNED, poison};
use super::product::Side;
use super::products::random_format;
use crate::format::Scaling;
use crate::format::fit::Fit;
use crate::format::rule::{self, BlockCodes, BlockScale, Range};
use crate::{Device, Element, Format, Plane, Shape};

/// The sample takes two of each line.
const TARGETS: [&str; 8] = [
    "f32 f16 bf16 e4m3 e5m2 e2m1 int8 int4",
    "mxfp8 mxfp8-e5m2 mxfp4 e4m3-32x1-e8m0 int8-g32-e8m0 int4-g32-e8m0",
    "int4-g128 int4-g32-f16 int4-g64-f32 int4-row int4-g3",
    "int8-row int8-tensor int8-g32-f16 int8-g1-bf16 int8-g32-e4m3 int8-g32-e5m2-zp",
    "int4-g32-zp int4-g128-f16-zp int8-row-zp int4-g32-e8m0-zp int4-g16-e4m3-zp",
    "int4-g32-f16-offset int8-g64-offset int4-7x9-offset",
    "e4m3-128x128 e4m3-g128 e5m2-row e4m3-tensor e2m1-g32-bf16 bf16-g64",
    "nvfp4 int4-g128-e4m3 int4-g128-e5m2 e5m2-g128-e5m2 e4m3-g128-e4m3",
];
/// The sample takes one of each of these lines. The first two are fitted.
const PACKED: [&str; 3] = [
    "q2_k q3_k q4_k q5_k q6_k iq4_xs",
    "q1_0 q2_0 tq1_0 iq4_nl int2-g64 int3-g32-f32 ternary-32x1 iq3xxs-g16",
    "q4_1 q5_0 q5_1 nf4 fp4-g64 int3-g128-zp int6-g5-e4m3 int2-row uint8-g64-offset iq4nl-row",
];

pub(super) fn add(cases: &mut Cases) {
    let side = |rng: &mut Rng, formats: &[Format]| Side {
        format: pick(rng, formats),
        transposed: rng.u8(..3) == 0,
        alignment: pick(rng, &[1, ALIGNED, ALIGNED]),
    };
    for names in TARGETS {
        let sources = |target| {
            [Side::new(Format::F32), side(&mut cases.rng, &[Format::BF16, Format::F16])]
                .map(|source| case(source, target))
        };
        let group: Vec<Case> = formats(names).into_iter().flat_map(sources).collect();
        cases.add(2, group);
    }
    let rng = &mut cases.rng;
    let random = (0..24).map(|_| case(side(rng, &[Format::F32, Format::F16, Format::BF16]), random_format(rng)));
    let random: Vec<Case> = random.collect();
    cases.add(3, random);
    for names in PACKED {
        let sources = [Format::F32, Format::F16, Format::BF16];
        let group: Vec<Case> =
            formats(names).into_iter().map(|target| case(side(&mut cases.rng, &sources), target)).collect();
        cases.add(1, group);
    }
}

const FITTED_VALUES: usize = 1 << 12;

fn case(source: Side, target: Format) -> Case {
    Case::new(format!("quantize/{source}:{target}"), async move |device, rng| {
        for (kind, matrix) in sources(rng, source.format.element) {
            // Fitting takes thousands of steps for a value, so it gets the first rows of each kind.
            let rows = if target.is_fitted() {
                (FITTED_VALUES / matrix.shape.batch / matrix.shape.cols).max(1)
            } else {
                usize::MAX
            };
            let shape = Shape { rows: rows.min(matrix.shape.rows), ..matrix.shape };
            let matrix = Matrix::from_fn(matrix.format, shape, |_, _, index| matrix.codes().at(index));
            check(device, source, &matrix, target).await.map_err(|stop| stop.context(kind))?;
        }
        Ok(())
    })
}

pub(super) async fn check(device: &Device, source: Side, matrix: &Matrix, target: Format) -> Checked {
    let got = Matrix::read(&device.quantize(&source.place(device, matrix)?, target)?).await?;
    let Values { shape, values } = Values::of(matrix, source.transposed);
    let values: Vec<f32> = values.into_iter().map(|value| value as f32).collect();
    got.expect_codes(&by_the_rule(&values, shape, target), |plane, index| {
        let all = indices(shape).zip(&values);
        let within = |at: Index| if plane == Plane::Codes { at } else { block_of(target.block(), at) };
        let range =
            all.filter(|(at, _)| within(*at) == index).fold(Range::EMPTY, |range, (_, &value)| range.with(value));
        format!(", for {:e} to {:e}{}", range.low, range.high, if range.has_nan { " and NaN" } else { "" })
    })
}

/// Ordinary data, and the kinds on which two ways of rounding would part.
fn sources(rng: &mut Rng, element: Element) -> [(&'static str, Matrix); 8] {
    let format = Format::plain(element);
    let (least, most) = (element.decode(1), element.max());
    let specials =
        [0.0, -0.0, least, -least, most, -most, f32::MIN_POSITIVE, 1.0, f32::INFINITY, -f32::INFINITY, f32::NAN];
    let exponents = libm::ilogbf(least)..=libm::ilogbf(most);
    let sizes: Vec<f32> = (0..300).map(|_| libm::scalbnf(1.0, rng.i32(exponents.clone()))).collect();
    let peaks = [8.0, -8.0, 127.0, 448.0, 6.0, 15.0];
    [
        ("normal data", Matrix::of_values(element, [2, 131, 261], |_| normal(rng) * 0.02)),
        ("one value", Matrix::of_values(element, [1, 1], |_| normal(rng))),
        ("a size a row", Matrix::of_values(element, [300, 67], |[_, row, _]| normal(rng) * sizes[row])),
        ("a size a matrix", Matrix::of_values(element, [300, 2, 33], |[at, ..]| (normal(rng) + 1.0) * sizes[at])),
        (
            "ties",
            Matrix::of_values(element, [peaks.len(), 16, 160], |[matrix, _, col]| {
                let peak: f32 = peaks[matrix];
                if col % 16 == 0 { peak } else { (rng.f32() * peak * 4.0).floor() * pick(rng, &[0.25, -0.25]) }
            }),
        ),
        (
            "special values",
            Matrix::of_values(element, [specials.len().pow(2), 2, 40], |[matrix, row, col]| {
                specials[if (row + col) % 37 == 5 { matrix / specials.len() } else { matrix % specials.len() }]
            }),
        ),
        (
            "every upper half",
            Matrix::from_fn(format, [4, 64, 256].into(), |_, _, [matrix, row, col]| {
                ((((matrix * 64 + row) * 256 + col) as u32) << 16 | rng.u32(..1 << 16)) >> (32 - element.bits())
            }),
        ),
        ("random bits", Matrix::from_fn(format, [3, 40, 130].into(), |_, _, _| rng.u32(..) & poison(element))),
    ]
}

/// The rule, applied one value at a time.
pub(super) fn by_the_rule(values: &[f32], shape: Shape, format: Format) -> Matrix {
    let mut matrix = Matrix::from_fn(format, shape, |_, _, _| 0);
    let value = |[batch, row, col]: Index| values[(batch * shape.rows + row) * shape.cols + col];
    let Some(scaling) = format.scaling else {
        matrix.change(Plane::Codes, |_, index, _| BlockScale::UNIT.quantize(format, value(index)));
        return matrix;
    };
    if format.is_fitted() {
        return by_fitting(matrix, scaling, value);
    }
    let tensor_scale = |values: &[f32]| {
        let amax = values.iter().filter(|value| value.is_finite()).fold(0.0, |amax, value| value.abs().max(amax));
        if format.has_tensor_scale() { rule::tensor_scale(format.element, scaling, amax) } else { 1.0 }
    };
    let tensor_scales: Vec<f32> = values.chunks(shape.rows * shape.cols).map(tensor_scale).collect();

    let grid = matrix.planes[&Plane::Scale].clone();
    let mut ranges = vec![Range::EMPTY; grid.codes.len()];
    for index in indices(shape) {
        let range = &mut ranges[grid.position(block_of(format.block(), index))];
        *range = range.with(value(index));
    }
    let choose =
        |([batch, ..], range): (Index, _)| BlockCodes::choose(format.element, scaling, range, tensor_scales[batch]);
    let blocks: Vec<BlockCodes> = indices(grid.shape).zip(ranges).map(choose).collect();

    matrix.change(Plane::TensorScale, |_, [batch, ..], _| tensor_scales[batch].to_bits());
    matrix.change(Plane::Scale, |_, block, _| blocks[grid.position(block)].scale);
    for plane in [Plane::Zero, Plane::Offset] {
        matrix.change(plane, |_, block, _| blocks[grid.position(block)].shift);
    }
    matrix.change(Plane::Codes, |_, index, _| {
        let block = blocks[grid.position(block_of(format.block(), index))];
        block.decode(scaling, tensor_scales[index[0]]).quantize(format, value(index))
    });
    matrix
}

/// Fills `matrix`, a block at a time.
fn by_fitting(mut matrix: Matrix, scaling: Scaling, value: impl Fn(Index) -> f32) -> Matrix {
    let (format, mut blocks) = (matrix.format, BTreeMap::<Index, Vec<f32>>::new());
    indices(matrix.shape)
        .for_each(|index| blocks.entry(block_of(format.block(), index)).or_default().push(value(index)));
    let fits: BTreeMap<Index, Fit> =
        blocks.iter_mut().map(|(&block, values)| (block, Fit::of(format, values))).collect();
    matrix.change(Plane::Scale, |_, index @ [batch, row, word], _| {
        let Some(layout) = scaling.super_block() else { return fits[&index].scale_code(format.element, scaling.scale) };
        let first = word / layout.words() * layout.blocks;
        let within = fits.range([batch, row, first]..[batch, row, first + layout.blocks]);
        let mut record = vec![0; layout.words()];
        layout.quantize(
            format.element,
            &within.map(|(_, fit)| *fit).collect::<Vec<_>>(),
            bytemuck::cast_slice_mut(&mut record),
        );
        record[word % layout.words()]
    });
    let grid = &matrix.planes[&Plane::Scale];
    let (scales, shape) = (grid.pack(), grid.shape);
    let row_bytes = scales.len() / (shape.batch * shape.rows);
    matrix.change(Plane::Codes, |_, index, _| {
        let [batch, row, block] = block_of(format.block(), index);
        scaling
            .block_at(&scales[(batch * shape.rows + row) * row_bytes..], None, block, 1.0)
            .quantize(format, value(index))
    });
    matrix
}
