//! Matmul cases by format pair, by layout and by epilogue, and at random.

use fastrand::Rng;

use super::case::{Case, Cases, between, pairs, pick};
use super::data::Data;
use super::hopper;
use super::placement::ALIGNED;
use super::plans::{DECODE, PREFILL, SUBJECTS, field_of, pinned_case, runnable, usual_case};
use super::product::{Addend, Product, Side, Sizes};
use crate::format::{Scaling, Shift};
use crate::ops::matmul::plan::Family;
use crate::ops::pin;
use crate::{Activation, Block, Element, Format};

const DENSE: &str = "f16:f16 bf16:bf16 f32:f32 int8:int8 e4m3:e4m3 e5m2:e5m2 e4m3:e5m2 e5m2:e4m3";
const WEIGHTS: &str = "bf16:int4-g128 f16:int4-g128 f16:int4-g128-f16 bf16:int4-g32-zp f16:int4-g64-f16-zp
    bf16:int8-row f16:int8-g64 bf16:e4m3-128x128 f16:e4m3-128x128 bf16:mxfp8 f16:mxfp8 bf16:mxfp4 f16:mxfp4
    bf16:nvfp4 f16:nvfp4";
const BOTH_SCALED: &str = "e4m3-g128:e4m3-128x128 e5m2-g128:e5m2-g128-e5m2 e4m3-tensor:e4m3-tensor e4m3-row:e5m2-row
    e4m3:int4-g128-e4m3 e5m2-g128:int4-g128-f32 int4-g128-e4m3:e4m3 int4-g64-e5m2:e5m2-g64-f16 int8-row:int8-row
    int8-g32-f16:int8-g128-bf16 int8-row:int4-g128 int4-g32:int8 mxfp8:mxfp8 mxfp8-e5m2:mxfp8 mxfp8:mxfp4
    e4m3-32x1-e8m0:e4m3-32x1-e8m0";
const SPLIT: &str = "f32:bf16 f32:f16 f32:int4-g128 f32:int4-g32-f16-offset f32:int4-g64-f16-zp f32:int8-row f32:mxfp4
    f32:e4m3-128x128 f32:int4-g8";
const ODD: &str = "f16:bf16 bf16:f32 nvfp4:f32 bf16:int4-g32-f16-offset int8-g64-offset:int4-g32-offset
    int8-row-zp:int8-g32-zp int4-g32-zp:bf16 bf16:int4-g8 f16:int8-g1-f16 bf16:int4-g48-zp e4m3-g24:int4-3x5-f32
    int8-g96:int8-g64 bf16:int8-16x64-e8m0 int4:e2m1 bf16:e5m2 bf16-g64:f16-row int8:e4m3";
/// ggml's types and their like. The sample takes one pair of each line.
const PACKED: [&str; 6] = [
    "bf16:q4_k bf16:q5_k bf16:q2_k f16:q4_k f32:q4_k f16:q2_k",
    "bf16:q6_k bf16:q3_k f16:q6_k f32:q6_k f32:q3_k int8-row:q6_k",
    "bf16:iq4_xs f16:iq4_nl bf16:nf4 f16:nf4 f32:nf4 bf16:fp4-g64 bf16:iq2-g16-int6 f16:iq3s-g32-int6",
    "bf16:q5_0 f16:q5_0 bf16:q4_1 f16:q5_1 bf16:int3-g128-zp f16:int2-g64-f16-zp bf16:int6-row bf16:uint8-g64-offset",
    "bf16:q1_0 f16:q2_0 bf16:tq1_0 f16:tq1_0 f32:tq1_0 bf16:tq2_0 e4m3-row:tq2_0",
    "q4_k:bf16 nf4:q5_1 q6_k:q3_k iq4_nl:int8-row int8-g32-f16:int5-g32-f16 int8-row-zp:q4_k mxfp8:int4-g32-int8",
];

pub(super) const FLOATS: [Element; 3] = [Element::F32, Element::F16, Element::Bf16];

