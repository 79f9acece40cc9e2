//! An instruction's length, branch class and direct target, in 16-, 32- and 64-bit code.

mod class;

pub use class::Class;
