//! The keys and values of one sequence, for one layer.

use crate::backend::{PlaneView, View};
use crate::error::ensure;
use crate::format::PlaneLayout;
use crate::{Device, Format, Result, Shape, Tensor};

/// Kernels load this many values of a head at once.
const HEAD_UNIT: usize = 8;
const LARGEST_HEAD: usize = 256;
/// Kernels count and sum over this many keys with room to spare.
const LARGEST_CAPACITY: usize = 1 << 24;

/// The keys and values of one sequence: two tensors of `[kv_heads, capacity, head_dim]`. A token's position is its row.
///
/// A clone shares the memory. Rows past the positions in use may hold anything, so a new sequence needs no clearing.
#[derive(Clone, Debug)]
pub struct KvCache {
    keys: Tensor,
    values: Tensor,
}

impl Device {
    /// A cache of zeros in f16, bf16 or `int8-row`. A head has a multiple of 8 values, up to 256.
    pub fn kv_cache(&self, format: Format, kv_heads: usize, capacity: usize, head_dim: usize) -> Result<KvCache> {
        check_cache(format, kv_heads, capacity, head_dim)?;
        self.check_not_recording("make a cache")?;
        let shape = Shape::from([kv_heads, capacity, head_dim]).checked()?;
        // A head is one row of its memory, so that WebGPU never cuts it between two buffers.
        let plane = |layout: PlaneLayout| {
            let (element, alignment, shape) =
                (layout.element, format.row_alignment(layout, shape), layout.shape(shape));
            let row_stride = element.bytes(shape.cols as u64).next_multiple_of(alignment);
            let batch_stride = (capacity as u64 * row_stride).next_multiple_of(16);
            let memory = self.stream().allocate(kv_heads as u64, batch_stride)?;
            memory.mark_sparse();
            Ok(PlaneView { memory, element, shape, offset: 0, row_stride, batch_stride })
        };
        let zeros = || View::from_planes(format, shape, plane).map(|view| Tensor { device: self.clone(), view });
        Ok(KvCache { keys: zeros()?, values: zeros()? })
    }
}

pub(crate) fn check_cache(format: Format, kv_heads: usize, capacity: usize, head_dim: usize) -> Result<()> {
    let is_known = [Format::F16, Format::BF16, Format::INT8_ROW].contains(&format);
    ensure!(is_known, Unsupported, "a KV cache is f16, bf16 or int8-row, not {format}");
    ensure!(kv_heads > 0, InvalidInput, "a KV cache needs at least one head");
    let holds = (1..=LARGEST_CAPACITY).contains(&capacity);
    ensure!(holds, InvalidInput, "a KV cache holds 1 to {LARGEST_CAPACITY} tokens, not {capacity}");
    ensure!(
        (1..=LARGEST_HEAD).contains(&head_dim) && head_dim.is_multiple_of(HEAD_UNIT),
        Unsupported,
        "a head has a multiple of {HEAD_UNIT} values, up to {LARGEST_HEAD}, not {head_dim}"
    );
    Ok(())
}

impl KvCache {
    /// A cache in the caller's tensors, which are as [`Device::kv_cache`] would make them, apart from their strides.
    ///
    /// Each row starts on a multiple of 16 bytes.
    pub fn from_tensors(keys: Tensor, values: Tensor) -> Result<Self> {
        keys.device.check_owns("the tensor of values", &values)?;
        let (format, shape) = (keys.format(), keys.shape());
        let are_alike = (values.format(), values.shape()) == (format, shape);
        ensure!(are_alike, InvalidInput, "the keys are {keys:?}, but the values are {values:?}");
        check_cache(format, shape.batch, shape.rows, shape.cols)?;
        for (name, Tensor { view, .. }) in [("keys", &keys), ("values", &values)] {
            let is_plain = !view.transposed && view.perm.is_none() && !view.shares_scales;
            ensure!(is_plain, InvalidInput, "the {name} can't be transposed, in act-order or share their scales");
            ensure!(
                view.codes.alignment() == 16,
                InvalidInput,
                "each row of {name} must start on a multiple of 16 bytes"
            );
        }
        ensure!(!keys.view.may_overlap(&values.view), InvalidInput, "the keys overlap the values");
        Ok(Self { keys, values })
    }

    /// `[kv_heads, capacity, head_dim]`.
    pub fn keys(&self) -> &Tensor {
        &self.keys
    }

    /// `[kv_heads, capacity, head_dim]`.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// That of the keys and of the values.
    pub fn format(&self) -> Format {
        self.keys.format()
    }

    /// The heads of keys. Each serves a group of neighbouring heads of queries.
    pub fn kv_heads(&self) -> usize {
        self.keys.shape().batch
    }

    /// The most tokens that it holds.
    pub fn capacity(&self) -> usize {
        self.keys.shape().rows
    }

    /// The values of one head.
    pub fn head_dim(&self) -> usize {
        self.keys.shape().cols
    }
}
