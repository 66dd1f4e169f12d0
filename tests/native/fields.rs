//! Each field of the plan, pinned, changes the machine code in the way that its name says.

use std::sync::LazyLock;

use super::Kernel;
use super::nvidia::Sass;

/// Every field is pinned, so that a change to one moves no other.
const BASE: &str = "bf16:int4-g128:4096x4096x4096,family=tiled,instruction=m16n8k16.bf16,scales=operand,\
    block=64x64x64,warp=32x32x64,a_k1=64,stages=3,scheduler=intrawave,b_route=shared,store=shuffle,split_k=1";

fn pinned(base: &str, pins: &str) -> Sass {
    let is_hopper = base.contains("persistent");
    let kernel = Kernel::new(if is_hopper { "h100" } else { "a100" }, &format!("{base},{pins}"));
    for (field, value) in pins.split(',').filter_map(|pin| pin.split_once('=')) {
        assert_eq!(kernel.field(field), value, "{}", kernel.name);
    }
    Sass::new(&kernel, if is_hopper { "sm_90a" } else { "sm_80" })
}

/// How many of `opcode` the base has, and how many it has with `pins`.
fn counts(pins: &str, opcode: &str) -> (usize, usize) {
    static UNCHANGED: LazyLock<Sass> = LazyLock::new(|| pinned(BASE, "family=tiled"));
    (UNCHANGED.count(opcode), pinned(BASE, pins).count(opcode))
}

fn assert_adds(pins: &str, opcode: &str) {
    let (before, after) = counts(pins, opcode);
    assert!(after > before, "{pins} takes {opcode} from {before} to {after}");
}

fn assert_removes(pins: &str, opcode: &str) {
    let (before, after) = counts(pins, opcode);
    assert!(after < before, "{pins} takes {opcode} from {before} to {after}");
}

#[test]
fn a_narrow_k1_of_a_takes_narrow_copies() {
    assert_adds("a_k1=4", "LDGSTS.E.64");
}

#[test]
fn a_narrow_k1_of_b_takes_narrow_copies() {
    let stored = format!("{BASE},unprepared");
    let [wide, narrow] = ["b_k1=32", "b_k1=16"].map(|pin| pinned(&stored, pin).count("LDGSTS.E.64"));
    assert!(wide == 0 && narrow > 0, "{wide} and {narrow}");
}

#[test]
fn stages_set_how_many_copies_stay_in_flight() {
    assert_adds("stages=5", "DEPBAR.LE SB0, 0x3");
}

#[test]
fn interwave_warps_meet_at_each_step() {
    assert_adds("scheduler=interwave", "BAR.SYNC");
}

#[test]
fn a_direct_b_is_not_copied_to_shared_memory() {
    assert_removes("b_route=direct", "LDGSTS");
}

#[test]
fn a_direct_store_writes_no_shared_memory_and_no_vectors() {
    assert_removes("store=direct", "STS");
    assert_removes("store=direct", "STG.E.128");
}

#[test]
fn split_k_counts_the_blocks_that_have_arrived() {
    assert_adds("split_k=4", "ATOMG.E.INC");
}

#[test]
fn scales_leave_the_operand_for_the_accumulator() {
    assert_adds("scales=accumulator", "FFMA");
}

#[test]
fn a_larger_tile_has_more_matrix_instructions() {
    assert_adds("block=128x64x64,warp=64x32x64", "HMMA");
}

#[test]
fn a_streaming_warp_waits_for_no_other() {
    assert_removes("family=stream,block=32x32x256", "BAR.SYNC");
}

#[test]
fn a_cluster_shares_its_loads() {
    let base = "bf16:bf16:4096x4096x4096,family=persistent";
    let [alone, paired] = ["cluster=1", "cluster=2"].map(|pin| pinned(base, pin).count("UTMALDG.3D.MULTICAST"));
    assert!(alone == 0 && paired > 0, "{alone} and {paired}");
}
