//! What a tensor of a checkpoint is, without its data.

use safetensors::Dtype;

use super::stored::Storage;
use crate::error::error;
use crate::format::swizzle::Swizzle;
use crate::{Element, Format, HostTensor, Plane, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Contents {
    /// `permuted` if it has a [`Plane::Perm`].
    Matrix { format: Format, shape: Shape, permuted: bool },
    /// A type that no format describes, and its size.
    Other(Storage, u64),
    /// A GGUF tensor whose values we can't tell, and its size. Our files carry its bytes.
    Undecoded(Storage, u64),
}

/// A tensor's name, shape and format.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub(super) name: String,
    pub(super) dims: Vec<usize>,
    pub(super) contents: Contents,
    /// How a file orders the scales, if not row by row.
    pub(super) swizzle: Option<Swizzle>,
}

/// How a file holds one plane.
pub(super) struct FilePlane {
    pub plane: Plane,
    pub storage: Storage,
    pub dims: Vec<usize>,
}

fn as_stack(dims: &[usize]) -> Result<Shape> {
    let (stack, matrix) = dims.split_at(dims.len().saturating_sub(2));
    let batch = stack.iter().fold(1usize, |count, &axis| count.saturating_mul(axis));
    let shape = match *matrix {
        [rows, cols] => [batch, rows, cols],
        [cols] => [1, 1, cols],
        _ => [1, 1, 1],
    };
    Shape::from(shape).checked()
}

impl TensorInfo {
    /// A tensor of any rank. Blocks lie in the last two of `dims`.
    pub fn new(name: &str, format: Format, dims: &[usize]) -> Result<Self> {
        Storage::of_element(Element::F32).bytes(dims).map_err(|error| error.context(name))?;
        let shape = as_stack(dims).map_err(|error| error.context(name))?;
        Ok(Self {
            name: name.into(),
            dims: dims.into(),
            contents: Contents::Matrix { format, shape, permuted: false },
            swizzle: None,
        })
    }

    /// A stored tensor of scalars, or of a type that we can't decode.
    pub(super) fn of_stored(name: &str, storage: Storage, dims: &[usize]) -> Result<Self> {
        let matrix = storage.element().and_then(|element| Self::new(name, Format::plain(element), dims).ok());
        matrix.map_or_else(|| Self::without_format(name, storage, dims), Ok)
    }

    /// A stored tensor that is not to be taken for values.
    pub(super) fn without_format(name: &str, storage: Storage, dims: &[usize]) -> Result<Self> {
        if matches!(storage, Storage::Unknown { .. }) {
            return Self::undecoded(name, storage, dims);
        }
        let contents = Contents::Other(storage, storage.bytes(dims)?);
        Ok(Self { name: name.into(), dims: dims.into(), contents, swizzle: None })
    }

    /// A GGUF tensor of an unknown type, or with a `NAME.scale` that we can't apply.
    pub(super) fn undecoded(name: &str, storage: Storage, dims: &[usize]) -> Result<Self> {
        let contents = Contents::Undecoded(storage, storage.bytes(dims)?);
        Ok(Self { name: name.into(), dims: dims.into(), contents, swizzle: None })
    }

    /// Describes `tensor` as a matrix, or as a stack if it has more than one.
    pub fn of(name: &str, tensor: &HostTensor) -> Self {
        let (format, shape) = (tensor.format(), tensor.shape());
        let dims = [shape.batch, shape.rows, shape.cols][usize::from(shape.batch == 1)..].into();
        let permuted = tensor.plane(Plane::Perm).is_ok();
        Self { name: name.into(), dims, contents: Contents::Matrix { format, shape, permuted }, swizzle: None }
    }

    /// Has a file hold this MX tensor's scales in the order that cuBLAS reads on Blackwell.
    ///
    /// Only the file differs: the tensor is written and read as any other.
    pub fn with_swizzled_scales(self) -> Result<Self> {
        let (format, shape) = self.as_matrix()?;
        Ok(Self { swizzle: Some(Swizzle::new(format, shape)?), ..self })
    }

    pub(super) fn permuted_if(mut self, condition: bool) -> Self {
        if let Contents::Matrix { permuted, .. } = &mut self.contents {
            *permuted = condition;
        }
        self
    }

    /// The name. An imported weight has the one that it had before it was quantized.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The shape of the values, outermost axis first, whatever their packing.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// [`Self::dims`] as a device sees them: a vector is one row, and all the axes before the last two are one stack.
    pub fn shape(&self) -> Result<Shape> {
        as_stack(&self.dims)
    }