pub(super) fn add(cases: &mut Cases) {
    let plain = [DENSE, WEIGHTS, BOTH_SCALED, SPLIT, ODD].into_iter().flat_map(pairs).map(Product::new);
    for product in plain.chain([Product { f16_sums: true, ..Product::new([Format::F16; 2]) }]) {
        let group = routes(cases, product);
        cases.add(1, group);
    }
    add_middle_sizes(cases);
    add_layouts(cases);
    add_epilogues(cases);
    add_swapped_epilogues(cases);
    let random: Vec<Case> = (0..80).map(|index| random_case(&mut cases.rng, index)).collect();
    cases.add(10, random);
    add_packed(cases);
    add_vectors(cases);
    hopper::add(cases);
}

fn add_packed(cases: &mut Cases) {
    for names in PACKED {
        let group: Vec<Case> = pairs(names).into_iter().flat_map(|pair| routes(cases, Product::new(pair))).collect();
        cases.add(1, group);
    }
    const TURNED: &str = "bf16:q4_k bf16:nf4 f16:q5_0 bf16:tq1_0 f32:q6_k bf16:int3-32x1";
    add_variation(cases, "layout", TURNED, 6, |product| product.b.transposed = true);
    add_variation(cases, "layout", TURNED, 6, |product| {
        (product.b.transposed, product.prepared_for) = (true, Some(Format::BF16))
    });
    add_variation(cases, "layout", "bf16:int3-row f16:int6-g8 bf16:q5_0 bf16:tq1_0", 4, |product| {
        product.b.alignment = 1
    });
    add_variation(cases, "layout", "f32:q4_k f32:tq1_0 f16:q6_k f32:nf4", 4, |product| {
        product.prepared_for = Some(Format::BF16)
    });
}

/// Each pair that the vector kernel takes, with its tile, the layouts and the epilogue at random.
fn add_vectors(cases: &mut Cases) {
    let Ok(pins) = pin(cases.pins, "family", "vector") else { return };
    let mut group = Vec::new();
    let products = [DENSE, WEIGHTS, SPLIT, ODD].into_iter().chain(PACKED).flat_map(pairs).map(Product::new);
    for mut product in products.flat_map(|product| [product, product.prepared()]) {
        let rng = &mut cases.rng;
        (product.a.transposed, product.a.alignment) = (rng.u8(..8) == 0, pick(rng, &[ALIGNED, ALIGNED, ALIGNED, 4]));
        if rng.u8(..3) == 0 {
            (product.alpha, product.activation) = (-0.5, Some(pick(rng, &Activation::ALL)));
            (product.bias, product.addend) = (Some(pick(rng, &FLOATS)), Some(Addend::Output));
            (product.output, product.output_alignment) = (pick(rng, &FLOATS), pick(rng, &[ALIGNED, 1]));
        }
        let size = [1, 4096, pick(rng, &[512, 4096])];
        let plan = runnable(cases.hardware, &product, size, &pins).first().copied();
        group.extend(plan.map(|plan| pinned_case(format!("vector/{product}"), product, Some(plan))));
    }
    cases.add(group.len().min(6), group);
}

/// The best plan of each route that the pair can take: family, instruction and place of the scales.
fn routes(cases: &mut Cases, product: Product) -> Vec<Case> {
    let mut group = Vec::new();
    for product in [product, product.prepared()] {
        for sizes in [DECODE, PREFILL] {
            let mut plans = runnable(cases.hardware, &product, pick(&mut cases.rng, &sizes), &cases.pins);
            plans.retain(|plan| plan.family() != Family::Vector);
            let Some(&best) = plans.first() else {
                group.push(usual_case(cases, "pair", product, &sizes));
                continue;
            };
            let mut routes = std::collections::HashSet::new();
            plans.retain(|plan| plan.family() == best.family() && routes.insert(plan.path()));
            group.extend(plans.into_iter().map(|plan| {
                let route = ["family", "instruction", "scales"].map(|field| field_of(&plan, field)).join(",");
                pinned_case(format!("pair/{product}/{route}"), product, Some(plan))
            }));
        }
    }
    group
}

