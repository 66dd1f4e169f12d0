//! A compiled kernel, loaded on the GPU.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::driver::{Driver, Handle, Raw};
use super::gpu::{Gpu, Kept};
use super::order::{Turn, Uses};
use crate::Result;
use crate::cache::lock;
use crate::error::error;

pub(super) struct Module<D: Driver> {
    gpu: Arc<Gpu<D>>,
    handle: Handle,
    state: Mutex<State<D>>,
}

struct Function {
    entry: &'static str,
    handle: Handle,
    /// What the driver has been told to allow. A later launch may need more.
    most_shared_bytes: u32,
}

struct State<D: Driver> {
    functions: Vec<Function>,
    uses: Uses<D>,
    is_in_graph: bool,
}

impl<D: Driver> Module<D> {
    /// `image` is the output of the vendor's compiler.
    pub fn load(gpu: &Arc<Gpu<D>>, image: &[u8]) -> Result<Self> {
        let mut handle = Handle(null_mut());
        // SAFETY: the image is whole, and tells its own length.
        gpu.enter(|| D::check(unsafe { (gpu.calls().load_module)(&mut handle.0, image.as_ptr()) }))?;
        let state = State { functions: Vec::new(), uses: Uses::default(), is_in_graph: false };
        Ok(Self { gpu: gpu.clone(), handle, state: state.into() })
    }

    /// The function `entry`, to run in `turn`.
    pub fn function(&self, turn: &Turn<D>, entry: &'static str, shared_bytes: u32, joins_graph: bool) -> Result<Raw> {
        let mut state = lock(&self.state);
        state.uses.add(turn, false)?;
        state.is_in_graph |= joins_graph;
        let index = match state.functions.iter().position(|function| function.entry == entry) {
            Some(index) => index,
            None => {
                state.functions.push(self.find(entry)?);
                state.functions.len() - 1
            }
        };
        let function = &mut state.functions[index];
        if shared_bytes > function.most_shared_bytes {
            // SAFETY: the module is loaded.
            unsafe { self.gpu.driver.allow_shared_bytes(function.handle.0, shared_bytes) }?;
            function.most_shared_bytes = shared_bytes;
        }
        Ok(function.handle.0)
    }

    fn find(&self, entry: &'static str) -> Result<Function> {
        let name = CString::new(entry).map_err(|_| error!(Internal, "a kernel's name holds a NUL"))?;
        let mut handle = Handle(null_mut());
        // SAFETY: the module is loaded, and the name ends in NUL.
        D::check(unsafe { (self.gpu.calls().find_function)(&mut handle.0, self.handle.0, name.as_ptr()) })?;
        Ok(Function { entry, handle, most_shared_bytes: 0 })
    }
}

impl<D: Driver> Drop for Module<D> {
    fn drop(&mut self) {
        let (gpu, state) = (&self.gpu, lock(&self.state));
        // SAFETY: once that stream has ended, none of the module's kernels is running.
        let unload = |stream| unsafe {
            gpu.synchronize(stream)?;
            D::check((gpu.calls().unload_module)(self.handle.0))
        };
        if state.is_in_graph || state.uses.after_all(gpu, unload).is_err() {
            gpu.keep(Kept::Module(self.handle));
        }
    }
}
