//! Calls that are made once and run many times.

use std::cell::RefCell;
use std::sync::Arc;

use super::Device;
use crate::backend::{Bundle, KeptCall, Portable, Program};
use crate::cache::lock;
use crate::error::ensure;
use crate::{Error, Result};

thread_local! {
    /// The device that this thread is recording on, and the calls so far.
    static OPEN: RefCell<Option<(Device, Vec<KeptCall>)>> = const { RefCell::new(None) };
}

/// Ends this thread's recording on every way out.
struct Closer;

impl Drop for Closer {
    fn drop(&mut self) {
        OPEN.take();
    }
}

/// Calls that [`Device::record`] has kept. It keeps their tensors alive, and dropping it may wait for its replays.
pub struct Recording {
    /// Dropped first, since it uses the calls' programs.
    bundle: Option<Box<dyn Bundle>>,
    calls: Vec<KeptCall>,
    device: Device,
}

impl Device {
    /// Keeps the calls that this thread makes on this stream inside `calls`, without running them.
    ///
    /// [`Recording::replay`] runs them at the cost of about one call: as a graph on CUDA and HIP, and as one submission
    /// on WebGPU. Each replay reads what the tensors hold by then, while shapes and scalars stay as they were.
    ///
    /// Inside, use calls such as `run_into`. Making a tensor, writing one from the host, reading, waiting, and a call on
    /// another of the device's streams are errors, since a replay could not repeat them. Memory from [`Self::wrap`] must
    /// outlive the recording.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let (mut x, weight) = (device.zeros(Format::F32, [1, 2])?, device.upload(&[10.0_f32, 1.0], [1, 2])?);
    /// let mut y = device.zeros(Format::F32, [1, 1])?;
    /// let step = device.record(|| device.matmul(&x, &weight).run_into(&mut y))?;
    /// for (input, output) in [([1.0_f32, 2.0], 12.0), ([3.0, 4.0], 34.0)] {
    ///     device.write(&mut x, &input)?;
    ///     step.replay()?;
    ///     assert_eq!(y.to_vec::<f32>()?, [output]);
    /// }
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn record<E: From<Error>>(&self, calls: impl FnOnce() -> Result<(), E>) -> Result<Recording, E> {
        let _closer = self.open_recording()?;
        calls()?;
        Ok(self.close_recording()?)
    }

    fn open_recording(&self) -> Result<Closer> {
        ensure!(OPEN.with_borrow(Option::is_none), InvalidInput, "this thread is already making a recording");
        OPEN.set(Some((self.clone(), Vec::new())));
        Ok(Closer)
    }

    fn close_recording(&self) -> Result<Recording> {
        let calls = OPEN.take().map_or_else(Vec::new, |(_, calls)| calls);
        let bundle = if calls.is_empty() { None } else { self.stream().bundle(&calls)? };
        Ok(Recording { bundle, calls, device: self.clone() })
    }

    pub(super) fn is_recording(&self) -> bool {
        OPEN.with_borrow(|open| open.as_ref().is_some_and(|(device, _)| device.is(self)))
    }

    /// For a `deed` that a replay can't repeat.
    pub(crate) fn check_not_recording(&self, deed: &str) -> Result<()> {
        ensure!(!self.is_recording(), InvalidInput, "a recording can't {deed}: do that outside it");
        Ok(())
    }

    /// Adds to this thread's recording.
    fn keep(&self, more: &[KeptCall]) -> Result<()> {
        OPEN.with_borrow_mut(|open| {
            let Some((device, calls)) = open else { return Ok(()) };
            let is_its_stream = std::ptr::addr_eq(device.stream(), self.stream());
            ensure!(is_its_stream, InvalidInput, "a recording takes the calls of one stream, and this is another");
            calls.extend_from_slice(more);
            Ok(())
        })
    }

    /// The end of every call. `program` was compiled for `kernel`.
    pub(crate) fn launch_program<K: Portable>(
        &self,
        program: &Arc<dyn Program>,
        kernel: &K,
        call: &K::Call<'_>,
    ) -> Result<()> {
        match self.is_recording() {
            true => self.keep(&[KeptCall::new(kernel, program.clone(), call)?]),
            false => self.stream().launch(&**program, &(kernel, call)),
        }
    }
}

impl Recording {
    /// Runs the calls as if they were made now: on their stream, in order with other calls, and without waiting.
    pub fn replay(&self) -> Result<()> {
        let device = &self.device;
        if device.is_recording() {
            return device.keep(&self.calls);
        }
        // The calls may use scratch memory that another thread's call is halfway through.
        let _scratch = (lock(&device.layer_scratch), lock(&device.scratch));
        match &self.bundle {
            Some(bundle) => bundle.replay(device.stream()),
            None => self.calls.iter().try_for_each(|call| call.launch(device.stream())),
        }
    }
}

impl std::fmt::Debug for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a recording of {} kernels on {:?}", self.calls.len(), self.device)
    }
}
