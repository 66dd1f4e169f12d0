//! Workspace from an array's own library, through DLPack's C interface.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use dlpark::Managed;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION, DLPackExchangeAPI, DLTensor,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::Object;

thread_local! {
    /// What this thread's call has been given.
    static IN_USE: RefCell<Vec<Managed<DLManagedTensorVersioned>>> = const { RefCell::new(Vec::new()) };
}

/// A library that makes arrays on its current stream, without the GIL. PyTorch is one.
#[derive(Clone, Copy)]
pub struct Allocator(&'static DLPackExchangeAPI);

// SAFETY: the table is constant, and its one pointer is to an older table.
unsafe impl Send for Allocator {}
// SAFETY: as above.
unsafe impl Sync for Allocator {}

impl Allocator {
    pub fn of(array: &Object) -> Option<Self> {
        let capsule = array.get_type().getattr(intern!(array.py(), "__dlpack_c_exchange_api__")).ok()?;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: a capsule of that name holds a table that lasts as long as the process.
        let table = unsafe { table.cast::<DLPackExchangeAPI>().as_ref() };
        (table.header.version.major == DLPACK_MAJOR_VERSION).then_some(Self(table))
    }

    /// The same for all of a library's arrays.
    pub fn id(self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }

    /// The address of new bytes, which are held until [`release`].
    pub fn allocate(self, device: DLDevice, bytes: u64) -> Option<u64> {
        unsafe extern "C" fn ignore_error(_: *mut c_void, _: *const c_char, _: *const c_char) {}

        let (mut length, mut array) = (i64::try_from(bytes).ok()?, null_mut());
        let dtype = DLDataType { code: DLDataTypeCode::UINT, bits: 8, lanes: 1 };
        let mut like = DLTensor { device, ndim: 1, dtype, shape: &mut length, ..DLTensor::default() };
        // SAFETY: `like` describes a row of bytes, and on success the array is ours to delete.
        let array = unsafe {
            let status = self.0.managed_tensor_allocator?(&mut like, &mut array, null_mut(), Some(ignore_error));
            (status == 0).then(|| Managed::from_raw(array))?.ok()?
        };
        let address = array.validate().map(|row| row.data_ptr().expose_provenance() as u64 + row.byte_offset());
        IN_USE.with_borrow_mut(|arrays| arrays.push(array));
        address.ok()
    }
}

/// Ends a call. Only later work on its stream gets the memory again.
pub fn release() {
    IN_USE.with_borrow_mut(Vec::clear);
}
