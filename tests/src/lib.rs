//! What the tests and the benchmarks share.

pub mod corpus;
pub mod generator;
#[cfg(feature = "libipt")]
pub mod libipt;
pub mod memory;
pub mod program;
