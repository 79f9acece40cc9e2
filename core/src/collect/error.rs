//! Why tracing cannot be set up.

use core::fmt;

use crate::buffer::Fault;
use crate::cpu::Control;

/// Why tracing cannot be set up. Nothing that would have faulted was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// The processor has no PT.
    Absent,
    /// `TraceEn` is set already, so PT has another owner. No register was written.
    InUse,
    /// VMX is enabled, and this processor cannot trace in VMX operation.
    Vmx,
    /// These bits of `RTIT_CTL` are reserved, or ask for what the processor lacks.
    Control(Control),
    /// The processor cannot trace with `BranchEn` clear.
    BranchesRequired,
    /// Neither `OS` nor `User` is set, so nothing would be traced.
    NoLevel,
    /// The CR3 to match has one of bits 4:0 set.
    Cr3Match,
    /// The address range with this number is not canonical, or ends before it begins.
    AddressRange(u8),
    /// The processor lacks this kind of output.
    OutputKind,
    /// The output's address, size or position is one that the processor refuses.
    Output,
    /// The region with this index has a size or an address that the processor refuses.
    Region(usize),
    /// The table with this index has an address that the processor refuses.
    Table(usize),
    /// There is no region.
    NoRegions,
    /// There are fewer tables than [`tables_needed`](super::tables_needed).
    TooFewTables,
    /// The processor takes one region only, in a table that links to itself.
    OneRegionOnly,
    /// A ToPA entry is wrong.
    Chain(Fault),
    /// The recording is not paused: it was never started, runs, or was stopped for a crash.
    NotPaused,
    /// The hardware ended the recording, at a STOP or with an output error.
    Halted,
    /// The header was overwritten.
    Damaged,
    /// This processor's registers do not hold that recording.
    OtherRecording,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Absent => "the processor has no Intel PT",
            Self::InUse => "Intel PT is in use already",
            Self::Vmx => "VMX is enabled, and this processor cannot trace in VMX operation",
            Self::Control(bits) => {
                return write!(f, "the processor refuses bits {:#x} of RTIT_CTL", bits.bits());
            }
            Self::BranchesRequired => "this processor cannot trace without BranchEn",
            Self::NoLevel => "neither OS nor User is set, so nothing would be traced",
            Self::Cr3Match => "the CR3 to match has some of bits 4:0 set; leave out the PCID",
            Self::AddressRange(number) => {
                return write!(f, "address range {number} is reversed or not canonical");
            }
            Self::OutputKind => "the processor lacks this kind of output",
            Self::Output => "the processor refuses the output's address, size or position",
            Self::Region(index) => {
                return write!(
                    f,
                    "region {index} must be a power of two from 4 KiB to 128 MiB, \
                     aligned to its size, at a physical address other than 0"
                );
            }
            Self::Table(index) => {
                return write!(f, "table {index} must be a physical page other than page 0");
            }
            Self::NoRegions => "a ring needs at least one region",
            Self::TooFewTables => "the regions do not fit in the tables",
            Self::OneRegionOnly => "this processor takes one contiguous region only",
            Self::Chain(fault) => return fault.fmt(f),
            Self::NotPaused => "the recording is not paused",
            Self::Halted => "the hardware has ended the recording",
            Self::Damaged => "the recording's header was overwritten",
            Self::OtherRecording => "this processor's registers do not hold that recording",
        })
    }
}

impl core::error::Error for Error {}
