//! Each path through Hopper's persistent kernel, on the smallest tile that has it, and the driver's tensor maps.

use std::ffi::c_void;

use super::engine::on_targets;
use super::passes;

/// The arguments for the first case with `name` in its name, on the persistent kernel with these pins.
pub fn persistent(name: &str, pins: &str) -> String {
    let pins: Vec<String> = pins.split(' ').map(|pin| format!("--set {pin}")).collect();
    format!("--full --match {name} --shard 1/1000 --set family=persistent {}", pins.join(" "))
}

fn conforms(name: &str, pins: &str) {
    passes("sm_90a", &persistent(name, pins));
}

#[test]
fn both_operands_from_shared_memory() {
    conforms("pair/f16:f16:", "block=16x64x64 instruction=wgmma.f16 store=direct split_k=1");
    conforms("pair/e4m3:e5m2:", "block=32x64x128 instruction=wgmma.fp8");
}

#[test]
fn transposed_operands() {
    conforms("layout/bf16.t:bf16.t:", "block=64x128x64");
}

#[test]
fn weights_decoded_in_registers() {
    conforms("pair/bf16:int4-g32-zp+prepared", "block=16x64x64 instruction=wgmma.bf16 scales=operand");
    conforms("pair/e4m3:int4-g128-e4m3+prepared", "block=8x64x128 instruction=wgmma.fp8 scales=accumulator");
}

#[test]
fn stored_fp8_weights_decoded_in_registers() {
    conforms("for-fp8/64/bf16:e4m3-128x128", "block=32x64x256 warp=32x16x128 instruction=wgmma.bf16");
    conforms("for-fp8/1/f16:e4m3-tensor", "block=8x64x128 instruction=m16n8k16.f16");
}

#[test]
fn stored_16_bit_weights_in_registers() {
    conforms("pair/f32:f16:", "block=32x64x64 instruction=wgmma.bf16");
    conforms("pair/bf16:bf16:", "block=16x64x128 instruction=m16n8k16.bf16");
}

#[test]
fn warps_that_multiply_on_their_own() {
    conforms("pair/bf16:int4-g128+prepared", "block=8x64x128 instruction=m16n8k16.bf16 scales=accumulator");
}

#[test]
fn activations_widened_first() {
    conforms("pair/mxfp8:mxfp4+prepared", "block=16x64x64 instruction=wgmma.bf16");
}

#[test]
fn k_cut_among_warpgroups_and_among_blocks() {
    conforms("pair/bf16:bf16:", "block=16x64x128 warp=16x16x64 split_k=3");
}

#[test]
fn a_cluster_that_shares_its_loads() {
    conforms("pair/int8:int8:", "block=48x64x128 cluster=2 split_k=2");
}

#[test]
fn stores_through_shared_memory() {
    for output in ["+bias-f16+add-f16:f16/", "+bias-f32+add-f32:f32@4/"] {
        conforms(&format!("epilogue/int8-g64-e4m3:int8-row{output}"), "block=32x64x128 store=shuffle");
    }
}

#[test]
fn swapped_operands() {
    conforms("epilogue/e4m3-g128:e4m3-128x128+bias-bf16+add-bf16:bf16/", "block=64x64x128 warp=16x64x128");
}

#[test]
fn the_widest_tiles_which_take_the_loaders_registers() {
    conforms("fault/wide-range/bf16:bf16:f32/m=70", "block=256x128x64 cluster=2");
    conforms("fault/k=7392/e4m3-g128:e4m3-128x128:f32/m=70", "block=128x256x128 warp=16x256x128 cluster=2");
}

#[test]
fn tiles_with_fewer_rows_than_their_kernel_has_room_for() {
    conforms("rows/192/bf16:bf16", "block=152x256x64 split_k=1");
    conforms("pair/f16:f16:", "block=208x128x64 cluster=2 split_k=2");
}

#[test]
fn swapped_tiles_that_end_within_a_line_of_the_output() {
    conforms("narrow/64x80/bf16:bf16", "split_k=1");
}

#[test]
fn sums_that_are_scaled_during_the_next_stage() {
    conforms("rare/128x128x128/e4m3-g128:e4m3-128x128", "split_k=3");
}

/// The arguments of `cuTensorMapEncodeTiled` for a matrix of 16-bit values.
#[derive(Clone, Copy, Debug)]
struct Mapped {
    address: u64,
    extents: [u64; 2],
    row_bytes: u64,
    tile: [u32; 2],
}

#[test]
fn the_driver_refuses_the_tensor_maps_that_a_real_one_does() {
    type Encode = extern "C" fn(
        *mut c_void,
        u32,
        u32,
        u64,
        *const u64,
        *const u64,
        *const u32,
        *const u32,
        u32,
        u32,
        u32,
        u32,
    ) -> u32;
    const UINT16: u32 = 1;
    const SWIZZLE_128B: u32 = 3;
    const INVALID_VALUE: u32 = 1;
    #[repr(align(64))]
    struct TensorMap([u8; 128]);

    on_targets(&["sm_90a"], &[], |_, driver| {
        // SAFETY: this is the function's signature.
        let encode = unsafe { driver.library.get::<Encode>("cuTensorMapEncodeTiled") }.unwrap();
        let status = |Mapped { address, extents, row_bytes, tile }| {
            let (mut map, steps) = (TensorMap([0; 128]), [1; 2]);
            let (map, extents, tile) = (map.0.as_mut_ptr().cast(), extents.as_ptr(), tile.as_ptr());
            encode(map, UINT16, 2, address, extents, &row_bytes, tile, steps.as_ptr(), 0, SWIZZLE_128B, 0, 0)
        };
        let valid = Mapped { address: 4096, extents: [100, 7], row_bytes: 208, tile: [64, 256] };
        assert_eq!(status(valid), 0);
        for invalid in [
            Mapped { address: 4104, ..valid },
            Mapped { extents: [100, 0], ..valid },
            Mapped { extents: [(1 << 32) + 1, 7], ..valid },
            Mapped { row_bytes: 200, ..valid },
            Mapped { row_bytes: 1 << 40, ..valid },
            Mapped { tile: [64, 257], ..valid },
            Mapped { tile: [60, 8], ..valid },
            Mapped { tile: [128, 8], ..valid },
        ] {
            assert_eq!(status(invalid), INVALID_VALUE, "{invalid:?}");
        }
        Ok(())
    });
}
