//! Tensors, and their planes in and out.

use js_sys::{Object, Promise, Uint8Array};
use tilemul::{ErrorKind, Format, HostTensor, Plane, Shape};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::{Failure, Result, numbers, object, promise};

#[wasm_bindgen]
pub struct Tensor(pub(crate) tilemul::Tensor);

/// From `[rows, cols]` or `[batch, rows, cols]`.
pub fn shape_of(axes: &[usize]) -> Shape {
    let from_end = |place: usize| axes.iter().rev().nth(place).copied().unwrap_or(1);
    [2, 1, 0].map(from_end).into()
}

fn axes_of(shape: Shape) -> JsValue {
    numbers(&[shape.batch(), shape.rows(), shape.cols()][usize::from(shape.batch() == 1)..])
}

/// The planes that a tensor of this format has, and then one that it may have.
fn planes_of(format: Format) -> impl Iterator<Item = Plane> {
    format.planes().chain([Plane::Perm])
}

fn plane_name(plane: Plane) -> String {
    let name = format!("{plane:?}");
    name[..1].to_ascii_lowercase() + &name[1..]
}

/// In the order in which [`Tensor::upload`] takes them.
#[wasm_bindgen(js_name = planeNames)]
pub fn plane_names(format: &str) -> Result<Vec<String>> {
    Ok(planes_of(format.parse()?).map(plane_name).collect())
}

/// A copy in JavaScript's memory: lib/'s `HostTensor`.
pub fn copy_out(host: &HostTensor) -> Object {
    let planes = object(host.planes().map(|(plane, bytes)| (plane_name(plane), Uint8Array::from(bytes).into())));
    object([("format", host.format().to_string().into()), ("shape", axes_of(host.shape())), ("planes", planes.into())])
}

/// A copy in wasm's memory, which is smaller than what JavaScript can hold.
pub fn copy_in(array: &Uint8Array) -> Result<Vec<u8>> {
    let (mut bytes, length) = (Vec::new(), array.length() as usize);
    if bytes.try_reserve_exact(length).is_err() {
        let message = format!("{length} bytes don't fit in WebAssembly's memory");
        return Err(Failure { kind: ErrorKind::OutOfMemory, message });
    }
    bytes.resize(length, 0);
    array.copy_to(&mut bytes);
    Ok(bytes)
}

#[wasm_bindgen]
impl Tensor {
    pub fn upload(device: &Device, format: &str, shape: &[usize], planes: Vec<Uint8Array>) -> Result<Tensor> {
        let (format, planes): (Format, _) = (format.parse()?, planes.iter().map(copy_in).collect::<Result<Vec<_>>>()?);
        Ok(Self(device.0.upload_planes(&HostTensor::new(format, shape_of(shape), planes_of(format).zip(planes))?)?))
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

    pub fn planes(&self) -> Promise {
        let tensor = self.0.clone();
        promise(async move { Ok(copy_out(&tensor.to_planes_async().await?)) })
    }
}
