//! The run-time arguments of each [`Kernel`](crate::plan::Kernel). They have been validated.

use super::{PlaneView, View};
use crate::format::Clamp;

#[derive(Clone, Copy)]
pub(crate) enum Task<'a> {
    Matmul(MatmulTask<'a>),
    Cast(&'a CastTask),
    /// Both have one logical shape. `source` is a plain float and may be transposed. `target` is freshly allocated.
    Quantize {
        source: &'a View,
        target: &'a View,
    },
    /// Writes the logical matrix of `source`, in stored order or transposed, to whole rows of a fresh float plane.
    Dequantize {
        source: &'a View,
        target: &'a PlaneView,
    },
    /// Fills the freshly allocated `target` from `source`, which is in stored order.
    /// If `target` is too, this copies each plane, and `target` may be only some rows of an allocation.
    Prepare {
        source: &'a View,
        target: &'a View,
    },
    /// Column j of `target` becomes column `columns[j]` of `source`. They are whole bytes of one type and shape, in
    /// separate memory, and `target` has whole aligned rows of its own.
    Gather {
        source: &'a PlaneView,
        columns: &'a PlaneView,
        target: &'a PlaneView,
    },
    /// Two freshly allocated planes of one shape. This measures the speed of memory.
    Copy {
        source: &'a PlaneView,
        target: &'a PlaneView,
    },
}

#[cfg(any(feature = "cuda", feature = "hip"))]
impl<'a> Task<'a> {
    pub fn written(&self) -> impl Iterator<Item = &'a PlaneView> + use<'a> {
        let only = |plane| [Some(plane), None, None, None, None, None];
        let planes = match *self {
            Self::Matmul(task) => only(task.out),
            Self::Cast(task) => {
                [&task.row, &task.row_scale, &task.col, &task.col_scale, &task.dbias, &task.amax].map(Option::as_ref)
            }
            Self::Quantize { target, .. } | Self::Prepare { target, .. } => {
                let mut planes = target.planes();
                std::array::from_fn(|_| planes.next())
            }
            Self::Dequantize { target, .. } | Self::Gather { target, .. } | Self::Copy { target, .. } => only(target),
        };
        planes.into_iter().flatten()
    }

    /// A plane that may be the library's own, so that the caller can't keep it alive for a graph.
    pub fn internal_plane(&self) -> Option<&'a PlaneView> {
        match *self {
            Self::Cast(task) => task.table.as_ref(),
            Self::Dequantize { target, .. } | Self::Gather { target, .. } => Some(target),
            _ => None,
        }
    }
}

/// `out = activation(alpha·A·Bᵀ + bias + addend)`. K may be 0.
///
/// An input with a batch of 1 serves every matrix of `out`. The output overlaps no input, unless it is the addend.
#[derive(Clone, Copy)]
pub(crate) struct MatmulTask<'a> {
    pub a: &'a View,
    pub b: &'a View,
    pub out: &'a PlaneView,
    pub alpha: f32,
    /// One row of N.
    pub bias: Option<&'a PlaneView>,
    pub addend: Option<&'a PlaneView>,
}

impl MatmulTask<'_> {
    pub fn k(&self) -> usize {
        self.a.logical_shape().cols
    }
}

/// The cast of one matrix, which may be empty. No output overlaps an input.
///
/// The outputs' rows are aligned, and their padding up to 16 bytes may be written, but for rowwise scales: WebGPU
/// writes those in words, and the others in single scales. Swizzled scales have a row a tile.
pub(crate) struct CastTask {
    pub x: PlaneView,
    pub grad: Option<PlaneView>,
    pub skip: Option<PlaneView>,
    /// One row, with the entries that the plan names.
    pub table: Option<PlaneView>,
    pub clamp: Clamp,
    pub row: Option<PlaneView>,
    pub row_scale: Option<PlaneView>,
    pub col: Option<PlaneView>,
    pub col_scale: Option<PlaneView>,
    pub dbias: Option<PlaneView>,
    pub amax: Option<PlaneView>,
}
