//! What holds for Hopper's plans over every M.

use std::collections::{HashMap, HashSet};

use tilemul::Hardware;
use tilemul::tools::Case;

use crate::{plan, text};

#[test]
fn one_weight_needs_at_most_16_kernels() {
    let h100 = Hardware::named("h100").unwrap();
    // Every M that is planned for on its own.
    let rows = (1..16).chain((16..1024).step_by(8)).chain((1024..4096).step_by(16)).chain((4096..=8192).step_by(64));
    for pair in ["bf16:bf16", "bf16:int4-g128", "e4m3-g128:e4m3-128x128"] {
        for weight in ["4096x4096", "8192x8192", "28672x8192", "7168x2048", "2880x2880", "2304x2304", "1536x576"] {
            let cases = rows.clone().map(|m| format!("{pair}:{m}x{weight}"));
            let by_plan: HashMap<String, String> =
                cases.map(|case| (format!("{:?}", plan(&case, &h100)), case)).collect();
            let source = |case: &String| case.parse::<Case>().unwrap().kernel_source(&h100).unwrap();
            let (kernels, plans) = (by_plan.values().map(source).collect::<HashSet<_>>().len(), by_plan.keys());
            assert!(kernels <= 16, "{pair}:Mx{weight} needs {kernels} kernels: {plans:#?}");
        }
    }
}

/// 320 blocks leave some multiprocessors three and others two, which matters only if they are long.
#[test]
fn one_row_leaves_long_uneven_shares_to_the_persistent_kernel() {
    let h100 = Hardware::named("h100").unwrap();
    for (size, family) in [("5120x25600", "persistent"), ("5120x4096", "vector"), ("4096x25600", "vector")] {
        assert_eq!(text(&plan(&format!("bf16:int4-g128:1x{size}"), &h100)["family"]), family, "{size}");
    }
}

#[test]
fn the_tiles_of_a_long_prompt_have_few_rows_to_spare() {
    let h100 = Hardware::named("h100").unwrap();
    for m in (1100..8192).step_by(300) {
        let plan = plan(&format!("bf16:bf16:{m}x28672x4096"), &h100);
        let tile_m: u32 = text(&plan["block"]).split('x').next().unwrap().parse().unwrap();
        assert!(u32::div_ceil(m, tile_m) * (tile_m - 16) < m, "{m} rows get {plan:?}");
    }
}

#[test]
fn only_a_kernel_with_a_loop_for_it_takes_a_narrower_tile() {
    let h100 = Hardware::named("h100").unwrap();
    for (pair, pins, runs) in [
        ("bf16:bf16", "block=144x128x64", true),
        ("bf16:bf16", "block=152x256x64", true),
        ("bf16:bf16", "block=152x128x64", false),
        ("bf16:bf16", "block=156x256x64", false),
        ("bf16:bf16", "block=120x128x64", false),
        ("bf16:bf16", "block=192x192x64", true),
        ("bf16:bf16", "block=240x192x64", false),
        ("bf16:bf16", "block=152x256x64,cluster=2", false),
        ("bf16:bf16", "block=176x128x64,trans-a", false),
        ("int8:int8", "block=176x128x128", false),
        ("bf16:bf16", "block=128x112x64,warp=16x112x64", true),
        ("bf16:bf16", "block=128x104x64,warp=16x104x64", false),
        ("bf16:bf16", "block=128x112x64,warp=16x112x64,trans-b", false),
        ("e4m3-g128:e4m3-128x128", "block=128x96x128,warp=16x96x128", false),
        ("e4m3-g128:e4m3-128x128", "block=64x160x128,warp=16x160x128", false),
        ("bf16:int4-g128", "block=240x128x64", true),
        ("bf16:int4-g128", "block=112x128x64", false),
        ("bf16:q4_k", "block=240x128x64", false),
    ] {
        let case: Case = format!("{pair}:1000x4096x4096,family=persistent,{pins}").parse().unwrap();
        assert_eq!(case.report(&h100).is_ok(), runs, "{case}");
    }
}

