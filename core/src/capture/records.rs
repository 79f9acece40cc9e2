//! The records. The order and types of their fields are the format: a field may be added at the end
//! of a record, and nothing else may change.

use serde::{Deserialize, Serialize};

use super::{Hole, Registers, Stream};
use crate::cpu::{AddressSpace, WallClock};
use crate::view::Thread;

/// The fields of one kind of record.
pub trait Fields: Serialize {
    /// The number that comes before them.
    const KIND: u32;
}

macro_rules! records {
    ($($kind:literal => $name:ident $(<$life:lifetime>)?,)*) => {
        /// Any record.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(clippy::large_enum_variant, reason = "there is no heap to move one to")]
        #[non_exhaustive]
        pub enum Record<'a> {
            $(#[doc = concat!("A [`", stringify!($name), "`].")] $name($name $(<$life>)?),)*
            /// A record of this kind, which a later release defines.
            Unknown(u32),
        }

        impl<'a> Record<'a> {
            /// Reads a record's body, and ignores what follows the fields that it knows.
            pub fn parse(body: &'a [u8]) -> Option<Self> {
                let (kind, fields) = postcard::take_from_bytes(body).ok()?;
                match kind {
                    $($kind => postcard::from_bytes(fields).ok().map(Self::$name),)*
                    _ => Some(Self::Unknown(kind)),
                }
            }
        }

        $(impl $(<$life>)? Fields for $name $(<$life>)? {
            const KIND: u32 = $kind;
        })*
    };
}

records! {
    0 => Header<'a>,
    1 => End,
    2 => Reason<'a>,
    3 => Stream<'a>,
    4 => Registers,
    5 => Trace<'a>,
    6 => Hole,
    7 => Digest,
    8 => Code<'a>,
    9 => Patch<'a>,
    10 => Symbol<'a>,
    11 => Module<'a>,
    12 => Switch,
    13 => ThreadName<'a>,
    14 => WallClock,
    15 => SwitchAddress,
}

/// Writes a slice in one piece. The bytes on the wire are the same either way.
fn in_one_piece<S: serde::Serializer>(bytes: &&[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

/// The first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Header<'a> {
    /// What wrote the capture.
    pub producer: &'a str,
}

/// The last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct End {
    /// Whether anything was left out to stay under a limit on the size.
    pub limited: bool,
}

/// Why the capture was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reason<'a> {
    /// What happened.
    pub cause: Cause,
    /// The signal, the exception's vector or the exit status.
    pub number: Option<u32>,
    /// The stream in which it happened.
    pub stream: Option<u32>,
    /// The address of the faulting instruction.
    pub ip: Option<u64>,
    /// The address that it failed to access.
    pub address: Option<u64>,
    /// The words of whoever noticed, such as a panic message.
    pub message: &'a str,
}

/// What led to a capture. Later releases may add values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cause(pub u8);

impl Cause {
    /// Someone asked for it.
    pub const REQUEST: Self = Self(0);
    /// The program exited.
    pub const EXIT: Self = Self(1);
    /// A signal killed the program.
    pub const SIGNAL: Self = Self(2);
    /// A processor exception was fatal, as in an oops.
    pub const EXCEPTION: Self = Self(3);
    /// The software gave up.
    pub const PANIC: Self = Self(4);
    /// A watchdog fired.
    pub const WATCHDOG: Self = Self(5);
}

/// A part of a stream's trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Trace<'a> {
    /// The stream.
    pub stream: u32,
    /// The offset of the first byte from the stream's oldest.
    pub offset: u64,
    /// The packets or BTS records.
    #[serde(serialize_with = "in_one_piece")]
    pub bytes: &'a [u8],
}

/// The flow that the target decoded from one PSB to the next. It follows all that the stretch needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Digest {
    /// The stream.
    pub stream: u32,
    /// The offset of the PSB.
    pub start: u64,
    /// The offset of the next PSB, or the stream's size.
    pub end: u64,
    /// How many instructions the hash covers.
    pub instructions: u64,
    /// How many gaps it covers.
    pub gaps: u64,
    /// The [`FlowDigest`](super::FlowDigest).
    #[serde(with = "postcard::fixint::le")]
    pub hash: u64,
}