/// Between decode and prefill, tiles have heights of their own.
fn add_middle_sizes(cases: &mut Cases) {
    let mut group = Vec::new();
    for m in [32, 96, 192] {
        for product in pairs("bf16:bf16 f16:f16 bf16:int4-g128").into_iter().map(Product::new) {
            group.push(usual_case(cases, &format!("rows/{m}"), product.prepared(), &[[m, 8192, 8192]]));
        }
    }
    cases.add(1, group);
}

/// Adds `change` on `count` of the subjects, at small M and at large M in turn.
fn add_variation(cases: &mut Cases, group: &str, names: &str, count: usize, change: impl Fn(&mut Product)) {
    let mut subjects = pairs(names);
    cases.rng.shuffle(&mut subjects);
    let turns = subjects.into_iter().cycle().zip([PREFILL, DECODE].into_iter().cycle()).take(count);
    let variations: Vec<Case> = turns
        .map(|(pair, sizes)| {
            let mut product = Product::new(pair);
            change(&mut product);
            usual_case(cases, group, product, &sizes)
        })
        .collect();
    cases.add(1, variations);
}

fn add_layouts(cases: &mut Cases) {
    // Only these can start a row on any byte.
    const UNBLOCKED: &str = "f16:f16 bf16:bf16 f32:f32 int8:int8 e4m3:e5m2 bf16:int8-row bf16:int4-row int4-g2:f16";
    const TRAINING: &str =
        "mxfp8:e4m3-32x1-e8m0 e4m3-32x1-e8m0:e4m3-32x1-e8m0 e4m3-128x1:e4m3-128x128 bf16:int4-64x1-zp";
    let mut add = |names, count, change: &dyn Fn(&mut Product)| add_variation(cases, "layout", names, count, change);
    for (a, b) in [(true, false), (false, true), (true, true)] {
        add(SUBJECTS, 12, &|product| (product.a.transposed, product.b.transposed) = (a, b));
        add(TRAINING, 4, &|product| (product.a.transposed, product.b.transposed) = (a, b));
    }
    for bytes in [1, 4, 8] {
        add(UNBLOCKED, 8, &|product| {
            (product.a.alignment, product.b.alignment, product.output_alignment) = (bytes, bytes, bytes);
        });
    }
    add(UNBLOCKED, 8, &|product| {
        product.a = Side { transposed: true, alignment: 1, ..product.a };
        product.b = Side { transposed: true, alignment: 1, ..product.b };
    });
    add(UNBLOCKED, 6, &|product| (product.b.alignment, product.prepared_for) = (1, Some(product.a.format)));
    for names in [SUBJECTS, TRAINING] {
        add(names, 6, &|product| (product.b.transposed, product.prepared_for) = (true, Some(product.a.format)));
    }
    for hint in [Format::BF16, Format::INT8_ROW, Format::MXFP8] {
        add(SUBJECTS, 8, &|product| product.prepared_for = Some(hint));
    }
    for a in [(true, ALIGNED), (false, 4)] {
        add(SPLIT, 2, &|product| {
            ((product.a.transposed, product.a.alignment), product.prepared_for) = (a, Some(Format::F32));
        });
    }
    add("f32:int4-g128 f32:bf16 f16:bf16 f32:mxfp8", 4, &|product| product.prepared_for = Some(Format::BF16));
}