/// Tiles of 64 or 128 rows of weights would leave a quarter of the multiprocessors idle, or need a second round.
#[test]
fn dense_tiles_fill_a_round_whatever_n_is() {
    let h100 = Hardware::named("h100").unwrap();
    for [m, n] in [[256, 6144], [512, 2560], [128, 19456], [256, 11008]] {
        let plan = plan(&format!("bf16:bf16:{m}x{n}x4096"), &h100);
        let tile: Vec<u32> = text(&plan["block"]).split('x').map(|side| side.parse().unwrap()).collect();
        let tiles = u32::div_ceil(m, tile[0]) * u32::div_ceil(n, tile[1]);
        assert!((120..=132).contains(&tiles), "{m}x{n} gets {plan:?}");
    }
}

/// `prepare` leaves such a weight as it is for fp8 activations.
#[test]
fn a_stored_fp8_weight_meets_16_bit_activations_on_the_persistent_kernel() {
    let h100 = Hardware::named("h100").unwrap();
    for pair in ["bf16:e4m3-128x128", "f16:e4m3-128x128", "bf16:e4m3-row", "bf16:e5m2-tensor"] {
        for m in [1, 16, 64, 200, 4096] {
            let plan = plan(&format!("{pair}:{m}x28672x8192,unprepared"), &h100);
            assert_eq!(text(&plan["family"]), "persistent", "{pair} at {m} rows");
        }
    }
}

/// `prepare` keeps the stored order, which must not cost these their kernels.
#[test]
fn a_stored_16_bit_weight_can_be_split_or_go_by_warps() {
    let h100 = Hardware::named("h100").unwrap();
    for (case, family) in [
        ("f32:f16:4096x4096x4096,unprepared", "persistent"),
        ("bf16:bf16:16x4096x4096,instruction=m16n8k16.bf16", "persistent"),
        ("f32:bf16:1x4096x4096,instruction=fma.f32", "vector"),
    ] {
        assert_eq!(text(&plan(case, &h100)["family"]), family, "{case}");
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

/// Blocks that are each at another K share no loads, and these operands are too large for L2.
#[test]
fn a_long_k_is_not_cut_unevenly() {
    let h100 = Hardware::named("h100").unwrap();
    for m in [380, 512, 700] {
        let plan = plan(&format!("bf16:bf16:{m}x5120x25600"), &h100);
        let tile: Vec<u32> = text(&plan["block"]).split('x').map(|side| side.parse().unwrap()).collect();
        let (tiles, split_k) = (u32::div_ceil(m, tile[0]) * 5120_u32.div_ceil(tile[1]), text(&plan["split_k"]));
        let is_uneven = tiles < 132 && split_k.parse::<u32>().unwrap() * tiles > 132;
        assert!(!is_uneven, "{m} rows get {plan:?}");
    }
}

#[test]
fn the_batch_invariant_mode_has_a_plan_at_every_m() {
    let h100 = Hardware::named("h100").unwrap();
    let weights =
        "int4-g128 int4-g128-zp int4-g128-offset uint4-g256-offset int4-row-offset int4-g32 q4_k mxfp4 int8-row";
    let pairs = weights.split(' ').flat_map(|b| ["bf16", "f16"].map(|a| format!("{a}:{b}")));
    for pair in pairs.chain(["bf16:bf16", "e4m3-g128:e4m3-128x128"].map(String::from)) {
        for (m, flags) in [1, 16, 17, 33, 65, 128, 4096].into_iter().flat_map(|m| [(m, ""), (m, ",unprepared")]) {
            let case: Case = format!("{pair}:{m}x4096x4096,batch_invariant=true{flags}").parse().unwrap();
            assert!(case.report(&h100).is_ok(), "{case}");
        }
    }
}
