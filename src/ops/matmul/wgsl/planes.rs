//! How a matmul's planes lie along its job.
//!
//! If it is routed, the job's batches are the experts and its rows are the routes. If it is gated, the job has two
//! columns for each result, as shaders/matmul/pairs.wesl describes.

use super::peaks::{find_peaks, peaks_shape};
use crate::Result;
use crate::backend::wgsl::{Axis, Bindings, Piece, Script, VECTOR_BYTES};
use crate::backend::{PlaneView, View};
use crate::format::{Shape, Slot};
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::Signature;
use crate::ops::matmul::plan::webgpu::{WgslPlan, is_boosted};

const PEAK_WORKSPACES: [usize; 3] = [1, 2, 4];

/// An operand, and the peaks of its rows if the plan needs them.
struct Side {
    view: View,
    peaks: Option<PlaneView>,
}

impl Side {
    /// The peaks are those that `prepare` kept, or else new ones.
    fn new(script: &mut dyn Script, plan: &WgslPlan, view: &View, workspace: usize) -> Result<Self> {
        let peaks = match &view.summary {
            _ if !is_boosted(plan, view.operand()) => None,
            Some(kept) => Some(kept.clone()),
            None => {
                let room = script.workspace(workspace, peaks_shape(view), 1)?;
                find_peaks(script, view, &room).map(|()| Some(room))?
            }
        };
        Ok(Self { view: view.clone(), peaks })
    }

    /// Its rows from `first`, which starts a block.
    fn rows_from(&self, first: usize) -> Self {
        let peaks = self.peaks.as_ref().map(|peaks| View::of_codes(peaks).part(2, first..peaks.shape.cols).codes);
        Self { view: self.view.part(1, first..self.view.shape.rows), peaks }
    }

    fn as_b(&self, rows: Axis) -> Bindings<'_> {
        Bindings::new().tensor("b", "b_", &self.view, [rows, Axis::K]).plane("b_peak", &self.peaks, [Axis::FIXED, rows])
    }

    /// Whether each matrix can be bound whole.
    fn has_small_matrices(&self, script: &dyn Script) -> bool {
        let (bindings, shape) = (self.as_b(Axis::WHOLE), self.view.shape);
        let whole = Piece::whole(shape, shape.cols);
        let fits = |batch: u64| {
            let mut matrix = whole;
            (matrix.start[0], matrix.end[0]) = (batch, batch + 1);
            script.fits_all(&bindings, &matrix)
        };
        script.fits_all(&bindings, &whole) || (0..shape.batch as u64).all(fits)
    }
}

pub(super) struct Planes<'a> {
    signature: Signature,
    call: &'a MatmulCall<'a>,
    a: Side,
    b: Side,
    /// The up projection, unless it is bound as a part of B.
    twin: Option<Side>,
}

impl<'a> Planes<'a> {
    /// This adds the passes that find peaks.
    pub fn new(script: &mut dyn Script, signature: Signature, plan: &WgslPlan, call: &'a MatmulCall) -> Result<Self> {
        let a = Side::new(script, plan, call.a, PEAK_WORKSPACES[0])?;
        let b = Side::new(script, plan, call.b, PEAK_WORKSPACES[1])?;
        let twin = match (call.gate.up, call.gate.first_up_row) {
            (None, _) => None,
            (Some(up), 0) => Some(Side::new(script, plan, up, PEAK_WORKSPACES[2])?),
            (Some(_), half) => (!b.has_small_matrices(script)).then(|| b.rows_from(half as usize)),
        };
        Ok(Self { signature, call, a, b, twin })
    }

    pub fn has_twins(&self) -> bool {
        self.twin.is_some()
    }

    /// Whether each super-block of the weights has factors and entries that fill one aligned vector.
    pub fn has_whole_records(&self) -> bool {
        let record = self.signature.b.format.super_block().filter(|record| record.has_offsets);
        let mut scales = self.twin.iter().chain([&self.b]).filter_map(|side| side.view.slot(Slot::Scale));
        record.is_some_and(|record| record.bytes() as u64 == VECTOR_BYTES)
            && scales.all(|plane| u64::from(plane.alignment()) >= VECTOR_BYTES)
    }

