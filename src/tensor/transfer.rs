//! Making tensors, writing them, and reading them back.

use std::sync::Arc;

use super::host::inverse_perm;
use crate::backend::{Permutation, PlaneView, View};
use crate::error::ensure;
use crate::{Device, Format, HostTensor, Plane, Result, Scalar, Shape, Tensor};

fn host_tensor<T: Scalar>(values: &[T], shape: Shape) -> Result<HostTensor<'_>> {
    let (given, needed) = (values.len() as u64, shape.checked()?.count());
    ensure!(given == needed, InvalidInput, "shape {shape} needs {needed} values, but {given} were given");
    HostTensor::new(Format::plain(T::ELEMENT), shape, [(Plane::Codes, T::bytes_of(values))])
}

impl Device {
    /// A tensor in which every byte is 0.
    pub fn zeros(&self, format: Format, shape: impl Into<Shape>) -> Result<Tensor> {
        self.check_not_recording("make a tensor, as `run` does and `run_into` does not")?;
        let shape = shape.into().checked()?;
        let view = View::allocate(self.stream(), format, shape);
        Ok(Tensor {
            device: self.clone(),
            view: view.map_err(|error| error.context(format_args!("{format} {shape}")))?,
        })
    }

    /// A tensor of these row-major values.
    pub fn upload<T: Scalar>(&self, values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
        self.upload_planes(&host_tensor(values, shape.into())?)
    }

    /// A tensor in any format, from its planes.
    pub fn upload_planes(&self, host: &HostTensor) -> Result<Tensor> {
        let mut tensor = self.zeros(host.format(), host.shape())?;
        self.fill(&tensor.view, host)?;
        tensor.view.perm = host.plane(Plane::Perm).ok().map(|perm| self.upload_orders(&[perm])).transpose()?;
        Ok(tensor)
    }

    /// Replaces the values of `tensor`, which may be a slice, with these row-major ones. `T` is its own type.
    ///
    /// Earlier calls see the old values, and later ones the new.
    pub fn write<T: Scalar>(&self, tensor: &mut Tensor, values: &[T]) -> Result<()> {
        self.write_planes(tensor, &host_tensor(values, tensor.shape())?)
    }

    /// The same in any format, from planes of the tensor's format, shape and act-order.
    pub fn write_planes(&self, tensor: &mut Tensor, host: &HostTensor) -> Result<()> {
        self.check_not_recording("write from the host")?;
        self.check_owns("the tensor", tensor)?;
        let (view, format, shape) = (&tensor.view, host.format(), host.shape());
        ensure!(!view.transposed, InvalidInput, "a transposed view can't be written: transpose it back");
        let fits = (format, shape) == (view.format, view.shape);
        ensure!(fits, InvalidInput, "the tensor is {} {}, but was given {format} {shape}", view.format, view.shape);
        ensure!(!view.shares_scales, InvalidInput, "the tensor is a slice that shares scales with values outside it");
        let has_its_order = view.perm.as_ref().map(|perm| &perm.on_host[..]) == host.plane(Plane::Perm).ok();
        ensure!(has_its_order, InvalidInput, "the tensor and the planes differ in act-order");
        let is_writable = view.planes().all(|plane| !plane.memory.is_read_only());
        ensure!(is_writable, InvalidInput, "a tensor in shared or mapped memory can't be written");
        self.fill(view, host)
    }

    fn fill(&self, view: &View, host: &HostTensor) -> Result<()> {
        let mut planes = view.planes().zip(host.planes()).filter(|(plane, _)| !plane.shape.is_empty());
        planes.try_for_each(|(plane, (_, bytes))| self.stream().write(plane, bytes))
    }

    /// From one [`Plane::Perm`] for a whole stack, or one for each matrix.
    pub(crate) fn upload_orders(&self, perms: &[&[u8]]) -> Result<Arc<Permutation>> {
        let shape = [perms.len(), 1, perms.first().map_or(0, |perm| perm.len() / size_of::<i32>())];
        let upload = |bytes: &[u8]| -> Result<PlaneView> {
            Ok(self.upload_planes(&HostTensor::new(Format::I32, shape, [(Plane::Codes, bytes)])?)?.view.codes)
        };
        let inverses = perms.iter().map(|perm| inverse_perm(perm)).collect::<Result<Vec<_>>>()?;
        let (on_host, places) = (perms.concat(), upload(bytemuck::cast_slice(&inverses.concat()))?);
        Ok(Arc::new(Permutation { columns: upload(&on_host)?, places, on_host, is_slice: false }))
    }
}

impl Tensor {
    /// Waits, and gives the values row by row. `T` must be the tensor's own type.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_vec<T: Scalar>(&self) -> Result<Vec<T>> {
        pollster::block_on(self.to_vec_async())
    }

    /// [`Self::to_vec`], for a browser.
    pub async fn to_vec_async<T: Scalar>(&self) -> Result<Vec<T>> {
        let (format, wanted) = (self.format(), T::ELEMENT);
        let is_own_type = format == Format::plain(wanted);
        ensure!(is_own_type, InvalidInput, "the tensor is {format}, not {wanted}: dequantize it, or read its planes");
        let host = self.read_stored().await?;
        let stored = T::values_of(host.plane(Plane::Codes)?);
        if !self.view.transposed {
            return Ok(stored);
        }
        let Shape { rows, cols, .. } = self.view.shape;
        let source = |index: usize| index - index % (rows * cols) + index % rows * cols + index / rows % cols;
        Ok((0..stored.len()).map(|index| stored[source(index)]).collect())
    }

    /// Waits, and gives the planes. A transposed view has none of its own.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_planes(&self) -> Result<HostTensor<'static>> {
        pollster::block_on(self.to_planes_async())
    }

    /// [`Self::to_planes`], for a browser.
    pub async fn to_planes_async(&self) -> Result<HostTensor<'static>> {
        ensure!(!self.view.transposed, InvalidInput, "a transposed view has no planes: transpose it back to read them");
        ensure!(
            !self.view.has_many_orders(),
            Unsupported,
            "planes hold one act-order, and each of these matrices has its own: read them one by one, with `slice_batch`"
        );
        self.read_stored().await
    }

    async fn read_stored(&self) -> Result<HostTensor<'static>> {
        let perm = self.view.perm.as_ref().map(|perm| (Plane::Perm, &perm.columns));
        let planes = || self.format().planes().zip(self.view.planes()).chain(perm);
        let filled: Vec<_> = planes().map(|(_, plane)| plane).filter(|plane| !plane.shape.is_empty()).collect();
        let mut contents = self.device.read_checked(&filled).await?.into_iter();
        let mut bytes_of = |plane: &PlaneView| if plane.shape.is_empty() { None } else { contents.next() };
        let planes = planes().map(|(kind, plane)| (kind, bytes_of(plane).unwrap_or_default()));
        HostTensor::new(self.format(), self.view.shape, planes)
    }
}
