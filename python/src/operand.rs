//! Plain, quantized and prepared tensors, as Python describes them.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use tilemul::{Device, Format, Prepared, Shape, Tensor, TensorInfo, Weight};

use crate::call::{Call, Object};
use crate::error::{Result, raise};
use crate::known::{self, Known};

/// Its arrays, its layout and its shape as it is stored.
///
/// A layout is empty for a plain array, and otherwise `FORMAT[ transposed][ prepared for TARGET]`.
#[derive(FromPyObject)]
pub struct Operand<'py>(Vec<Object<'py>>, PyBackedStr, Vec<usize>);

pub enum Borrowed {
    Tensor(Tensor),
    Prepared(Prepared),
}

impl Borrowed {
    pub fn weight(&self) -> &dyn Weight {
        match self {
            Self::Tensor(tensor) => tensor,
            Self::Prepared(prepared) => prepared,
        }
    }

    /// In stored order, which takes a copy if it is prepared.
    pub fn stored(self, device: &Device) -> tilemul::Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Prepared(prepared) => device.unprepare(&prepared),
        }
    }
}

/// All that the order of a prepared weight depends on.
pub fn target(device: &Device) -> String {
    [env!("CARGO_PKG_VERSION"), " on ", device.hardware().name()].concat()
}

impl<'py> Operand<'py> {
    pub fn plain(&self) -> Option<&Object<'py>> {
        self.0.first().filter(|_| self.1.is_empty())
    }

    pub fn is_stack(&self) -> bool {
        self.2.len() > 2
    }

    /// Its format and stored shape, whether it is transposed, and what it is prepared for.
    pub fn layout(&self) -> Result<(Format, Shape, bool, Option<&str>)> {
        let (stored, target) = self.1.split_once(" prepared for ").map_or((&*self.1, None), |(a, b)| (a, Some(b)));
        let turned = stored.strip_suffix(" transposed");
        let format = turned.unwrap_or(stored).parse()?;
        Ok((format, TensorInfo::new("a tensor", format, &self.2)?.shape()?, turned.is_some(), target))
    }

    pub fn borrow(&self, call: &mut Call<'py>, name: &'static str) -> Result<Borrowed> {
        if let Some(array) = self.plain() {
            return call.borrow(name, array)?.stack_in_either_order().map(Borrowed::Tensor);
        }
        let arrays = self.0.iter().map(|array| call.borrow(name, array)).collect::<Result<Vec<_>>>()?;
        let key = call.place().filter(|_| arrays.len() == 1).map(|(place, stream)| (place, stream, arrays[0].address));
        if let Some((prepared, bytes)) = key.and_then(|key| known::find(key, &self.1, &self.2)) {
            return arrays[0].plane("the data", [1, 1, bytes]).map(|_| Borrowed::Prepared(prepared));
        }
        let (format, shape, transposed, prepared_for) = self.layout()?;
        let (given, needed) = (arrays.len(), if prepared_for.is_some() { 1 } else { format.planes().count() });
        if given != needed {
            return Err(raise!(PyValueError, "{name} has {given} planes, but {format} has {needed}"));
        }
        let device = &arrays[0].device;
        if let Some(prepared_for) = prepared_for {
            if prepared_for != target(device) {
                let advice = "move a weight as `unprepare` gives it, and prepare it again";
                return Err(raise!(
                    PyValueError,
                    "{name} was prepared for {prepared_for}, not {}: {advice}",
                    target(device)
                ));
            }
            let layout = device.prepared_layout(format, shape, transposed)?;
            let bytes = layout.bytes() as usize;
            let prepared = layout.wrap(arrays[0].plane("the data", [1, 1, bytes])?)?;
            if let Some(key) = key {
                let (layout, shape) = (self.1.to_string(), self.2.clone());
                known::remember(key, Known { layout, shape, bytes, prepared: prepared.clone() });
            }
            return Ok(Borrowed::Prepared(prepared));
        }
        let regions = format.planes().zip(&arrays).map(|(plane, array)| {
            let rows = format.plane_height(plane).map_or(1, |height| shape.rows().div_ceil(height as usize));
            let needed = [shape.batch(), rows, format.plane_row_bytes(plane, shape.cols() as u32) as usize];
            Ok((plane, array.plane(format_args!("the {} plane", plane.name()), needed)?))
        });
        let stored = device.wrap(format, shape, regions.collect::<Result<Vec<_>>>()?)?;
        Ok(Borrowed::Tensor(if transposed { stored.transpose() } else { stored }))
    }

    pub fn tensor(&self, call: &mut Call<'py>, name: &'static str) -> Result<Tensor> {
        match self.borrow(call, name)? {
            Borrowed::Tensor(tensor) => Ok(tensor),
            Borrowed::Prepared(_) => Err(raise!(PyTypeError, "{name} can't be a prepared weight: `unprepare` it")),
        }
    }
}
