//! Checkpoints, through the library.

mod folders;
mod guesses;
mod headers;
mod products;
mod shards;
mod support;
mod variants;
mod version1;
