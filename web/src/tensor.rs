//! Tensors, and their planes in and out.

use js_sys::{Object, Promise, Uint8Array};
use tilemul::{Format, HostTensor, Plane, Shape};
use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bridge::{copy_in, object, promise};
use crate::device::Device;

#[wasm_bindgen]
pub struct Tensor(pub(crate) tilemul::Tensor);

/// Runs a builder into `$out` and gives nothing, or gives a new tensor.
macro_rules! run {
    ($call:expr, $out:expr) => {
        Ok(match $out {
            Some(Tensor(mut out)) => $call.run_into(&mut out).map(|()| None)?,
            None => Some(Tensor($call.run()?)),
        })
    };
}
pub(crate) use run;

/// From `[rows, cols]` or `[batch, rows, cols]`.
pub fn shape_of(axes: &[usize]) -> Shape {
    let from_end = |place: usize| axes.iter().rev().nth(place).copied().unwrap_or(1);
    [2, 1, 0].map(from_end).into()
}

pub fn numbers(axes: &[usize]) -> JsValue {
    axes.iter().map(|&axis| JsValue::from(axis)).collect::<js_sys::Array>().into()
}

pub fn axes_of(shape: Shape) -> JsValue {
    numbers(&[shape.batch(), shape.rows(), shape.cols()][usize::from(shape.batch() == 1)..])
}

/// The planes that a tensor of this format has, and then one that it may have.
fn planes_of(format: Format) -> impl Iterator<Item = Plane> {
    format.planes().chain([Plane::Perm])
}

pub fn plane_name(plane: Plane) -> String {
    let name = format!("{plane:?}");
    name[..1].to_ascii_lowercase() + &name[1..]
}

/// In the order in which [`Host::of`] takes them.
#[wasm_bindgen(js_name = planeNames)]
pub fn plane_names(format: &str) -> Result<Vec<String>> {
    Ok(planes_of(format.parse()?).map(plane_name).collect())
}

/// A copy in JavaScript's memory: lib/'s `HostTensor`.
pub fn copy_out(host: &HostTensor) -> Object {
    let planes = object(host.planes().map(|(plane, bytes)| (plane_name(plane), Uint8Array::from(bytes).into())));
    object([("format", host.format().to_string().into()), ("shape", axes_of(host.shape())), ("planes", planes.into())])
}

/// A tensor's planes, which stay in JavaScript's memory until they are uploaded.
#[wasm_bindgen]
pub struct Host {
    format: Format,
    shape: Shape,
    planes: Vec<Uint8Array>,
}

#[wasm_bindgen]
impl Host {
    pub fn of(format: &str, shape: &[usize], planes: Vec<Uint8Array>) -> Result<Host> {
        Ok(Self { format: format.parse()?, shape: shape_of(shape), planes })
    }

    pub(crate) fn copy_in(&self) -> Result<HostTensor<'static>> {
        let planes = self.planes.iter().map(copy_in).collect::<Result<Vec<_>>>()?;
        Ok(HostTensor::new(self.format, self.shape, planes_of(self.format).zip(planes))?)
    }
}

#[wasm_bindgen]
impl Tensor {
    pub fn upload(device: &Device, host: Host) -> Result<Tensor> {
        Ok(Self(device.0.upload_planes(&host.copy_in()?)?))
    }

    /// Another handle, for an argument that is optional or in a list: wasm-bindgen frees those.
    pub fn share(&self) -> Tensor {
        Self(self.0.clone())
    }

    pub fn format(&self) -> String {
        self.0.format().to_string()
    }

    pub fn shape(&self) -> JsValue {
        axes_of(self.0.shape())
    }

    #[wasm_bindgen(js_name = bitsPerWeight)]
    pub fn bits_per_weight(&self) -> f64 {
        self.0.format().bits_per_weight(self.0.shape())
    }

    pub fn transpose(&self) -> Tensor {
        Self(self.0.transpose())
    }

    #[wasm_bindgen(js_name = sliceRows)]
    pub fn slice_rows(&self, start: usize, end: usize) -> Result<Tensor> {
        Ok(Self(self.0.slice_rows(start..end)?))
    }

    #[wasm_bindgen(js_name = sliceCols)]
    pub fn slice_cols(&self, start: usize, end: usize) -> Result<Tensor> {
        Ok(Self(self.0.slice_cols(start..end)?))
    }

    #[wasm_bindgen(js_name = sliceBatch)]
    pub fn slice_batch(&self, start: usize, end: usize) -> Result<Tensor> {
        Ok(Self(self.0.slice_batch(start..end)?))
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Tensor> {
        Ok(Self(self.0.reshape(shape_of(shape))?))
    }

    #[wasm_bindgen(js_name = asMatrix)]
    pub fn as_matrix(&self, shape: &[usize], row_stride: usize) -> Result<Tensor> {
        Ok(Self(self.0.as_matrix(shape_of(shape), row_stride)?))
    }

    pub fn planes(&self) -> Promise {
        let tensor = self.0.clone();
        promise(async move { Ok(copy_out(&tensor.to_planes_async().await?)) })
    }
}
