//! Ids and positions, which only the device reads.

use crate::backend::PlaneView;
use crate::backend::wgsl::{Axis, Bindings, Piece, Script};
use crate::error::ensure;
use crate::{Device, Element, Format, Result, Shape, Tensor};

impl Device {
    /// Checks that `list` is one row or one column of i32 or u32, and gives it as a column of i32.
    pub(super) fn token_list(&self, name: &str, list: &Tensor, tokens: Option<usize>) -> Result<PlaneView> {
        self.check_owns(name, list)?;
        let (format, shape, plane) = (list.format(), list.shape(), &list.view.codes);
        ensure!([Format::I32, Format::U32].contains(&format), InvalidInput, "{name} must be i32 or u32, not {format}");
        let is_line = shape.batch == 1 && (shape.rows == 1 || shape.cols == 1);
        ensure!(is_line, InvalidInput, "{name} must be one row or one column, not {shape}");
        let count = shape.rows * shape.cols;
        let tokens = tokens.unwrap_or(count);
        ensure!(count == tokens, InvalidInput, "{name} are {shape}, but there are {tokens} tokens");
        let row_stride = if plane.shape.rows == 1 { size_of::<i32>() as u64 } else { plane.row_stride };
        let (shape, batch_stride) = (Shape::from([count, 1]), count as u64 * row_stride);
        Ok(PlaneView { element: Element::I32, shape, row_stride, batch_stride, ..plane.clone() })
    }
}

/// A job on WebGPU in which each token's index picks one of a table's rows.
///
/// The job's K counts runs of rows, and a piece does only the tokens whose rows it has.
pub(super) struct Lookup<'a> {
    pub pieces: Vec<Piece>,
    pub bindings: Bindings<'a>,
    /// The rows of a run: all of them if they fit a binding, and else 1.
    pub run_rows: u32,
}

impl<'a> Lookup<'a> {
    /// `bind` is given the axis that the table's rows follow.
    pub fn cut(script: &dyn Script, job: Shape, rows: usize, bind: impl Fn(Axis) -> Bindings<'a>) -> Result<Self> {
        let whole = bind(Axis::K.reaching(rows as u32));
        let fits = script.fits_all(&whole, &Piece::whole(Shape { rows: 1, ..job }, 1));
        let (bindings, run_rows) = if fits { (whole, rows) } else { (bind(Axis::K), 1) };
        let pieces = script.cut(Piece::whole(job, rows / run_rows), &bindings, u64::MAX)?;
        Ok(Self { pieces, bindings, run_rows: run_rows as u32 })
    }
}
