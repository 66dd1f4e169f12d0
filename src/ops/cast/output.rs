//! What a cast writes.

use super::plan::CastRequest;
use crate::backend::{PlaneView, View};
use crate::error::{ensure, error};
use crate::format::{Block, Scaling, swizzle};
use crate::{Device, Format, Plane, Result, Shape, Tensor};

/// MX codes whose scales are in the order that cuBLAS reads on Blackwell.
///
/// It is for handing to such a library: tilemul's own ops take the usual order only.
#[derive(Clone, Debug)]
pub struct Swizzled {
    format: Format,
    codes: Tensor,
    scales: Tensor,
}

impl Swizzled {
    /// The format that the codes and scales make up together.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The e4m3 or e5m2 codes, with no scale applied.
    pub fn codes(&self) -> &Tensor {
        &self.codes
    }

    /// The e8m0 bytes as an `int8` tensor, with a row of 512 for each tile of 128 x 4 scales.
    pub fn scales(&self) -> &Tensor {
        &self.scales
    }
}

/// The result along one axis.
#[derive(Debug)]
enum Side {
    Absent,
    Compact(Box<Tensor>),
    Swizzled(Box<Swizzled>),
}

impl Side {
    fn planes(&self) -> [Option<&PlaneView>; 2] {
        match self {
            Self::Absent => [None, None],
            Self::Compact(tensor) => [Some(&tensor.view.codes), tensor.view.plane(Plane::Scale)],
            Self::Swizzled(parts) => [Some(&parts.codes.view.codes), Some(&parts.scales.view.codes)],
        }
    }

    fn tensor(&self) -> Option<&Tensor> {
        if let Self::Compact(tensor) = self { Some(tensor) } else { None }
    }

    fn compact(&self, axis: &str) -> Result<&Tensor> {
        match self {
            Self::Compact(tensor) => Ok(tensor),
            Self::Absent => Err(not_asked(&format!("a {axis} result"))),
            Self::Swizzled(_) => Err(error!(
                InvalidInput,
                "the {axis} result has swizzled scales, which tilemul's own ops don't read: cast without swizzling"
            )),
        }
    }

    fn swizzled(&self, axis: &str) -> Result<&Swizzled> {
        if let Self::Swizzled(swizzled) = self {
            Ok(swizzled)
        } else {
            Err(not_asked(&format!("a swizzled {axis} result")))
        }
    }
}

fn not_asked(what: &str) -> crate::Error {
    error!(InvalidInput, "the cast was not asked for {what}")
}

/// `format` with its blocks turned, to run down the columns of a matrix of `rows`.
fn down_columns(format: Format, rows: usize) -> Result<Format> {
    let turned = |scaling: Scaling| {
        let block = match scaling.block {
            Block::Tensor => Block::Tensor,
            Block::Row => Block::Tile { rows: rows.max(1) as u32, cols: 1 },
            Block::Tile { rows, cols } => Block::Tile { rows: cols, cols: rows },
        };
        Scaling { block, ..scaling }
    };
    Format::new(format.element, format.scaling.map(turned))
}

/// The caller's tensors for the rowwise result, the columnwise one, dbias and amax.
pub(super) type Targets<'a> = [Option<&'a Tensor>; 4];
pub(super) const NAMES: [&str; 4] = ["the rowwise output", "the columnwise output", "dbias", "amax"];

/// Everything that decides which tensors a cast writes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Layout {
    input: Format,
    format: Format,
    shape: Shape,
    axes: crate::Axes,
    swizzled: bool,
    dbias: bool,
    amax: bool,
}

impl Layout {
    fn new(request: CastRequest, input: Format, shape: Shape) -> Self {
        let CastRequest { format, axes, swizzled, dbias, amax, .. } = request;
        Self { input, format, shape, axes, swizzled, dbias, amax }
    }
}

impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {} {} along {}", self.input, self.format, self.shape, self.axes)?;
        let extras = [(self.swizzled, ", swizzled"), (self.dbias, ", dbias"), (self.amax, ", amax")];
        extras.into_iter().filter(|(present, _)| *present).try_for_each(|(_, text)| f.write_str(text))
    }
}

/// The tensors that a [`Cast`](crate::Cast) writes. Asking for one that it does not write is an error.
#[derive(Debug)]
pub struct CastOutput {
    device: Device,
    layout: Layout,
    row: Side,
    col: Side,
    dbias: Option<Tensor>,
    amax: Option<Tensor>,
    /// Which of the [`Targets`] the caller gave. Their rows have no padding of ours.
    pub(super) is_given: [bool; 4],
}

impl CastOutput {
    /// The result with blocks along its rows.
    pub fn row(&self) -> Result<&Tensor> {
        self.row.compact("rowwise")
    }

    /// The result with blocks down its columns. Its transpose is an operand whose K is those columns' length.
    ///
    /// Super-blocks lie only along stored rows, so in such a format this is a transposed view.
    pub fn col(&self) -> Result<&Tensor> {
        self.col.compact("columnwise")
    }

    /// [`Self::row`], of a cast that swizzles.
    pub fn swizzled_row(&self) -> Result<&Swizzled> {
        self.row.swizzled("rowwise")
    }

