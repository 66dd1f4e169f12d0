//! The emulator is evidence only if it catches bugs. Each of these is planted in a kernel that passes without it.

use super::{check, passes};

const TILED: &str = "--full --match fault/k=160/bf16:int4-g128:f32/m=70 --set block=64x64x64";

fn is_caught(target: &str, arguments: &str, right: &str, wrong: &str) {
    passes(target, arguments);
    let cache = tempfile::tempdir().unwrap();
    let settings = [
        ("TILEMUL_EMULATOR_REPLACE", right),
        ("TILEMUL_EMULATOR_WITH", wrong),
        ("TILEMUL_CACHE_DIR", cache.path().to_str().unwrap()),
    ];
    let cases = check(target, &settings, arguments);
    let mut reasons = cases.iter().filter_map(|checked| checked.reason.as_ref());
    assert!(reasons.any(|reason| reason.contains("are wrong")), "{target} should give wrong values: {cases:#?}");
}

#[test]
fn a_wrong_lane_layout() {
    is_caught("gfx942", TILED, "4 * lane_group() + e % 4", "lane_group() + e % 4 * K_GROUPS");
    is_caught("gfx1100", TILED, "2 * e + lane_group()", "8 * lane_group() + e");
    is_caught("sm_80", TILED, "IS_WEIGHT ? run % 2 : run / 2", "IS_WEIGHT ? run / 2 : run % 2");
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
    is_caught("gfx942", codes, "if (TYPE == Element::Int4) return codes;", "return codes;");
}
