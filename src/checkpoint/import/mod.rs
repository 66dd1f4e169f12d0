//! From other tools' tensors to ours. Opening checks every shape, so that reading only moves bits.

mod compressed;
mod ggml;
mod gptq;
mod packed;
mod scaled;
mod unclaimed;

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::info::{Contents, TensorInfo};
use super::settings::Settings;
use super::stored::{Storage, StoredTensor};
use crate::error::{ensure, error};
use crate::format::{Scaling, Shift};
use crate::{Block, Element, Error, Format, Plane, Result};
pub(super) use unclaimed::Scales;
use unclaimed::may_be_codes;

type Planes<'a> = Vec<(Plane, Cow<'a, [u8]>)>;

/// One logical tensor, and how to get its planes.
pub(super) struct Entry<'a> {
    pub info: TensorInfo,
    source: Source<'a>,
}

enum Source<'a> {
    /// Already laid out as ours.
    Planes(Vec<(Plane, StoredTensor<'a>)>),
    Packed(Box<packed::Weight<'a>>),
    Ggml(StoredTensor<'a>, &'static ggml::Decoder),
    /// Codes of a scheme that we don't know.
    Refused(Error),
}

/// What a stored tensor is when it stands alone.
pub(super) fn describe(name: &str, storage: Storage, dims: &[usize]) -> Result<TensorInfo> {
    if let Some(decoder) = ggml::decoder(storage) {
        return TensorInfo::new(name, decoder.format.parse()?, dims);
    }
    let matrix = storage.element().and_then(|element| TensorInfo::new(name, Format::plain(element), dims).ok());
    let contents = Contents::Other(storage, storage.bytes(dims)?);
    Ok(matrix.unwrap_or_else(|| TensorInfo { name: name.into(), dims: dims.into(), contents, swizzle: None }))
}

impl<'a> Entry<'a> {
    /// A tensor that stands alone.
    pub fn plain(tensor: StoredTensor<'a>) -> Result<Self> {
        let info = describe(&tensor.name, tensor.storage, &tensor.dims)?;
        let source = match ggml::decoder(tensor.storage) {
            Some(decoder) => Source::Ggml(tensor, decoder),
            None => Source::Planes(vec![(Plane::Codes, tensor)]),
        };
        Ok(Self { info, source })
    }

    pub fn of_planes(info: TensorInfo, planes: Vec<(Plane, StoredTensor<'a>)>) -> Result<Self> {
        let (format, shape) = info.as_matrix()?;
        for (plane, tensor) in &planes {
            let swizzled = info.swizzle.filter(|_| *plane == Plane::Scale).map(|swizzle| swizzle.tiles.count());
            let fits = tensor.bytes().len() as u64 == swizzled.unwrap_or(format.plane_bytes(*plane, shape));
            ensure!(fits, InvalidFile, "{tensor:?} does not fit a {format} weight of {shape}");
        }
        Ok(Self { info, source: Source::Planes(planes) })
    }

    pub fn planes(&self) -> Result<Planes<'_>> {
        self.info.check_decodable()?;
        match &self.source {
            Source::Planes(planes) => {
                let in_our_order = planes.iter().map(|(plane, tensor)| match self.info.swizzle {
                    Some(swizzle) if *plane == Plane::Scale => (*plane, swizzle.undo(tensor.bytes()).into()),
                    _ => (*plane, tensor.bytes().into()),
                });
                Ok(in_our_order.collect())
            }
            Source::Packed(weight) => weight.planes(),
            Source::Ggml(tensor, decoder) => decoder.planes(tensor.bytes(), &self.info),
            Source::Refused(refusal) => Err(refusal.clone()),
        }
    }

    /// Lets the system take back the pages that reading touched.
    pub fn release(&self) {
        match &self.source {
            Source::Planes(planes) => planes.iter().for_each(|(_, tensor)| tensor.release()),
            Source::Packed(weight) => weight.release(),
            Source::Ggml(tensor, _) => tensor.release(),
            Source::Refused(_) => {}
        }
    }
}

/// The tensors that no weight has claimed yet.
type Unclaimed<'a> = BTreeMap<String, StoredTensor<'a>>;

/// The tensors whose names start with one prefix, such as `model.layers.0.mlp.down_proj.`.
struct Module<'a, 'pool> {
    prefix: &'pool str,
    pool: &'pool mut Unclaimed<'a>,
}

impl<'a> Module<'a, '_> {
    fn optional(&mut self, suffix: &str) -> Option<StoredTensor<'a>> {
        self.pool.remove(&format!("{}{suffix}", self.prefix))
    }

    fn required(&mut self, suffix: &str) -> Result<StoredTensor<'a>> {
        self.optional(suffix).ok_or_else(|| error!(InvalidFile, "{}{suffix} is missing", self.prefix))
    }

    fn weight_name(&self) -> String {
        format!("{}weight", self.prefix)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// There are no settings, so only tensors that can mean one thing are read.
    Unstated,
    Gptq,
    Awq,
    CompressedTensors,
    Fp8,
    ModelOpt,
    GptOss,
}

impl Method {
    fn of(settings: &Settings) -> Result<Self> {
        match settings.method()? {
            None => Ok(Self::Unstated),
            Some("gptq") => Ok(Self::Gptq),
            Some("awq") => Ok(Self::Awq),
            Some("compressed-tensors" | "compressed_tensors") => {
                compressed::check_supported(settings).map(|()| Self::CompressedTensors)
            }
            Some("fp8" | "fbgemm_fp8") => Ok(Self::Fp8),
            Some("modelopt") => match settings.text("quant_algo")? {
                None | Some("fp8" | "nvfp4") => Ok(Self::ModelOpt),
                Some(other) => Err(error!(Unsupported, "ModelOpt's scheme {other:?} is not supported")),
            },
            Some("mxfp4") => Ok(Self::GptOss),
            Some(other) => Err(error!(
                Unsupported,
                "the quantization scheme {other:?} is not supported: tilemul reads gptq, awq, compressed-tensors, fp8, \
                 modelopt and mxfp4"
            )),
        }
    }
}

