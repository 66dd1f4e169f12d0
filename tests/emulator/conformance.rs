//! The conformance suite on each target. A case takes about a second here, so each target has its own shard.

use super::passes;

/// Runs the shard that is the target's turn. One that differs little from another gets a `share` below 1.
fn conforms(target: &str, turn: usize, share: f32) {
    let seed: usize = std::env::var("TILEMUL_SEED").map_or(0, |seed| seed.parse().expect("TILEMUL_SEED is a number"));
    let shards = if std::env::var_os("TILEMUL_FULL").is_some() { 11 } else { (56.0 / share) as usize };
    passes(target, &format!("--seed {seed} --shard {}/{shards}", (seed % shards + turn) % shards + 1));
}

#[test]
fn gfx90a() {
    conforms("gfx90a:sramecc+:xnack-", 0, 1.0);
}

#[test]
fn gfx942() {
    conforms("gfx942:sramecc+:xnack-", 1, 1.0);
}

#[test]
fn gfx950() {
    conforms("gfx950:sramecc+:xnack-", 2, 1.0);
}

#[test]
fn gfx1100() {
    conforms("gfx1100", 3, 1.0);
}

#[test]
fn gfx1201() {
    conforms("gfx1201", 4, 1.0);
}

#[test]
fn sm_80() {
    conforms("sm_80", 5, 1.0);
}

#[test]
fn sm_89() {
    conforms("sm_89", 6, 1.0);
}

#[test]
fn sm_90a() {
    conforms("sm_90a", 7, 1.0);
}

#[test]
fn sm_75() {
    conforms("sm_75", 8, 0.5);
}

#[test]
fn gfx908() {
    conforms("gfx908:sramecc+:xnack-", 9, 0.5);
}

#[test]
fn gfx1102() {
    conforms("gfx1102", 10, 0.2);
}

#[test]
fn gfx1151() {
    conforms("gfx1151", 11, 0.2);
}

#[test]
fn sm_120a() {
    conforms("sm_120a", 12, 0.2);
}

#[test]
fn every_fp8_code_survives_fnuz_on_either_side() {
    for cases in ["b/e4m3:e4m3:", "a/e4m3:e4m3:", "b/e4m3:mxfp8-e5m2:", "a/mxfp8-e5m2:e4m3:"] {
        passes("gfx942", &format!("--full --match codes/{cases} --set instruction=mfma.16x16x32.fp8"));
    }
}

#[test]
fn subnormal_fp8_codes_survive_an_instruction_that_flushes() {
    for cases in ["b/f16:e5m2:", "b/f16:e4m3-g32:"] {
        passes("gfx90a", &format!("--full --match codes/{cases}"));
    }
}

#[test]
fn an_f16_result_has_the_one_nan_that_we_write() {
    passes("gfx1100", "--full --match cast/shapes/dsreglu:row:f16");
}

#[test]
fn every_mx_scale_reaches_the_instruction_that_scales() {
    passes("gfx950", "--full --match codes/scale/mxfp8:mxfp8 --set scales=instruction");
}

#[test]
fn sm_120_and_sm_121_take_block_scales_of_each_kind() {
    passes("sm_120a", "--match block-scales/");
    passes("sm_121a", "--full --match codes/scale/nvfp4:nvfp4 --set scales=instruction");
}

#[test]
#[ignore = "`tests/run full` runs it"]
fn every_case_of_block_scales_passes() {
    for target in ["sm_120a", "gfx950"] {
        passes(target, "--full --match block-scales/");
    }
}
