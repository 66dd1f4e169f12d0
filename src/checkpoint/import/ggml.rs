//! GGUF's tensors of blocks.

use super::entry::{Entry, Planes, Source};
use super::{Unclaimed, scaled, widen, zeroed};
use crate::checkpoint::gguf::{BlockType, GgufMetadata, Output};
use crate::checkpoint::info::TensorInfo;
use crate::checkpoint::parallel::{self, PIECE_VALUES};
use crate::checkpoint::stored::{Storage, StoredTensor};
use crate::error::error;
use crate::format::Scaling;
use crate::{Element, Format, Plane, Result};

/// The tensor in a format and a shape that hold its blocks. They are its own, unless it was quantized in another shape.
fn in_blocks(block: BlockType, name: &str, dims: &[usize]) -> Result<TensorInfo> {
    let format: Format = block.format.parse()?;
    let own = TensorInfo::new(name, format, dims)?;
    let [group, outer] = [format.block_extent(), format.outer_extent()].map(|[_, cols]| cols as usize);
    match own.shape()?.cols() {
        cols if cols.is_multiple_of(outer) => Ok(own),
        cols if cols.is_multiple_of(group) => {
            let scaling = format.scaling.map(|scaling| Scaling { scale: Element::F32, ..scaling });
            TensorInfo::new(name, Format { scaling, ..format }, dims)
        }
        _ => TensorInfo::new(name, format, &[(own.count() / outer as u64) as usize, outer]),
    }
}

pub(super) fn describe(block: BlockType, name: &str, dims: &[usize]) -> Result<TensorInfo> {
    let info = in_blocks(block, name, dims)?;
    if info.dims == dims { Ok(info) } else { TensorInfo::new(name, Format::F32, dims) }
}

pub(super) fn entry(block: BlockType, tensor: StoredTensor) -> Result<Entry> {
    let (info, dims) = (in_blocks(block, &tensor.name, &tensor.dims)?, tensor.dims.clone());
    let entry = Entry { info, source: Source::Ggml(tensor, block) };
    if entry.info.dims == dims { Ok(entry) } else { widen::to_f32(entry, &dims, |_| {}) }
}

pub(super) fn planes(block: BlockType, tensor: &StoredTensor) -> Result<Planes<'static>> {
    let (format, shape) = in_blocks(block, &tensor.name, &tensor.dims)?.as_matrix()?;
    let (own, stored): (Format, _) = (block.format.parse()?, tensor.bytes()?);
    let allocate = |plane| match plane {
        Plane::TensorScale => Ok(1f32.to_le_bytes().repeat(shape.batch())),
        _ => zeroed(usize::try_from(format.plane_bytes(plane, shape)).unwrap_or(usize::MAX)),
    };
    let planes: Result<Vec<_>> = format.planes().map(|plane| Ok((plane, allocate(plane)?))).collect();
    let mut planes = planes.map_err(|error| error.context(&tensor.name))?;

    // Each block adds as much to a plane as any other.
    let (blocks, piece_blocks) = (stored.len() / block.bytes, PIECE_VALUES / block.values);
    let filled = planes.iter_mut().filter(|(plane, bytes)| *plane != Plane::TensorScale && !bytes.is_empty());
    let mut targets = Vec::from_iter(filled.map(|(_, bytes)| {
        let length = bytes.len() / blocks * piece_blocks;
        bytes.chunks_mut(length)
    }));
    let with_targets = |piece| (piece, Vec::from_iter(targets.iter_mut().flat_map(Iterator::next)));
    parallel::for_each(stored.chunks(piece_blocks * block.bytes).map(with_targets), |(piece, targets): (&[u8], _)| {
        let mut output = Output::new(own, format);
        piece.chunks_exact(block.bytes).for_each(|bytes| (block.append)(bytes, &mut output));
        targets.into_iter().zip(output.into_planes()).for_each(|(target, bytes)| target.copy_from_slice(&bytes));
    });
    Ok(planes.into_iter().map(|(plane, bytes)| (plane, bytes.into())).collect())
}

/// Claims each GGUF weight that has a `NAME.scale`: a factor for each of its matrices.
pub(super) fn scaled_weights<'a>(pool: &mut Unclaimed<'a>, metadata: &GgufMetadata) -> Result<Vec<Entry<'a>>> {
    // Gemma 4 learns tensors of that name, which its quantized weights know nothing of.
    let architecture = metadata.architecture();
    let is_learned = architecture == "gemma4";
    let names = |weight: &StoredTensor| {
        let scale = pool.get(&format!("{}.scale", weight.name.strip_suffix(".weight")?))?;
        let is_factor = match weight.storage {
            Storage::Blocks(block) => block.name == "NVFP4" || !is_learned,
            _ => {
                let count: usize = scale.dims.iter().product();
                let is_one_a_matrix =
                    scaled::stack_of(weight).is_ok_and(|stack| count == stack.iter().product::<usize>());
                !architecture.is_empty() && !is_learned && weight.float_type().is_some() && is_one_a_matrix
            }
        };
        is_factor.then(|| (weight.name.clone(), scale.name.clone()))
    };
    let pairs: Vec<_> = pool.values().filter_map(names).collect();
    let pairs = pairs.into_iter().filter_map(|(weight, scale)| Some((pool.remove(&weight)?, pool.remove(&scale)?)));
    let mut entries = Vec::new();
    for (weight, factors) in pairs {
        if matches!(weight.storage, Storage::Blocks(block) if block.name == "NVFP4") && factors.float_type().is_some() {
            entries.push(with_factors(weight, &factors)?);
        } else {
            let info = TensorInfo::undecoded(&weight.name, weight.storage, &weight.dims)?;
            entries.extend([Entry::undecoded(info, weight), Entry::plain(factors)?]);
        }
    }
    Ok(entries)
}

fn with_factors<'a>(weight: StoredTensor<'a>, factors: &StoredTensor) -> Result<Entry<'a>> {
    let values = scaled::for_each_matrix(factors, scaled::stack_of(&weight)?, |value| value);
    let Entry { info, source } = Entry::plain(weight)?;
    if info.format() != Some(Format::NVFP4) {
        let refusal =
            error!(Unsupported, "{factors:?} is not supported beside {}, whose rows are not whole blocks", info.name);
        return Ok(Entry { info, source: Source::Refused(refusal) });
    }
    let values = values?.bytes()?.to_vec();
    let source = source.then(move |mut planes| {
        planes[2] = (Plane::TensorScale, values.clone().into());
        Ok(planes)
    });
    Ok(Entry { info, source })
}
