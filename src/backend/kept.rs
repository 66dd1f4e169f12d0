//! Calls that are kept, with their memory, to run later and again.

use std::sync::Arc;

use super::{Arguments, PlaneView, Portable, Program, Restore, Stream, Task, TensorMap, Value, View};
use crate::Result;
use crate::cache::Shared;
use crate::error::error;

/// A [`Value`] that keeps its memory alive.
enum Owned {
    Bits32(u32),
    Bits64(u64),
    Plane(Option<PlaneView>),
    Tensor(Option<View>),
    TensorMap(TensorMap),
}

impl Owned {
    fn new(value: Value) -> Self {
        match value {
            Value::Bits32(bits) => Self::Bits32(bits),
            Value::Bits64(bits) => Self::Bits64(bits),
            Value::Plane(plane) => Self::Plane(plane.cloned()),
            Value::Tensor(view) => Self::Tensor(view.cloned()),
            Value::TensorMap(map) => Self::TensorMap(*map),
        }
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Bits32(bits) => Value::Bits32(*bits),
            Self::Bits64(bits) => Value::Bits64(*bits),
            Self::Plane(plane) => Value::Plane(plane.as_ref()),
            Self::Tensor(view) => Value::Tensor(view.as_ref()),
            Self::TensorMap(map) => Value::TensorMap(map),
        }
    }
}

type Launcher<'a> = dyn FnMut(&dyn Program, &dyn Task) -> Result<()> + 'a;

/// Any [`Portable`] kernel.
trait KeptKernel: Shared {
    fn with_task(&self, program: &dyn Program, values: &[Owned], launch: &mut Launcher) -> Result<()>;
}

impl<K: Portable> KeptKernel for K {
    fn with_task(&self, program: &dyn Program, values: &[Owned], launch: &mut Launcher) -> Result<()> {
        let call = K::Call::restore(&mut values.iter().map(Owned::value));
        launch(program, &(self, &call.ok_or_else(|| error!(Internal, "a kept call has lost its arguments"))?))
    }
}

/// A kernel, its program and a call.
#[derive(Clone)]
pub(crate) struct KeptCall {
    kernel: Arc<dyn KeptKernel>,
    program: Arc<dyn Program>,
    values: Arc<[Owned]>,
}

impl KeptCall {
    pub fn new<K: Portable>(kernel: &K, program: Arc<dyn Program>, call: &K::Call<'_>) -> Result<Self> {
        let mut values = Vec::new();
        call.visit(&mut |value, _| {
            values.push(Owned::new(value));
            Ok(())
        })?;
        Ok(Self { kernel: Arc::new(kernel.clone()), program, values: values.into() })
    }

    pub fn launch(&self, stream: &dyn Stream) -> Result<()> {
        self.with_task(&mut |program, task| stream.launch(program, task))
    }

    pub(super) fn with_task(&self, launch: &mut Launcher) -> Result<()> {
        self.kernel.with_task(&*self.program, &self.values, launch)
    }
}

/// Kept calls in the form that their backend starts quickest.
pub(crate) trait Bundle: Shared {
    /// Records all the calls on `stream`, which is the one that made the bundle.
    fn replay(&self, stream: &dyn Stream) -> Result<()>;
}
