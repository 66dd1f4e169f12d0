//! A borrowed array's memory as a tensor, with no copy.

use dlpark::TensorRef;
use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use tilemul::{Device, Format, Plane, Region, Tensor};

use crate::error::{Error, Result, raise};

/// The stride is in values, and means nothing unless the length is 2 or more.
#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    stride: i64,
}

impl Axis {
    const SINGLE: Self = Self { length: 1, stride: 0 };

    /// One axis that steps through all of `axes`, if they are evenly spaced.
    fn merged(axes: &[Self]) -> Option<Self> {
        axes.iter().try_fold(Self::SINGLE, |outer, &inner| match (outer.length, inner.length) {
            (_, 1) => Some(outer),
            (length, _) => (length == 1 || inner.stride.checked_mul(inner.length as i64) == Some(outer.stride))
                .then(|| Self { length: length.saturating_mul(inner.length), ..inner }),
        })
    }

    /// Its stride, if that is `least` or more.
    fn stride_from(self, least: u64) -> Option<u64> {
        if self.length < 2 { Some(least) } else { u64::try_from(self.stride).ok().filter(|&stride| stride >= least) }
    }
}

/// It is valid for as long as the [`Call`](crate::call::Call) that borrowed it.
pub struct Array {
    pub name: &'static str,
    pub device: Device,
    pub address: u64,
    dtype: DLDataType,
    axes: Vec<Axis>,
}

impl Array {
    pub fn new(name: &'static str, device: Device, tensor: &TensorRef) -> Result<Self> {
        let strides =
            tensor.strides_or_compact().map_err(|cause| raise!(PyValueError, "{name} is malformed: {cause}"))?;
        let axis = |(&length, &stride): (&i64, &i64)| Axis { length: length as usize, stride };
        let mut axes: Vec<Axis> = tensor.shape().iter().zip(&*strides).map(axis).collect();
        // An array with no values may state any strides.
        if tensor.num_elements() == 0 {
            axes.iter_mut().rfold(1, |stride, axis| {
                axis.stride = stride;
                stride * axis.length as i64
            });
        }
        let address = tensor.data_ptr().expose_provenance() as u64 + tensor.byte_offset();
        Ok(Self { name, device, address, dtype: tensor.dtype(), axes })
    }

    /// The last two axes as matrices, and the others as their stack.
    pub fn stack(&self) -> Result<Tensor> {
        let format = self.format()?;
        self.tensor(format, self.split(2)).ok_or_else(|| self.bad_strides())?
    }

    /// As [`Self::stack`], or else as the transpose of one.
    pub fn stack_in_either_order(&self) -> Result<Tensor> {
        let (format, axes) = (self.format()?, self.split(2));
        let turned = || self.tensor(format, axes.map(|[batch, rows, cols]| [batch, cols, rows]));
        let tensor = self.tensor(format, axes).or_else(|| Some(turned()?.map(|stored| stored.transpose())));
        tensor.ok_or_else(|| self.bad_strides())?
    }

    /// All its rows as one matrix, if they are evenly spaced.
    pub fn rows(&self) -> Result<Option<Tensor>> {
        self.tensor(self.format()?, self.split(self.axes.len())).transpose()
    }

    /// An array of bytes, as a stack of `needed` matrices, rows and bytes in a row.
    pub fn plane(&self, what: impl std::fmt::Display, needed: [usize; 3]) -> Result<Region> {
        let axes = self.split(2).ok_or_else(|| self.bad_strides())?;
        let given = axes.map(|axis| axis.length);
        if (self.dtype.code, self.dtype.bits, self.dtype.lanes) != (Code::UINT, 8, 1) {
            return Err(raise!(PyTypeError, "{what} of {} must be bytes: view it as uint8", self.name));
        } else if given != needed {
            return Err(raise!(PyValueError, "{what} of {} is {given:?} bytes, but must be {needed:?}", self.name));
        }
        self.region(axes).ok_or_else(|| self.bad_strides())
    }

    fn format(&self) -> Result<Format> {
        let DLDataType { code, bits, lanes } = self.dtype;
        Ok(match (code, bits, lanes) {
            (Code::FLOAT, 32, 1) => Format::F32,
            (Code::FLOAT, 16, 1) => Format::F16,
            (Code::BFLOAT, 16, 1) => Format::BF16,
            (Code::FLOAT8_E4M3FN, 8, 1) => "e4m3".parse()?,
            (Code::FLOAT8_E5M2, 8, 1) => "e5m2".parse()?,
            (Code::INT, 8, 1) => Format::INT8,
            (Code::INT, 32, 1) => Format::I32,
            (Code::INT, 64, 1) => Format::I64,
            (Code::UINT, 32, 1) => Format::U32,
            _ => {
                let kinds =
                    [(Code::FLOAT, "float"), (Code::INT, "int"), (Code::UINT, "uint"), (Code::COMPLEX, "complex")];
                let kind = kinds.iter().find(|(known, _)| *known == code);
                let given = kind.map_or("of an unsupported type".into(), |(_, kind)| format!("{kind}{bits}"));
                let advice = "pass values as float32, float16 or bfloat16, and indices as int32 or int64";
                return Err(raise!(PyTypeError, "{} is {given}: {advice}", self.name));
            }
        })
    }

    /// The stack, rows and columns, where a matrix is made of the last `matrix_axes`.
    fn split(&self, matrix_axes: usize) -> Option<[Axis; 3]> {
        let (stack, matrix) = self.axes.split_at(self.axes.len().saturating_sub(matrix_axes));
        let (&cols, rows) = matrix.split_last().unwrap_or((&Axis::SINGLE, &[]));
        Some([Axis::merged(stack)?, Axis::merged(rows)?, cols])
    }

    fn tensor(&self, format: Format, axes: Option<[Axis; 3]>) -> Option<Result<Tensor>> {
        let regions = [(Plane::Codes, self.region(axes?)?)];
        Some(self.device.wrap(format, axes?.map(|axis| axis.length), regions).map_err(Error::from))
    }

    fn region(&self, [batch, rows, cols]: [Axis; 3]) -> Option<Region> {
        cols.stride_from(1).filter(|&stride| stride == 1)?;
        let row_stride = rows.stride_from(cols.length as u64)?;
        let batch_stride = batch.stride_from(row_stride.checked_mul(rows.length as u64)?)?;
        let before_last = |axis: Axis, stride: u64| stride.saturating_mul(axis.length.saturating_sub(1) as u64);
        let span = [before_last(batch, batch_stride), before_last(rows, row_stride), cols.length as u64];
        let is_empty = [batch, rows, cols].iter().any(|axis| axis.length == 0);
        let span = if is_empty { 0 } else { span.into_iter().fold(0, u64::saturating_add) };
        let bytes = |values: u64| values.saturating_mul(u64::from(self.dtype.bits / 8));
        // SAFETY: DLPack vouches for the range, the call keeps the array until its work is done or is on the array's
        // own stream, and only arrays that Python has just allocated are written.
        let region = unsafe { Region::from_raw(self.address, bytes(span)) };
        Some(region.row_stride(bytes(row_stride)).batch_stride(bytes(batch_stride)))
    }

    fn bad_strides(&self) -> Error {
        let (shape, strides): (Vec<_>, Vec<_>) = self.axes.iter().map(|axis| (axis.length, axis.stride)).unzip();
        raise!(
            PyValueError,
            "{} has the shape {shape:?} with the strides {strides:?}, but its rows must be contiguous and evenly \
             spaced: pass a copy from `.contiguous()` or `ascontiguousarray`",
            self.name
        )
    }
}
