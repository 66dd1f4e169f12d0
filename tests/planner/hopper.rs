//! What holds for Hopper's plans over every M.

use std::collections::HashSet;

use tilemul::Hardware;
use tilemul::tools::Case;

use crate::{plan, text};

#[test]
fn one_weight_needs_at_most_16_kernels() {
    let h100 = Hardware::named("h100").unwrap();
    // Every M that is planned for on its own.
    let rows = (1..16).chain((16..1024).step_by(8)).chain((1024..4096).step_by(16)).chain((4096..=8192).step_by(64));
    for pair in ["bf16:bf16", "bf16:int4-g128", "e4m3-g128:e4m3-128x128"] {
        for weight in ["4096x4096", "8192x8192", "28672x8192", "7168x2048", "2880x2880", "1536x576"] {
            let compiled = |m| {
                let mut plan = plan(&format!("{pair}:{m}x{weight}"), &h100);
                // The split is a run-time value.
                plan.remove("split_k");
                format!("{plan:?}")
            };
            let kernels: HashSet<String> = rows.clone().map(compiled).collect();
            assert!(kernels.len() <= 16, "{pair}:Mx{weight} needs {} kernels: {kernels:#?}", kernels.len());
        }
    }
}

/// With one, the kernel would wait for ever for a stage that it has not released.
#[test]
fn each_share_of_k_has_two_stages() {
    let h100 = Hardware::named("h100").unwrap();
    for tiles in ["block=64x64x256,warp=64x16x64", "block=64x64x384,warp=64x16x128"] {
        let case: Case = format!("bf16:bf16:64x4096x4096,family=persistent,{tiles},stages=1").parse().unwrap();
        let refusal = case.report(&h100).map(drop).unwrap_err();
        assert!(refusal.to_string().contains("two stages"), "{refusal}");
    }
}

/// A stage of 128 bytes a row would make these slower than 128 rows are.
#[test]
fn dense_weights_come_in_long_stages_up_to_128_rows() {
    let h100 = Hardware::named("h100").unwrap();
    for m in [64, 65, 96, 97, 128] {
        let plan = plan(&format!("bf16:bf16:{m}x8192x8192"), &h100);
        let stage_k: u32 = text(&plan["warp"]).rsplit('x').next().unwrap().parse().unwrap();
        assert!(stage_k >= 128, "{m} rows get {plan:?}");
    }
}