    /// The format of its values, unless it has none, like I64 or a GGUF type that we can't decode, or the tensor is part
    /// of a weight in a scheme that we don't read.
    pub fn format(&self) -> Option<Format> {
        self.as_matrix().ok().map(|(format, _)| format)
    }

    /// The format's name, or else the file's name for the type.
    pub fn type_name(&self) -> String {
        match self.contents {
            Contents::Matrix { format, .. } => format.to_string(),
            Contents::Other(storage, _) | Contents::Undecoded(storage, _) => storage.to_string(),
        }
    }

    /// Whether it is an act-order weight: its columns are stored in another order, which a [`Plane::Perm`] gives.
    pub fn is_act_order(&self) -> bool {
        matches!(self.contents, Contents::Matrix { permuted: true, .. })
    }

    /// Whether it is a GGUF tensor whose type, or whose `NAME.scale`, tilemul can't decode. Reading it is an error, but
    /// [`CheckpointWriter::copy`](crate::CheckpointWriter::copy) keeps its bytes.
    pub fn is_undecoded(&self) -> bool {
        matches!(self.contents, Contents::Undecoded(..))
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.dims.iter().map(|&axis| axis as u64).product()
    }

    /// The size of all its planes.
    pub fn bytes(&self) -> u64 {
        match self.contents {
            Contents::Matrix { format, shape, permuted } => {
                format.planes_with(permuted).map(|plane| format.plane_bytes(plane, shape)).sum()
            }
            Contents::Other(_, bytes) | Contents::Undecoded(_, bytes) => bytes,
        }
    }

    pub(super) fn as_matrix(&self) -> Result<(Format, Shape)> {
        match self.contents {
            Contents::Matrix { format, shape, .. } => Ok((format, shape)),
            Contents::Other(storage, _) | Contents::Undecoded(storage, _) => {
                self.check_decodable()?;
                Err(error!(Unsupported, "{} is {storage} {:?}, which no format describes", self.name, self.dims))
            }
        }
    }

    pub(super) fn as_matrix_or_indices(&self) -> Result<(Format, Shape)> {
        let is_stored_as = |format: &Format| matches!(self.contents, Contents::Other(storage, _) if storage == Storage::of_element(format.element));
        Format::INDICES
            .into_iter()
            .find(is_stored_as)
            .map_or_else(|| self.as_matrix(), |format| Ok((format, self.shape()?)))
    }

    pub(super) fn check_decodable(&self) -> Result<()> {
        match self.contents {
            Contents::Undecoded(Storage::Unknown { number, .. }, _) => {
                Err(error!(Unsupported, "{} has the unknown GGUF type {number}, which is not supported", self.name))
            }
            Contents::Undecoded(storage, _) => {
                let (name, module) = (&self.name, self.name.trim_end_matches(".weight"));
                Err(error!(
                    Unsupported,
                    "{name} is {storage} times {module}.scale, but only floats that multiply NVFP4 are supported"
                ))
            }
            Contents::Other(Storage::Blocks(block), _) => {
                Err(error!(Unsupported, "{} is {block} in a scheme that is not supported", self.name))
            }
            _ => Ok(()),
        }
    }

    /// The planes as our files hold them, codes first.
    pub(super) fn file_planes(&self) -> Vec<FilePlane> {
        let (format, shape, permuted) = match self.contents {
            Contents::Matrix { format, shape, permuted } => (format, shape, permuted),
            Contents::Other(storage, _) => {
                return vec![FilePlane { plane: Plane::Codes, storage, dims: self.dims.clone() }];
            }
            Contents::Undecoded(_, bytes) => {
                let storage = Storage::Scalars(Dtype::U8);
                return vec![FilePlane { plane: Plane::Codes, storage, dims: vec![bytes as usize] }];
            }
        };
        let stack = &self.dims[..self.dims.len().saturating_sub(2)];
        let file_plane = |plane| {
            let (element, Shape { rows, cols, .. }) = format.plane_layout(plane, shape);
            let cols = if element.bits() < 8 { element.bytes(cols as u64) as usize } else { cols };
            let dims = match (plane, self.swizzle) {
                (Plane::Perm, _) => vec![cols],
                (Plane::Scale, Some(Swizzle { tiles, .. })) => [stack, &[tiles.rows, tiles.cols]].concat(),
                (Plane::TensorScale, _) => [stack, &[1]].concat(),
                _ => [stack, &[rows, cols][2 - self.dims.len().min(2)..]].concat(),
            };
            FilePlane { plane, storage: Storage::of_element(element), dims }
        };
        format.planes_with(permuted).map(file_plane).collect()
    }
}
