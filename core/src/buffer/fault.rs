//! Why a part of a trace cannot be read.

use core::fmt;

/// Why a part of a trace cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The memory that holds the trace bytes cannot be read.
    Unreadable {
        /// The address that was asked for.
        address: u64,
    },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { address } => write!(f, "cannot read trace memory at {address:#x}"),
        }
    }
}

impl core::error::Error for Fault {}