/// Gathers each quantized weight's tensors into one entry. Every other tensor is an entry of its own.
pub(super) fn entries<'a>(
    mut pool: Unclaimed<'a>,
    settings: impl FnOnce() -> Result<Settings>,
) -> Result<Vec<Entry<'a>>> {
    let is_packed = |name: &str| name.ends_with("qweight") || name.ends_with("weight_packed");
    let suspects = pool.values().filter(|tensor| may_be_codes(tensor.storage, &tensor.dims) || is_packed(&tensor.name));
    let mut suspects: Vec<String> = suspects.map(|tensor| tensor.name.clone()).collect();
    // Codes go first, so that they claim their zero points and 8-bit scales.
    suspects.sort_by_key(|name| !(is_packed(name) || name.ends_with("weight") || name.ends_with("blocks")));
    // Floats too can be the codes of a scheme that only the settings name.
    let float_weight = || pool.values().find(|tensor| tensor.name.ends_with("weight") && tensor.dims.len() >= 2);
    let (mut entries, mut method, mut stores_codes) = (Vec::new(), Method::Unstated, false);
    if let Some(first) = suspects.first().or_else(|| Some(&float_weight()?.name)) {
        let settings = settings()?;
        method = Method::of(&settings).map_err(|error| error.context(first))?;
        stores_codes = match method {
            Method::CompressedTensors => compressed::stores_codes(&settings),
            other => other != Method::Unstated,
        };
        for name in &suspects {
            if pool.contains_key(name) {
                let entry = import(name, &mut pool, method, &settings).map_err(|error| error.context(name))?;
                entry.iter().for_each(Entry::release);
                entries.extend(entry);
            }
        }
    }
    entries.extend(unclaimed::entries(pool, &entries, method, stores_codes)?);
    Ok(entries)
}

/// The weight whose codes are the tensor `name`, if that is what it holds.
fn import<'a>(name: &str, pool: &mut Unclaimed<'a>, method: Method, settings: &Settings) -> Result<Option<Entry<'a>>> {
    let unexpected = |kind: &str| match settings.method() {
        Ok(Some(method)) => error!(Unsupported, "a {kind} is not supported in the scheme {method:?}"),
        _ => {
            error!(InvalidFile, "a {kind} can't be decoded without the quantization_config of the model's config.json")
        }
    };
    if let Some(prefix) = name.strip_suffix("qweight") {
        return match method {
            Method::Gptq => gptq::gptq(Module { prefix, pool }, settings).map(Some),
            Method::Awq => gptq::awq(Module { prefix, pool }, settings).map(Some),
            _ => Err(unexpected("qweight")),
        };
    }
    if let Some(prefix) = name.strip_suffix("weight_packed") {
        return match method {
            Method::CompressedTensors => compressed::packed(Module { prefix, pool }, settings).map(Some),
            _ => Err(unexpected("weight_packed")),
        };
    }
    let lone_scales = || name.strip_suffix("scales").filter(|_| method == Method::GptOss);
    if let Some(prefix) = name.strip_suffix("blocks").or_else(lone_scales).filter(|prefix| prefix.ends_with(['_', '.']))
        && (method == Method::GptOss || pool.contains_key(&format!("{prefix}scales")))
    {
        return scaled::gpt_oss(Module { prefix, pool }).map(Some);
    }
    if let Some(scale) = ["_scale_inv", "_scale"].iter().find_map(|suffix| pool.remove(&format!("{name}{suffix}"))) {
        return scaled::with_scale(Module { prefix: name, pool }, scale, method, settings).map(Some);
    }
    Ok(None)
}

/// A block of so many rows and columns, as a config gives them.
fn tile([rows, cols]: [i64; 2]) -> Result<Block> {
    match (u32::try_from(rows), u32::try_from(cols)) {
        (Ok(rows @ 1..), Ok(cols @ 1..)) => Ok(Block::Tile { rows, cols }),
        _ => Err(error!(InvalidFile, "a block can't be {rows}x{cols}")),
    }
}

/// Groups of `size` along a row. -1 is the whole row.
fn groups_of(size: i64) -> Result<Block> {
    if size == -1 { Ok(Block::Row) } else { tile([1, size]) }
}

fn scaled_format(element: Element, block: Block, scale: Element, has_zero: bool) -> Result<Format> {
    Format::new(element, Some(Scaling { block, scale, shift: if has_zero { Shift::Zero } else { Shift::None } }))
}

/// The rows and columns of blocks in a matrix.
fn block_grid(block: Block, [rows, cols]: [usize; 2]) -> [usize; 2] {
    let [height, width] = block.extent();
    [rows.div_ceil(height as usize), cols.div_ceil(width as usize)]
}

/// The two axes of a matrix that is not empty, so that its bytes bound every size that follows from them.
fn matrix_dims(tensor: &StoredTensor) -> Result<[usize; 2]> {
    match tensor.dims[..] {
        [rows, cols] if rows > 0 && cols > 0 => Ok([rows, cols]),
        _ => Err(error!(InvalidFile, "{tensor:?} should be a matrix, and not empty")),
    }
}

/// A plane of zeros, or an error where the host has no room.
fn zeroed(length: usize) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(length)
        .map_err(|()| error!(OutOfMemory, "the host has no room for {length} bytes"))
}
