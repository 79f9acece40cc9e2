//! What the tests and the benchmarks share.

pub mod corpus;
pub mod memory;
