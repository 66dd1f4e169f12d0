//! Describing a plane to TMA, Hopper's copy engine.

use cuda_types::driver::sys::{
    self, CUtensorMapDataType as DataType, CUtensorMapL2promotion as Promotion, CUtensorMapSwizzle as Swizzle,
};

use super::context::check;
use super::library::Cuda;
use crate::Result;
use crate::backend::native::TensorTiling;
use crate::backend::{PlaneView, TensorMap};

/// `plane` starts at `address`.
pub(super) fn encode(plane: &PlaneView, address: u64, tiling: TensorTiling) -> Result<TensorMap> {
    let TensorTiling { unit_bytes, box_rows, box_cols, is_swizzled, reads_ahead } = tiling;
    let data_type = match unit_bytes {
        1 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    let swizzle = if is_swizzled { Swizzle::CU_TENSOR_MAP_SWIZZLE_128B } else { Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE };
    let promotion = if reads_ahead {
        Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B
    } else {
        Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B
    };
    let extents = [plane.row_bytes() / u64::from(unit_bytes), plane.shape.rows as u64, plane.shape.batch as u64];
    let strides = [plane.row_stride, if plane.shape.batch == 1 { plane.row_stride } else { plane.batch_stride }];
    // SAFETY: a map is plain data, and each array has the length that three dimensions need.
    unsafe {
        let mut map: sys::CUtensorMap = std::mem::zeroed();
        check((Cuda::get()?.encode_tensor_map)(
            &mut map,
            data_type,
            3,
            address,
            extents.as_ptr(),
            strides.as_ptr(),
            [box_cols, box_rows, 1].as_ptr(),
            [1; 3].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            promotion,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?;
        Ok(TensorMap(map.opaque))
    }
}
