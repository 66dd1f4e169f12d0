//! The command, run as a user runs it.
#![cfg(feature = "cli")]

mod bad_input;
mod cast;
mod compare;
mod devices;
#[cfg(feature = "hub")]
mod hub;
mod imports;
#[cfg(unix)]
mod limits;
mod matmul;
mod outputs;
mod quantize;
mod support;
