//! The emulator is evidence only if it catches bugs. Each of these is planted in a kernel that passes without it.

use super::hopper::persistent;
use super::{passes, text, tilemul};

const TILED: &str = "--full --match fault/k=160/bf16:int4-g128:f32/m=70 --set block=64x64x64";
const WRONG_VALUES: &str = "are wrong";

/// Checks that the suite fails, and prints `symptom`, once `wrong` stands for the first `right` in the kernel.
fn shows(symptom: &str, target: &str, arguments: &str, [right, wrong]: [&str; 2]) {
    passes(target, arguments);
    let cache = tempfile::tempdir().unwrap();
    let settings = [
        ("TILEMUL_EMULATOR_REPLACE", right),
        ("TILEMUL_EMULATOR_WITH", wrong),
        ("TILEMUL_CACHE_DIR", cache.path().to_str().unwrap()),
    ];
    let output = tilemul(target, &settings, &format!("check {arguments}"));
    assert!(!output.status.success(), "{target} passed with `{wrong}`. Does its kernel still have `{right}`?");
    assert!(text(&output).contains(symptom), "`{wrong}` on {target} should give {symptom:?}: {}", text(&output));
}

fn is_caught(target: &str, arguments: &str, right: &str, wrong: &str) {
    shows(WRONG_VALUES, target, arguments, [right, wrong]);
}

/// Its K goes round the ring more than once, and it stores two chunks through shared memory.
fn shows_on_hopper(symptom: &str, right: &str, wrong: &str) {
    let arguments =
        persistent("fault/cancelling-terms/f16:f16:f32/m=70", "block=64x64x64 stages=3 split_k=1 cluster=2");
    shows(symptom, "sm_90a", &arguments, [right, wrong]);
}

#[test]
fn a_wrong_lane_layout() {
    is_caught("gfx942", TILED, "4 * lane_group() + e % 4", "lane_group() + e % 4 * K_GROUPS");
    is_caught("gfx1100", TILED, "2 * e + lane_group()", "8 * lane_group() + e");
    is_caught("sm_80", TILED, "IS_WEIGHT ? run % 2 : run / 2", "IS_WEIGHT ? run / 2 : run % 2");
}

#[test]
fn a_block_scale_from_the_wrong_lane() {
    let arguments = "--full --match block-scales/nvfp4:nvfp4:f32/tiled";
    is_caught("sm_120a", arguments, "2 * activations.scale_lanes + half", "2 * activations.scale_lanes");
}

#[test]
fn a_sign_lost_in_the_conversion_to_fp4() {
    is_caught("sm_120a", "--full --match quantize/f32:e2m1 --shard 1/1000", "twice & 0xF", "twice & 0x7");
}

#[test]
fn a_missing_barrier() {
    for target in ["gfx942", "sm_80"] {
        is_caught(target, TILED, "sync_team<TEAM_THREADS>(place.slice);", "");
    }
}

#[test]
fn a_missing_wait_for_an_asynchronous_copy() {
    is_caught("sm_80", TILED, "wait_for_copies<STAGES - 2>();", "wait_for_copies<STAGES - 1>();");
}

#[test]
fn fnuz_read_as_ocp() {
    let codes = "--full --match codes/a/e4m3:e4m3: --set instruction=mfma.16x16x32.fp8";
    is_caught("gfx942", codes, "if (is_integer(TYPE)) return codes;", "return codes;");
}

#[test]
fn a_wrong_wgmma_descriptor() {
    // The swizzle of 64 bytes, and then half the step from eight lines to the next.
    shows_on_hopper(WRONG_VALUES, "u64(1) << 62", "u64(2) << 62");
    shows_on_hopper(WRONG_VALUES, "u64(1024 / 16) << 32", "u64(512 / 16) << 32");
}

#[test]
fn a_wrong_tma_coordinate() {
    let distinct_rows = persistent("pair/int8:int8:", "block=48x64x128 cluster=2 split_k=2");
    is_caught("sm_90a", &distinct_rows, "first_line + line, matrix", "first_line, matrix");
}

#[test]
fn a_wrong_tensor_map() {
    shows_on_hopper("waits for an mbarrier's phase", "? *b.map :", "? params.activations :");
}

#[test]
fn a_wrong_barrier_phase() {
    // A consumer that runs ahead of the loader, and then a loader that waits for stages which nobody has yet.
    shows_on_hopper("more arrivals than its phase expects", "wait(ring.at.parity);", "wait(ring.at.parity ^ 1);");
    shows_on_hopper("a deadlock", "wait(at.parity ^ 1);", "wait(at.parity);");
}

#[test]
fn a_wrong_count_of_bytes() {
    shows_on_hopper("a deadlock", "arrive_expecting(bytes)", "arrive_expecting(16 + bytes)");
}

#[test]
fn sums_read_before_wgmma_is_done() {
    shows_on_hopper(WRONG_VALUES, "wait_for_multiplies<0>();", "");
}

#[test]
fn a_stage_released_while_wgmma_reads_it() {
    shows_on_hopper(WRONG_VALUES, "wait_for_multiplies<1>();", "wait_for_multiplies<2>();");
}

#[test]
fn a_block_that_ends_before_its_cluster_is_done_with_it() {
    shows_on_hopper("a block that has ended", "if constexpr (CLUSTER > 1) sync_cluster", "if (false) sync_cluster");
}
