//! Every kind of shader translates to SPIR-V, MSL and HLSL, and fits its adapter.

use super::*;
use crate::Element::{Bf16, F16, F32};
use crate::Format;
use crate::backend::wgsl::translation::{Capabilities, translate, workgroup_bytes};
use crate::hardware::{Class, Cores, Matrices};

fn translate_passes(adapter: &Adapter, capabilities: Capabilities) {
    let heads = [(8, 1, Format::F16), (80, 3, Format::INT8_ROW), (128, 4, Format::BF16), (256, 7, Format::F16)];
    for (i, (head_dim, group, cache)) in heads.into_iter().enumerate() {
        let [queries, output] = [0, 1].map(|turn| [F32, F16, Bf16][(i + turn) % 3]);
        let (sinks, is_aligned) = ((i >= 2).then_some(output), i % 2 == 0);
        let kernel = AttentionKernel { queries, cache, output, sinks, head_dim, group, is_aligned, tiling: None };
        let [for_few_keys, for_token, for_prompt] =
            [(1, 8), (1, 4096), (512, 4096)].map(|(tokens, window)| Tiling::choose(&kernel, adapter, tokens, window));
        let passes = [
            (for_few_keys, Pass::Whole),
            (for_token, Pass::Partial),
            (for_token, Pass::Merge),
            (for_prompt, Pass::Whole),
            (Tiling::tiled(&kernel, adapter), Pass::Repair),
        ];
        for (tiling, pass) in passes {
            let shader = AttentionShader { kernel, tiling, pass };
            translate(shader, capabilities);
            let bytes = workgroup_bytes(&shader);
            assert!(bytes <= adapter.workgroup_bytes, "{shader:?} takes {bytes} bytes of workgroup memory");
        }
    }
}

#[test]
fn tier_1_needs_only_core_wgsl() {
    translate_passes(&Adapter::BASELINE, Capabilities::empty());
}

#[test]
fn matrices_of_either_size_translate() {
    let matrices = Some(Matrices { size: 16, lanes: 32, load_from_vectors: true });
    let (class, cores) = (Class::Discrete, Cores::guessed(Class::Discrete));
    for adapter in [Adapter::APPLE_M, Adapter { class, cores, matrices, workgroup_bytes: 48 << 10, ..Adapter::APPLE_M }]
    {
        translate_passes(&adapter, Capabilities::all());
    }
}