    /// [`Self::col`], of a cast that swizzles.
    pub fn swizzled_col(&self) -> Result<&Swizzled> {
        self.col.swizzled("columnwise")
    }

    /// One row, in the input's type: the sum of each column of the op's unrounded result.
    pub fn dbias(&self) -> Result<&Tensor> {
        self.dbias.as_ref().ok_or_else(|| not_asked("dbias"))
    }

    /// One f32: the largest magnitude of the op's rounded result, ignoring NaN.
    pub fn amax(&self) -> Result<&Tensor> {
        self.amax.as_ref().ok_or_else(|| not_asked("amax"))
    }

    pub(super) fn allocate(
        device: &Device,
        request: CastRequest,
        input: Format,
        shape: Shape,
        targets: Targets,
    ) -> Result<Self> {
        let CastRequest { format, axes, swizzled, dbias, amax, .. } = request;
        for (index, wanted) in [axes.has_row(), axes.has_col(), dbias, amax].into_iter().enumerate() {
            let Some(target) = targets[index] else { continue };
            ensure!(wanted, InvalidInput, "the cast was not asked for {}", NAMES[index]);
            for (earlier, name) in targets[..index].iter().zip(NAMES) {
                let overlaps = earlier.is_some_and(|earlier| earlier.view.may_overlap(&target.view));
                ensure!(!overlaps, InvalidInput, "{name} and {} overlap", NAMES[index]);
            }
        }
        let tensor = |index: usize, format, shape| match targets[index] {
            Some(target) => device.check_target(NAMES[index], target, format, shape).map(|()| target.clone()),
            None => device.zeros(format, shape),
        };
        let side = |index: usize, format: Format, [lines, length]: [usize; 2]| {
            if !swizzled {
                return tensor(index, format, shape).map(|tensor| Side::Compact(tensor.into()));
            }
            ensure!(targets[index].is_none(), Unsupported, "a cast that swizzles allocates its own outputs");
            Ok(Side::Swizzled(Box::new(Swizzled {
                format,
                codes: device.zeros(Format::plain(format.element), shape)?,
                scales: device.zeros(Format::INT8, swizzle::plane_shape(shape.batch, lines, length))?,
            })))
        };
        let Shape { batch, rows, cols } = shape;
        let col = || {
            if !format.has_super_blocks() {
                return side(1, down_columns(format, rows)?, [cols, rows]);
            }
            let (name, turned) = ("the transpose of the columnwise output", shape.transposed());
            let stored = match targets[1].map(Tensor::transpose) {
                Some(stored) => device.check_target(name, &stored, format, turned).map(|()| stored),
                None => device.zeros(format, turned),
            };
            Ok(Side::Compact(stored?.transpose().into()))
        };
        Ok(Self {
            device: device.clone(),
            layout: Layout::new(request, input, shape),
            row: if axes.has_row() { side(0, format, [rows, cols])? } else { Side::Absent },
            col: if axes.has_col() { col()? } else { Side::Absent },
            dbias: dbias.then(|| tensor(2, input, [batch, 1, cols].into())).transpose()?,
            amax: amax.then(|| tensor(3, Format::F32, [batch, 1, 1].into())).transpose()?,
            is_given: targets.map(|target| target.is_some()),
        })
    }

    pub(super) fn check_fits(&self, device: &Device, request: CastRequest, input: Format, shape: Shape) -> Result<()> {
        ensure!(device.is(&self.device), InvalidInput, "the outputs belong to another device, {:?}", self.device);
        let (ours, needed) = (self.layout, Layout::new(request, input, shape));
        ensure!(ours == needed, InvalidInput, "the outputs are for a cast of {ours}, but this is one of {needed}");
        Ok(())
    }

    /// In the order of [`Targets`]. A swizzled result is not among them.
    pub(super) fn views(&self) -> [Option<&View>; 4] {
        [self.row.tensor(), self.col.tensor(), self.dbias.as_ref(), self.amax.as_ref()]
            .map(|tensor| tensor.map(|tensor| &tensor.view))
    }

    /// Whether these tensors, where given, are its own.
    pub(super) fn holds(&self, targets: Targets) -> bool {
        let is = |ours: Option<&View>, target: &Tensor| ours.is_some_and(|ours| ours.codes.is(&target.view.codes));
        self.views().into_iter().zip(targets).all(|(ours, target)| target.is_none_or(|target| is(ours, target)))
    }

    /// The rowwise codes and scales, the columnwise ones, dbias and amax.
    pub(crate) fn slots(&self) -> [Option<&PlaneView>; 6] {
        let ([row, row_scale], [col, col_scale]) = (self.row.planes(), self.col.planes());
        let [dbias, amax] = [&self.dbias, &self.amax].map(|tensor| tensor.as_ref().map(|tensor| &tensor.view.codes));
        [row, row_scale, col, col_scale, dbias, amax]
    }

    pub(crate) fn planes(&self) -> impl Iterator<Item = &PlaneView> {
        let past_the_scales = self.views().into_iter().flatten().flat_map(|view| view.planes().skip(2));
        self.slots().into_iter().flatten().chain(past_the_scales)
    }
}
