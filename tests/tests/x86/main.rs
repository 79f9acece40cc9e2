//! The `x86` layer against iced-x86 and LLVM, and the generator of its tables.

mod agreement;
mod apx;
mod limits;
mod oracle;
mod tables;
