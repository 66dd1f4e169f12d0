//! Schemes whose codes and scales are already laid out as ours: int8, fp8, MX and NVFP4.

use safetensors::Dtype;

use super::compressed::Scheme;
use super::{Entry, Method, Module, block_grid, groups_of, scaled_format, tile};
use crate::checkpoint::info::TensorInfo;
use crate::checkpoint::settings::Settings;
use crate::checkpoint::stored::{Storage, StoredTensor};
use crate::error::{ensure, error};
use crate::{Block, Element, Format, Plane, Result};

/// The element and the shape of the values in `codes`. Plain bytes are pairs of e2m1.
pub(super) fn logical(codes: &StoredTensor) -> Result<(Element, Vec<usize>)> {
    match (codes.storage.element(), &codes.dims[..]) {
        (None, [stack @ .., rows, bytes]) if codes.is(Dtype::U8) => {
            Ok((Element::E2M1, [stack, &[*rows, bytes.saturating_mul(2)]].concat()))
        }
        (Some(element), [_, _, ..]) if element.bits() == 8 => Ok((element, codes.dims.clone())),
        _ => Err(error!(Unsupported, "scaled codes of {} {:?} are not supported", codes.storage, codes.dims)),
    }
}

/// Whether `scale` has one value for each `block` of `dims`. Tools differ on which axes of 1 they keep.
pub(super) fn fits(block: Block, dims: &[usize], scale: &StoredTensor) -> bool {
    let [stack @ .., rows, cols] = dims else { return false };
    let grid = [stack, &block_grid(block, [*rows, *cols])].concat();
    let has_the_counts = grid.iter().filter(|&&axis| axis != 1).eq(scale.dims.iter().filter(|&&axis| axis != 1));
    // Where sizes coincide, the axes of 1 tell another meaning: `[1, K]` on a square weight is one for each column.
    let keeps_axes = scale.dims.len() >= 2 && scale.dims.contains(&1);
    let broadcasts = aligned(&scale.dims, dims).all(|(own, weight)| own == 1 || own == weight);
    let means_otherwise = keeps_axes && broadcasts && aligned(&scale.dims, &grid).any(|(own, needed)| own != needed);
    has_the_counts && !means_otherwise
}

/// Pairs each of `axes` with one of `others`, from the last, as broadcasting does.
fn aligned(axes: &[usize], others: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    axes.iter().rev().copied().zip(others.iter().rev().copied().chain(std::iter::repeat(1)))
}

/// An F32 tensor of `change` applied to each float of `tensor`.
pub(super) fn map_floats(tensor: &StoredTensor, change: fn(f32) -> f32) -> Result<StoredTensor<'static>> {
    let element = tensor.float_type().ok_or_else(|| error!(InvalidFile, "{tensor:?} should be floats"))?;
    let values = (0..tensor.dims.iter().product()).map(|index| element.decode(element.load(tensor.bytes(), index)));
    let bytes: Vec<u8> = values.flat_map(|value| change(value).to_le_bytes()).collect();
    StoredTensor::new(&tensor.name, "F32", &tensor.dims, bytes)
}

pub(super) struct Parts<'a> {
    pub codes: StoredTensor<'a>,
    pub scale: StoredTensor<'a>,
    pub zero: Option<StoredTensor<'a>>,
    /// F32, and a factor.
    pub tensor_scale: Option<StoredTensor<'a>>,
}

impl<'a> Parts<'a> {
    pub fn into_entry(self, name: &str, block: Block) -> Result<Entry<'a>> {
        let Self { codes, scale, zero, tensor_scale } = self;
        let (element, dims) = logical(&codes)?;
        let is_mx = scale.is(Dtype::F8_E8M0) || (scale.is(Dtype::U8) && !element.is_integer());
        let scale_type = if is_mx { Some(Element::E8M0) } else { scale.storage.element() };
        let scale_type = scale_type.ok_or_else(|| error!(Unsupported, "{scale:?} is not a supported type of scale"))?;
        let zero = zero.filter(|zero| zero.bytes().iter().any(|&byte| byte != 0));
        zero.iter().try_for_each(|zero| zero.expect(Storage::Scalars(Dtype::I8), &scale.dims))?;

