//! Attention on WebGPU.

use super::{AttentionCall, AttentionKernel};
use crate::Result;
use crate::backend::wgsl::{Module, Script, WgslKernel};
use crate::error::error;
use crate::hardware::Adapter;

impl WgslKernel for AttentionKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        Err(error!(Unsupported, "WebGPU has no shader for attention"))
    }

    fn record(&self, _: &AttentionCall, _: &mut dyn Script) -> Result<()> {
        Err(error!(Unsupported, "WebGPU has no shader for attention"))
    }
}