    /// The job's rows in each row of the output.
    pub fn rows_per_result(&self) -> u32 {
        if self.signature.route_weight().is_some() { self.call.routed.top } else { 1 }
    }

    fn cols_per_result(&self) -> u32 {
        if self.signature.gating.is_some() { 2 } else { 1 }
    }

    /// The output's batches and rows, with the job's columns.
    pub fn sums_shape(&self) -> Shape {
        let shape = self.call.out.shape;
        Shape { cols: shape.cols * self.cols_per_result() as usize, ..shape }
    }

    pub fn job(&self) -> Piece {
        let (shape, routed) = (self.sums_shape(), self.call.routed);
        if routed.table.is_none() {
            return Piece::whole(shape, self.call.k());
        }
        let shape = Shape { batch: self.b.view.shape.batch, rows: (routed.tokens * routed.top) as usize, ..shape };
        // The routes that no expert takes are like one more expert's.
        let listed_tiles = Some(u64::from(routed.most_tiles + 1).min(shape.rows as u64));
        Piece { listed_tiles, ..Piece::whole(shape, self.call.k()) }
    }

    /// Whether `piece` has all that its results are made from.
    pub fn can_finish(&self, piece: &Piece) -> bool {
        let has_whole_pairs =
            [piece.start[2], piece.end[2]].iter().all(|col| col % u64::from(self.cols_per_result()) == 0);
        piece.k() == (0..self.call.k() as u64) && has_whole_pairs
    }

    /// `of` B, and as their twins `of` the up projection.
    fn of_weights<'b>(&'b self, of: impl Fn(&'b Side) -> Bindings<'b>) -> Bindings<'b> {
        self.twin.iter().fold(of(&self.b), |bindings, twin| bindings.and(of(twin).into_twins()))
    }

    fn table(&self) -> Bindings<'_> {
        Bindings::new().plane("table", self.call.routed.table, [Axis::WHOLE; 2])
    }

    /// What the multiplying reads.
    pub fn operands(&self) -> Bindings<'_> {
        let routed = self.call.routed;
        let has_row_for_each_token = routed.table.is_some() && self.a.view.shape.rows == routed.tokens as usize;
        let rows = Axis::ROW.per(if has_row_for_each_token { routed.top } else { 1 });
        let cols = match (&self.twin, self.call.gate.up) {
            (Some(_), _) => Axis::COL.per(2),
            (None, Some(_)) => Axis::WHOLE,
            (None, None) => Axis::COL,
        };
        let a = self.table().tensor("a", "a_", &self.a.view, [rows, Axis::K]);
        a.plane("a_peak", &self.a.peaks, [Axis::FIXED, rows]).and(self.of_weights(|side| side.as_b(cols)))
    }

    /// What the epilogue touches beyond that, where the output's rows follow `rows`.
    pub fn epilogue(&self, rows: Axis) -> Bindings<'_> {
        let MatmulCall { out, bias, addend, gate, routed, .. } = *self.call;
        Bindings::new()
            .plane("bias", bias, [Axis::FIXED, if gate.up.is_some() { Axis::WHOLE } else { Axis::COL }])
            .plane("addend", addend, [rows, Axis::COL])
            .plane("route_weights", routed.route_weights, [rows, Axis::WHOLE])
            .plane("out", out, [rows, Axis::COL.per(self.cols_per_result())])
    }

    /// All that the epilogue touches as a pass of its own, on [`Self::sums_shape`].
    pub fn late_epilogue(&self) -> Bindings<'_> {
        fn tensor_scale<'b>(name: &'static str, side: &'b Side) -> Bindings<'b> {
            Bindings::new().plane(name, side.view.slot(Slot::TensorScale), [Axis::FIXED; 2])
        }
        let scales =
            tensor_scale("a_tensor_scale", &self.a).and(self.of_weights(|b| tensor_scale("b_tensor_scale", b)));
        let bindings = self.table().and(scales).and(self.epilogue(Axis::ROW));
        if self.signature.routed.is_some() { bindings.with_whole_stacks() } else { bindings }
    }
}