fn add_epilogues(cases: &mut Cases) {
    const PAIRS: &str = "f16:f16 bf16:bf16 bf16:int4-g128 int8:int8 e4m3-row:e4m3-row bf16:nvfp4";
    let mut add = |names, count, change: &dyn Fn(&mut Product)| add_variation(cases, "epilogue", names, count, change);
    for (index, activation) in Activation::ALL.into_iter().enumerate() {
        add(PAIRS, 2, &|product| {
            (product.alpha, product.bias, product.activation) = (0.125, Some(FLOATS[index % 3]), Some(activation));
            product.output = FLOATS[index / 2];
        });
    }
    for (index, output) in FLOATS.into_iter().enumerate() {
        add(PAIRS, 4, &|product| (product.output, product.output_alignment) = (output, 1));
        add(PAIRS, 2, &|product| {
            (product.output, product.alpha, product.addend) = (output, -2.0, Some(Addend::Output))
        });
        add(PAIRS, 2, &|product| {
            (product.output, product.output_alignment) = (output, [ALIGNED, 1, 4][index]);
            (product.bias, product.addend) = (Some(output), Some(Addend::Matrix(FLOATS[(index + 1) % 3])));
        });
    }
    for addend in [Addend::Output, Addend::Matrix(Element::I32)] {
        add("int8:int8", 2, &|product| (product.bias, product.addend) = (Some(Element::I32), Some(addend)));
    }
}

/// At large M, Hopper's kernel exchanges these operands, and then stores its sums another way.
fn add_swapped_epilogues(cases: &mut Cases) {
    let mut group = Vec::new();
    for product in pairs("e4m3-g128:e4m3-128x128 int8-g64-e4m3:int8-row").into_iter().map(Product::new) {
        for (output, output_alignment) in FLOATS.into_iter().flat_map(|output| [(output, ALIGNED), (output, 1)]) {
            let (bias, addend) = (Some(output), Some(Addend::Matrix(output)));
            let product = Product { output, output_alignment, bias, addend, ..product };
            group.push(usual_case(cases, "epilogue", product, &PREFILL[2..]));
        }
    }
    cases.add(1, group);
}

/// Any valid format of an operand.
pub(super) fn random_format(rng: &mut Rng) -> Format {
    use Element::*;
    loop {
        let element = pick(rng, &[F32, F16, Bf16, E4M3, E5M2, E2M1, Int8, Int8, Int4, Int4]);
        let (rows, cols) = (pick(rng, &[1, 1, 1, 2, 7, 32, 128]), pick(rng, &[1, 3, 8, 16, 32, 40, 64, 128, 256]));
        let tile = Block::Tile { rows, cols };
        let scaling = Scaling {
            block: pick(rng, &[Block::Tensor, Block::Row, tile, tile, tile, tile]),
            scale: pick(rng, &[F32, F16, Bf16, E8M0, E4M3, E5M2]),
            shift: pick(rng, &[Shift::None, Shift::None, Shift::Zero, Shift::Offset]),
        };
        let is_scaled = rng.u8(..8) < if element.is_wide_float() { 2 } else { 7 };
        if let Ok(format) = Format::new(element, is_scaled.then_some(scaling)) {
            return format;
        }
    }
}

/// Formats, layouts, epilogue and sizes all at random, on the plan that they get.
fn random_case(rng: &mut Rng, index: usize) -> Case {
    let mut side = || Side { format: random_format(rng), transposed: rng.u8(..3) == 0, alignment: 1 << rng.u8(..5) };
    let (a, b) = (side(), side());
    let mut float = || pick(rng, &FLOATS);
    let (output, bias, addend) = (float(), float(), Addend::Matrix(float()));
    let product = Product {
        a,
        b,
        prepared_for: pick(rng, &[None, None, Some(a.format), Some(Format::BF16)]),
        f16_sums: false,
        alpha: pick(rng, &[1.0, 0.3, -1.7]),
        bias: rng.bool().then_some(bias),
        addend: pick(rng, &[None, None, Some(addend), Some(Addend::Output)]),
        activation: (rng.u8(..3) == 0).then(|| pick(rng, &Activation::ALL)),
        output,
        output_alignment: 1 << rng.u8(..5),
    };
    Case::new(format!("random/{index}/{product}"), async move |device, rng| {
        let (batches, most_rows) = (pick(rng, &[[1, 1], [1, 1], [2, 2], [3, 1], [1, 2]]), pick(rng, &[1, 16, 200]));
        let sizes = Sizes(batches, [most_rows, 200, 700].map(|most| between(rng, 1, most)));
        product.check(device, &product.inputs(rng, sizes, Data::Random)).await
    })
}
