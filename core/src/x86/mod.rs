//! An instruction's length, branch class and direct target, in 16-, 32- and 64-bit code.
//!
//! The decoder follows Intel's processors, since only they write a trace: `66` does not shorten a
//! near branch in 64-bit code, and AMD's XOP is not known. It covers the legacy opcode maps, VEX,
//! EVEX and APX. It does not check that an encoding is assigned: the processor faults on one that
//! is not, and the trace says so.
//!
//! ```
//! use ptrail::cpu::Mode;
//! use ptrail::x86::{self, Class};
//!
//! let call = x86::decode(&[0xe8, 0x10, 0, 0, 0], Mode::Bits64)?;
//! assert_eq!((call.length, call.class), (5, Class::Call));
//! assert_eq!(call.target(0x1000), Some(0x1015));
//! # Ok::<(), x86::Error>(())
//! ```

mod class;
mod cursor;
mod decode;
mod form;
mod instruction;
mod irregular;
mod modrm;
mod prefixes;
#[rustfmt::skip]
mod tables;

pub use class::Class;
pub use decode::decode;
pub use instruction::{Error, Instruction, MAX_LENGTH};
