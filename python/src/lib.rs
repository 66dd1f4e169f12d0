//! `tilemul._native`. Python allocates every result, so each function here borrows some arrays and records one call.

mod allocator;
mod array;
mod call;
mod checkpoint;
mod convert;
mod devices;
mod error;
mod known;
mod operand;
mod products;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        call::synchronize,
        checkpoint::Checkpoint,
        convert::{cast, copy, dequantize, describe, prepare, prepared_size, quantize},
        devices::forked,
        products::{experts, matmul, route, routed_matmul},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command, and says whether it succeeded.
    #[pyfunction]
    fn command(python: Python, arguments: Vec<OsString>) -> bool {
        python.detach(|| tilemul_command::run(&arguments) == ExitCode::SUCCESS)
    }
}
