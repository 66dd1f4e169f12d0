//! One call: the arrays that it borrows, and the stream that it runs on.

use std::cell::Cell;
use std::ffi::c_void;

use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::{DlpackStream, ImportedDlpack, StreamArg, consumer::stream, from_dlpack};
use pyo3::prelude::*;
use tilemul::{Device, Tensor};

use crate::allocator::{self, Allocator};
use crate::array::Array;
use crate::devices::Place;
use crate::error::{Result, raise};

pub type Object<'py> = Bound<'py, PyAny>;

/// The first array's current stream, if its library tells, and otherwise the legacy stream.
#[derive(Default)]
struct Stream {
    handle: Cell<Option<*mut c_void>>,
    /// Some array's library works on another stream, and so may free or read it at any time after the call.
    is_foreign: Cell<bool>,
}

impl Stream {
    fn or_choose(&self, handle: *mut c_void) -> *mut c_void {
        let chosen = self.handle.get().unwrap_or(handle);
        self.handle.set(Some(chosen));
        chosen
    }
}

// SAFETY: the stream is the legacy one, or a library's current one on the device of the call.
unsafe impl DlpackStream for Stream {
    fn as_python_arg(&self, _: Python<'_>, device: DLDevice) -> PyResult<StreamArg> {
        self.is_foreign.set(true);
        let handle = self.or_choose(std::ptr::null_mut());
        Ok(if device.device_type == DLDeviceType::CUDA { stream::cuda(handle) } else { stream::none() })
    }

    unsafe fn wait_for_producer(&self, device: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        Ok(device.device_type != DLDeviceType::CUDA || self.or_choose(producer) == producer)
    }
}

/// The first array that it borrows chooses its device.
pub struct Call<'py> {
    python: Python<'py>,
    stream: Stream,
    first: Option<(&'static str, Place, Device)>,
    borrowed: Vec<ImportedDlpack>,
}

impl<'py> Call<'py> {
    pub fn new(python: Python<'py>) -> Self {
        Self { python, stream: Stream::default(), first: None, borrowed: Vec::new() }
    }

    pub fn borrow(&mut self, name: &'static str, object: &Object<'py>) -> Result<Array> {
        let imported = from_dlpack(object.as_borrowed(), Some(&self.stream), None).map_err(|cause| {
            raise!(PyTypeError, "{name} must be an array that DLPack can share, such as numpy's float32: {cause}")
        })?;
        let tensor = imported.validate().map_err(|cause| raise!(PyValueError, "{name} is malformed: {cause}"))?;
        let place = Place::of(tensor.device())
            .ok_or_else(|| raise!(PyValueError, "{name} is neither on the CPU nor on CUDA: move it to one of them"))?;
        let (first_name, first_place, device) = match &self.first {
            Some(first) => first,
            None => {
                let stream = self.stream.or_choose(std::ptr::null_mut()).expose_provenance();
                self.first.insert((name, place, place.handle(self.python, stream, Allocator::of(object))?))
            }
        };
        if place != *first_place {
            return Err(raise!(
                PyValueError,
                "{name} is on {place}, but {first_name} is on {first_place}: use one device"
            ));
        }
        let array = Array::new(name, device.clone(), &tensor)?;
        self.borrowed.push(imported);
        Ok(array)
    }

    /// Its device and its stream, once it has borrowed an array.
    pub fn place(&self) -> Option<(Place, usize)> {
        Some((self.first.as_ref()?.1, self.stream.handle.get()?.addr()))
    }

    /// A stack of matrices whose rows are contiguous.
    pub fn stack(&mut self, name: &'static str, object: &Object<'py>) -> Result<Tensor> {
        self.borrow(name, object)?.stack()
    }

    pub fn optional(&mut self, name: &'static str, object: &Option<Object<'py>>) -> Result<Option<Tensor>> {
        object.as_ref().map(|object| self.stack(name, object)).transpose()
    }

    /// Runs `record` without the GIL. It waits for the device only if nothing else would order the arrays' next use.
    pub fn run(self, record: impl FnOnce(&Device) -> tilemul::Result<()> + Send) -> Result {
        let (_, place, device) = self.first.as_ref().ok_or_else(|| raise!(PyValueError, "the call has no array"))?;
        let waits = *place == Place::Cpu || self.stream.is_foreign.get();
        let result = self.python.detach(|| {
            let recorded = record(device);
            if waits { recorded.and(device.synchronize()) } else { recorded }
        });
        allocator::release();
        Ok(result?)
    }
}

#[pyfunction]
pub fn synchronize(array: Object) -> Result {
    let mut call = Call::new(array.py());
    call.borrow("the array", &array)?;
    call.run(Device::synchronize)
}
