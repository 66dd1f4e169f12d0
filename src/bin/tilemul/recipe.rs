//! What `quantize` makes of each tensor.

use std::collections::BTreeMap;

use globset::{Glob, GlobMatcher};
use indicatif::DecimalBytes;
use tilemul::{Block, Checkpoint, CheckpointWriter, Device, Format, Plane, TensorInfo};

use crate::output::Table;
use crate::role::{Order, Role, Roles};
use crate::{Outcome, progress};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Quantize,
    /// K runs down the columns, and so must the blocks.
    QuantizeColumns,
    Keep(&'static str),
}

pub struct Recipe<'a> {
    model: &'a Checkpoint<'a>,
    roles: Roles<'a>,
    format: Format,
    skip: Vec<GlobMatcher>,
}

/// `format` with its blocks turned to lie down the columns of `info`.
fn down_columns(format: Format, info: &TensorInfo) -> tilemul::Result<Format> {
    let ([rows, cols], scale) = match format.block().zip(format.scale_type()) {
        Some((Block::Row, scale)) => ([info.shape()?.rows(), 1], scale),
        Some((Block::Tile { rows, cols }, scale)) => ([cols as usize, rows as usize], scale),
        _ => return Ok(format),
    };
    let shift = format.planes().find_map(|plane| match plane {
        Plane::Zero => Some("-zp"),
        Plane::Offset => Some("-offset"),
        _ => None,
    });
    format!("{}-{rows}x{cols}-{scale}{}", format.element(), shift.unwrap_or_default()).parse()
}

impl<'a> Recipe<'a> {
    pub fn new(model: &'a Checkpoint<'a>, format: Format, skip: &[Glob]) -> Self {
        let skip: Vec<_> = skip.iter().map(Glob::compile_matcher).collect();
        for glob in skip.iter().filter(|glob| !model.tensors().any(|info| glob.is_match(info.name()))) {
            tracing::warn!("--skip {} matches no tensor", glob.glob());
        }
        Self { model, roles: Roles::new(model), format, skip }
    }

    fn step(&self, info: &TensorInfo) -> Step {
        match self.roles.of(info) {
            _ if info.is_undecoded() => Step::Keep("tilemul can't decode their bytes"),
            Role::Matrix if info.count() == 0 => Step::Keep("empty"),
            Role::Matrix if self.skip.iter().any(|glob| glob.is_match(info.name())) => Step::Keep("skipped"),
            Role::Matrix if down_columns(self.format, info).ok() == Some(self.format) => Step::Quantize,
            Role::Matrix => match self.roles.order(info) {
                Some(Order::NByK) => Step::Quantize,
                Some(Order::KByN) if down_columns(self.format, info).is_err() => {
                    Step::Keep("K runs down the columns, and super-blocks can't")
                }
                Some(Order::KByN) => Step::QuantizeColumns,
                None => Step::Keep("K could be either axis"),
            },
            Role::Quantized => Step::Keep("already quantized"),
            Role::Embedding => Step::Keep("embeddings"),
            Role::Router => Step::Keep("routers"),
            Role::Vector => Step::Keep("vectors"),
            Role::Parameter => Step::Keep("not linear layers"),
            Role::Other => Step::Keep("not float matrices"),
        }
    }

    pub fn changes_nothing(&self) -> bool {
        self.model.tensors().all(|info| matches!(self.step(info), Step::Keep(_)))
    }

    /// Each tensor as it will be written.
    pub fn results(&self) -> tilemul::Result<Vec<TensorInfo>> {
        let result = |info: &TensorInfo| match self.step(info) {
            Step::Quantize => TensorInfo::new(info.name(), self.format, info.dims()),
            Step::QuantizeColumns => TensorInfo::new(info.name(), down_columns(self.format, info)?, info.dims()),
            Step::Keep(_) => Ok(info.clone()),
        };
        self.model.tensors().map(result).collect()
    }

    pub fn write(&self, device: &Device, mut writer: CheckpointWriter) -> Outcome {
        progress::for_each_tensor(self.model, |info| {
            let upload = || device.upload_planes(&self.model.read(info.name())?);
            let quantized = match self.step(info) {
                Step::Keep(_) => return Ok(writer.copy(info.name(), self.model)?),
                Step::Quantize => device.quantize_checked(&upload()?, self.format)?,
                Step::QuantizeColumns => {
                    let original = upload()?;
                    // Checked as N by K, a refusal names formats as --format takes them.
                    device.quantize_checked(&original.transpose(), self.format)?;
                    device.quantize(&original, down_columns(self.format, info)?)?
                }
            };
            Ok(writer.write(info.name(), &quantized.to_planes()?)?)
        })?;
        Ok(writer.finish()?)
    }

    pub fn summary(&self, results: &[TensorInfo]) -> Table {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (before, after) in self.model.tensors().zip(results) {
            groups.entry(self.step(before)).or_default().push([before, after]);
        }
        let mut table = Table::new(["", "tensors", "before", "after", "such as"]);
        for (step, pairs) in groups {
            let what = match step {
                Step::Quantize => format!("quantized to {}", self.format),
                Step::QuantizeColumns => format!("quantized to {}, down the columns", self.format),
                Step::Keep(reason) => format!("kept: {reason}"),
            };
            let size = |side: usize| DecimalBytes(pairs.iter().map(|pair| pair[side].bytes()).sum()).to_string();
            table.row([what, pairs.len().to_string(), size(0), size(1), pairs[0][0].name().into()]);
        }
        table
    }
}