/// Where code is mapped. `None` means any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Scope {
    /// The process, for traces that do not state CR3.
    pub pid: Option<u32>,
    /// The address bits of CR3, as a PIP gives them.
    pub cr3: Option<u64>,
    /// Whether it is a guest's.
    pub non_root: Option<bool>,
    /// The guest's VMCS.
    pub vmcs: Option<u64>,
}

impl Scope {
    /// Everywhere.
    pub const ALL: Self = Self { pid: None, cr3: None, non_root: None, vmcs: None };

    /// One process.
    pub const fn process(pid: u32) -> Self {
        Self { pid: Some(pid), ..Self::ALL }
    }

    /// Whether it includes `space` in the process `pid`.
    pub fn contains(&self, pid: Option<u32>, space: &AddressSpace) -> bool {
        (self.pid.is_none() || self.pid == pid)
            && (self.cr3.is_none() || self.cr3 == space.cr3)
            && self.non_root.is_none_or(|non_root| non_root == space.non_root)
            && (self.vmcs.is_none() || self.vmcs == space.vmcs)
    }
}

/// Code bytes. Of those that hold at an address and a time, the one with the latest `from` counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Code<'a> {
    /// Where they are mapped.
    pub scope: Scope,
    /// The TSC from which they hold, or zero.
    pub from: u64,
    /// The TSC from which they no longer do.
    pub until: Option<u64>,
    /// The address of the first.
    pub address: u64,
    /// The code.
    #[serde(serialize_with = "in_one_piece")]
    pub bytes: &'a [u8],
}

/// A change to code that stayed mapped. It overrides the [`Code`] both before and after its time,
/// so that may have been read at any moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Patch<'a> {
    /// Where the code is mapped.
    pub scope: Scope,
    /// The TSC from which the new bytes hold.
    pub time: u64,
    /// The address of the first byte.
    pub address: u64,
    /// The bytes before.
    #[serde(serialize_with = "in_one_piece")]
    pub old: &'a [u8],
    /// The bytes after.
    #[serde(serialize_with = "in_one_piece")]
    pub new: &'a [u8],
}

/// The name of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Symbol<'a> {
    /// Where it is mapped.
    pub scope: Scope,
    /// The TSC from which it holds, or zero.
    pub from: u64,
    /// The address at which it runs.
    pub address: u64,
    /// Its size, or zero if unknown.
    pub size: u64,
    /// Its name, as the linker knows it.
    pub name: &'a str,
}

/// Where the code of a file was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Module<'a> {
    /// Where it is mapped.
    pub scope: Scope,
    /// The TSC from which it holds, or zero.
    pub from: u64,
    /// The TSC from which it no longer does.
    pub until: Option<u64>,
    /// The address of the mapping.
    pub address: u64,
    /// The size of the mapping.
    pub size: u64,
    /// The offset in the file of the mapping's first byte. Without one, as for a kernel, `address`
    /// is that of the file's `.text` section.
    pub file_offset: Option<u64>,
    /// The file's path, or a name such as `[vdso]`.
    pub path: &'a str,
    /// The file's build id, or nothing.
    #[serde(serialize_with = "in_one_piece")]
    pub build_id: &'a [u8],
}

/// A change of the thread that a processor's stream is the trace of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Switch {
    /// The stream.
    pub stream: u32,
    /// The TSC from which it holds.
    pub time: u64,
    /// The thread, or `None` if it is not known.
    pub thread: Option<Thread>,
}

/// What a thread was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ThreadName<'a> {
    /// The thread.
    pub thread: Thread,
    /// The TSC from which it holds, or zero.
    pub from: u64,
    /// The name.
    pub name: &'a str,
}

/// Where switches are made, so that the thread can change at the very instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SwitchAddress {
    /// The address of Linux's `__switch_to`, or of its like.
    pub address: u64,
}
