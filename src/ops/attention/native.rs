//! Attention on CUDA and HIP.

use super::{AttentionCall, AttentionKernel};
use crate::Result;
use crate::backend::native::{NativeKernel, Queue, Source};
use crate::error::error;
use crate::hardware::Gpu;

impl NativeKernel for AttentionKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        Err(error!(Unsupported, "CUDA and HIP have no kernel for attention"))
    }

    fn launch(&self, _: &AttentionCall, _: &mut dyn Queue) -> Result<()> {
        Err(error!(Unsupported, "CUDA and HIP have no kernel for attention"))
    }
}
