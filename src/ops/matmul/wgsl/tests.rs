//! Every kind of shader translates to SPIR-V, MSL and HLSL.

use super::finish::Finish;
use super::peaks::Peaks;
use super::product::{Product, SecondLook};
use crate::backend::wgsl::translation::{Capabilities, formats, translate};
use crate::format::{Activation, Element, Format, Op};
use crate::hardware::{Adapter, Architecture, Class, Cores, Hardware, Matrices};
use crate::ops::matmul::plan::webgpu::is_boosted;
use crate::ops::matmul::plan::{self, Epilogue, Gating, Pairing, Plan, Problem, Routed, Signature};
use crate::plan::{Operand, Pins};

/// One of the kinds of matmul that an expert layer has, if its formats allow that.
fn routed_or_gated(plain: Signature, kind: usize) -> Signature {
    let Signature { a, b, epilogue, .. } = plain;
    if a.transposed || b.transposed || a.format.planes().count() + 2 * b.format.planes().count() > 6 {
        return plain;
    }
    let gating = |op, pairing| Some(Gating { op, pairing, result: Format::F16 });
    let (gating, routed) = [
        (None, Some(Routed::Combined { weights: Element::Bf16 })),
        (gating(Op::Swiglu, Pairing::Apart), Some(Routed::ByRoute)),
        (gating(Op::ClampedSwiglu, Pairing::Interleaved), None),
        (gating(Op::Geglu, Pairing::Apart), None),
        (None, Some(Routed::ByRoute)),
    ][kind % 5];
    let epilogue = Epilogue { output: Element::F16, bias: epilogue.bias.and(Some(Element::F32)), ..epilogue };
    Signature { epilogue: Epilogue { addend: None, activation: None, ..epilogue }, gating, routed, ..plain }
}

/// Translates the best plan's shaders for each format on each side, with the other choices varied along the way.
fn translate_matmuls(adapter: Adapter, capabilities: Capabilities) {
    let hardware = Hardware { name: "test".into(), architecture: Architecture::WebGpu(adapter.clone()) };
    let pairs = formats().zip(formats()).chain(formats().map(|b| (Format::F16, b)));
    for (i, (m, (a, b))) in pairs.flat_map(|pair| [(1, pair), (1024, pair)]).enumerate() {
        let operand = |format, transposed| Operand { transposed, alignment: [16, 4, 2][i % 3], ..Operand::new(format) };
        let output = plan::default_output(a, b);
        let extra = (i % 5 < 2).then_some(output);
        let activation = Activation::ALL.get(i % 7).copied().filter(|_| output != Element::I32);
        let epilogue = Epilogue { output, bias: extra, addend: extra, activation };
        let signature = Signature::new(operand(a, i % 8 == 3), operand(b, i % 8 == 5), epilogue);
        let signature = if i % 3 == 1 { routed_or_gated(signature, i / 3) } else { signature };
        let problem = Problem { signature, batch: 1, m, n: 1024, k: 4096 };
        let Ok(Plan::Wgsl(plan)) = plan::choose(&hardware, &problem, &Pins::default()) else { panic!("{problem:?}") };
        let mut finish = Finish::new(&signature);
        (finish.out_is_aligned, finish.top) = (i % 7 < 4, 6);
        finish.has_twins = signature.parts() == 2 && i % 4 < 2;
        let product = Product { ragged_k: i % 4 < 2, ..Product::new(&adapter, signature, plan, finish) };
        let product = Product { leaves_doubts: product.prefers_second_look(&adapter), ..product };
        let has_records = b.super_block().is_some_and(|record| record.has_offsets && record.words() == 4);
        let product = Product { loads_whole_records: has_records && i % 3 == 0, ..product };
        if let Some(by_token) = product.by_token(&adapter) {
            translate(by_token, capabilities);
        }
        translate(product, capabilities);
        if product.leaves_doubts {
            translate(SecondLook(product), capabilities);
        }
        if is_boosted(&plan, signature.b) {
            translate(Peaks::of(signature.b), Capabilities::empty());
        }
        if product.is_partial {
            translate(product.reduction(), capabilities);
        }
    }
}

#[test]
fn baseline_matmuls_need_only_core_wgsl() {
    translate_matmuls(Adapter::BASELINE, Capabilities::empty());
}

const TIER_2: Adapter = Adapter {
    class: Class::Discrete,
    cores: Cores::guessed(Class::Discrete),
    workgroup_bytes: 32 << 10,
    has_subgroups: true,
    has_packed_dot: true,
    ..Adapter::BASELINE
};

#[test]
fn matmuls_with_subgroups_and_packed_dot_products_translate() {
    translate_matmuls(TIER_2, Capabilities::SUBGROUP);
}

#[test]
fn matmuls_on_cooperative_matrices_translate() {
    let capabilities = Capabilities::SUBGROUP | Capabilities::SHADER_FLOAT16 | Capabilities::COOPERATIVE_MATRIX;
    let matrices = Some(Matrices { size: 16, lanes: 32, load_from_vectors: true });
    for adapter in [Adapter { matrices, ..TIER_2 }, Adapter::APPLE_M] {
        translate_matmuls(adapter, capabilities);
    }
}

#[test]
#[ignore = "`tests/run full` runs it"]
fn matmuls_for_intel_adreno_and_mali_translate() {
    for adapter in [Adapter::INTEL_ARC, Adapter::ADRENO, Adapter::MALI] {
        translate_matmuls(adapter, Capabilities::SUBGROUP);
    }
}
