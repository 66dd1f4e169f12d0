//! Matmul cases for the tiles of Hopper's persistent kernel that a sample of sizes would miss.

use super::case::{Case, Cases, pairs, pick};
use super::placement::ALIGNED;
use super::plans::{PREFILL, pinned_case, runnable, usual_case};
use super::product::{Addend, Product};
use super::products::FLOATS;
use crate::ops::pin;
use crate::{Element, Format};

const LIGHT: &str = "bf16:int4-g128 f16:int4-g128-f16-zp bf16:int4-row bf16:int4-g128-offset";

pub(super) fn add(cases: &mut Cases) {
    add_narrow_tiles(cases);
    add_rare_tiles(cases);
    add_weights_for_fp8(cases);
}

/// Tiles with fewer rows than their kernel has room for. Each adds to its output, so a value stored twice shows.
fn add_narrow_tiles(cases: &mut Cases) {
    const DENSE: &str = "bf16:bf16 f16:f16";
    const PLAIN: &str = "bf16:bf16 f16:f16 mxfp8:mxfp8";
    let tall = [144, 160, 176, 208, 224, 240].map(|m| (PLAIN, [m, 128], [m, 16]));
    let two_bands = [136, 144, 152].map(|m| (PLAIN, [m, 256], [m, 32]));
    let low = [[48, 64], [80, 128], [96, 64], [112, 192], [176, 192]].map(|[m, n]| (DENSE, [m, n], [m, 16]));
    let swapped = [[64, 80], [192, 112], [128, 96], [128, 144], [128, 176], [128, 208], [128, 240]];
    let swapped = swapped.map(|[m, n]| (DENSE, [m, n], [16, n]));
    let light = [[144, 64], [176, 64], [144, 128], [176, 128], [208, 128], [224, 128], [240, 128]];
    let light = light.map(|[m, n]| (LIGHT, [m, n], [m, 16]));
    let mut group = Vec::new();
    for (names, [m, n], [warp_m, warp_n]) in [&tall[..], &two_bands, &low, &swapped, &light].concat() {
        for product in pairs(names).into_iter().map(Product::new) {
            let rng = &mut cases.rng;
            let (output, output_alignment) = (pick(rng, &FLOATS), pick(rng, &[ALIGNED, ALIGNED, ALIGNED, 4]));
            let product = if names == LIGHT || rng.bool() { product.prepared() } else { product };
            let bias = rng.bool().then(|| pick(rng, &FLOATS)).filter(|_| n < 256);
            let product = Product { output, output_alignment, bias, addend: Some(Addend::Output), ..product };
            let fields = [
                ("block", &*format!("{m}x{n}x64")),
                ("warp", &*format!("{warp_m}x{warp_n}x64")),
                ("cluster", pick(rng, if m % 16 == 0 && names != LIGHT { &["1", "2"] } else { &["1"] })),
                ("split_k", pick(rng, &["1", "3"])),
                ("store", pick(rng, &["shuffle", "shuffle", "shuffle", "direct"])),
            ];
            group.extend(persistent_case(cases, &format!("narrow/{m}x{n}"), product, &fields));
        }
    }
    cases.add(group.len().min(3), group);
}

/// Tiles that only some sizes get: with three warpgroups, with two bands, or with the operands swapped.
fn add_rare_tiles(cases: &mut Cases) {
    const PLAIN: &str = "bf16:bf16 f16:f16";
    const SWAPPED: &str = "e4m3-g128:e4m3-128x128 int8-g128:int8-128x128 e4m3-g128:e4m3-tensor";
    let mut group = Vec::new();
    for (names, block, warp) in [
        (PLAIN, "128x192x64", "128x16x64"),
        (PLAIN, "176x64x64", "176x16x64"),
        (PLAIN, "16x256x64", "16x32x64"),
        (LIGHT, "128x192x128", "128x16x128"),
        (LIGHT, "96x192x128", "96x16x128"),
        (LIGHT, "128x256x128", "128x32x128"),
        (LIGHT, "8x128x512", "8x32x256"),
        (LIGHT, "16x128x512", "16x32x256"),
        (LIGHT, "32x256x256", "32x32x256"),
        (SWAPPED, "128x128x128", "16x128x128"),
        (SWAPPED, "128x256x128", "16x256x128"),
        (SWAPPED, "128x192x128", "16x192x128"),
        (SWAPPED, "192x128x128", "16x128x128"),
        (SWAPPED, "64x192x128", "16x192x128"),
    ] {
        for product in pairs(names).into_iter().map(Product::new) {
            let mut product = if names == PLAIN { product } else { product.prepared() };
            let rng = &mut cases.rng;
            if rng.bool() {
                (product.bias, product.addend) = (Some(pick(rng, &FLOATS)), Some(Addend::Output));
            }
            (product.output, product.output_alignment) = (pick(rng, &FLOATS), pick(rng, &[ALIGNED, ALIGNED, 4]));
            let cluster = if names == SWAPPED { pick(rng, &["1", "2"]) } else { "1" };
            let fields = [("block", block), ("warp", warp), ("cluster", cluster), ("split_k", pick(rng, &["1", "3"]))];
            group.extend(persistent_case(cases, &format!("rare/{block}"), product, &fields));
        }
    }
    cases.add(group.len().min(2), group);
}

/// A case on the persistent kernel with these fields, if the device has such a plan.
fn persistent_case(cases: &Cases, group: &str, product: Product, fields: &[(&str, &str)]) -> Option<Case> {
    let mut fields = [("family", "persistent")].iter().chain(fields);
    let pins = fields.try_fold(cases.pins, |pins, (field, value)| pin(pins, field, value)).ok()?;
    let plan = *runnable(cases.hardware, &product, PREFILL[2], &pins).first()?;
    Some(pinned_case(format!("{group}/{product}"), product, Some(plan)))
}

/// A weight that was prepared for fp8 activations, and meets others.
fn add_weights_for_fp8(cases: &mut Cases) {
    const PAIRS: &str = "bf16:e4m3-128x128 f16:e5m2-128x128 bf16:e4m3-row f16:e4m3-tensor f32:e4m3-row \
        mxfp8:e4m3-128x128 bf16:e4m3-64x32-e8m0";
    let mut group = Vec::new();
    for m in [1, 16, 32, 64, 200] {
        for product in pairs(PAIRS).into_iter().map(Product::new) {
            let product = Product { prepared_for: Some(Format::plain(Element::E4M3)), ..product };
            group.push(usual_case(cases, &format!("for-fp8/{m}"), product, &[[m, 8192, 8192], [m, 28672, 4096]]));
        }
    }
    cases.add(1, group);
}