        let format = scaled_format(element, block, scale_type, zero.is_some())?;
        ensure!(fits(block, &dims, &scale), InvalidFile, "{scale:?} does not fit a {format} weight of {dims:?}");
        match (&tensor_scale, format.has_tensor_scale()) {
            (None, true) => return Err(error!(InvalidFile, "{scale:?} needs a global scale, which is missing")),
            (Some(extra), false) => return Err(error!(Unsupported, "{extra:?} is not supported beside {scale:?}")),
            _ => {}
        }
        let planes = [
            (Plane::Codes, Some(codes)),
            (Plane::Scale, Some(scale)),
            (Plane::Zero, zero),
            (Plane::TensorScale, tensor_scale),
        ];
        let planes = planes.into_iter().filter_map(|(plane, tensor)| Some((plane, tensor?))).collect();
        Entry::of_planes(TensorInfo::new(name, format, &dims)?, planes)
    }
}

/// A weight beside its `_scale` or `_scale_inv`, which both multiply. `module`'s prefix is the weight's whole name.
pub(super) fn with_scale<'a>(
    mut module: Module<'a, '_>,
    scale: StoredTensor<'a>,
    method: Method,
    settings: &Settings,
) -> Result<Entry<'a>> {
    let (codes, zero) = (module.required("")?, module.optional("_zero_point"));
    let tensor_scale = module.optional("_scale_2").map(|factor| map_floats(&factor, |value| value)).transpose()?;
    let (element, dims) = logical(&codes)?;
    let stated = if method == Method::Fp8 { settings.extent("weight_block_size")? } else { None };
    let block = match (method, stated) {
        (Method::ModelOpt, _) if element == Element::E2M1 => groups_of(settings.integer("group_size")?.unwrap_or(16))?,
        _ if element == Element::E2M1 => {
            return Err(error!(
                Unsupported,
                "U8 codes with a scale are supported only where the config names ModelOpt's NVFP4"
            ));
        }
        (Method::CompressedTensors, _) => {
            let scheme = Scheme::find(settings, element, &dims, &scale)?;
            let name = module.prefix;
            ensure!(
                scheme.is_symmetric || zero.is_some(),
                InvalidFile,
                "the scheme is asymmetric, but {name}_zero_point is missing"
            );
            scheme.check_order_is_known(name, &dims, &module)?;
            scheme.block
        }
        (_, Some(extent)) => tile(extent)?,
        _ => [Block::Tensor, Block::Row].into_iter().find(|&block| fits(block, &dims, &scale)).ok_or_else(|| {
            error!(
                InvalidFile,
                "{scale:?} is neither one scale for each matrix of {dims:?} nor one for each row, and no \
                 quantization_config in config.json gives a block size"
            )
        })?,
    };
    Parts { codes, scale, zero, tensor_scale }.into_entry(module.prefix, block)
}

/// `NAME_blocks` and `NAME_scales`: a stack of experts in MXFP4.
pub(super) fn gpt_oss<'a>(mut module: Module<'a, '_>) -> Result<Entry<'a>> {
    let (blocks, scales) = (module.required("blocks")?, module.required("scales")?);
    let (true, [rows @ .., groups, 16]) = (blocks.is(Dtype::U8), &blocks.dims[..]) else {
        return Err(error!(InvalidFile, "{blocks:?} should be U8, with 16 bytes on its last axis"));
    };
    let storage = Storage::Scalars(if scales.is(Dtype::F8_E8M0) { Dtype::F8_E8M0 } else { Dtype::U8 });
    scales.expect(storage, &[rows, &[*groups]].concat())?;
    let name = &module.prefix[..module.prefix.len() - 1];
    let info = TensorInfo::new(name, Format::MXFP4, &[rows, &[groups.saturating_mul(32)]].concat())?;
    Entry::of_planes(info, vec![(Plane::Codes, blocks), (Plane::Scale, scales)])
}
