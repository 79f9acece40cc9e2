//! What the calls answer.

use core::ffi::{CStr, c_char};

use ptrail::{capture, collect, flow};

/// What a call answers. Errors are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Outcome {
    /// The work is done.
    Ok = 0,
    /// The batch is full or the budget is spent. Call again.
    More = 1,
    /// The batch ends with an event. Call again.
    Event = 2,
    /// The batch ends with a gap in the history. Call again.
    Gap = 3,
    /// A pointer or a callback is null.
    Null = -1,
    /// A pointer is not aligned.
    Misaligned = -2,
    /// A buffer is too small.
    TooSmall = -3,
    /// A number is out of range.
    Invalid = -4,
    /// The handle did not come from the matching init, or has been through deinit.
    NotInitialized = -5,
    /// The call needs another to come first.
    OutOfOrder = -6,
    /// The write callback failed.
    WriteFailed = -7,
    /// The capture has reached its limit. It is sound, and can be finished.
    Full = -8,
    /// The processor has no PT.
    NoPt = -9,
    /// PT has another owner.
    InUse = -10,
    /// VMX is enabled, and this processor cannot trace in VMX operation.
    Vmx = -11,
    /// The processor would refuse the control bits or the CR3 to match.
    BadConfig = -12,
    /// An address range is reversed or not canonical, or the processor has too few.
    BadRange = -13,
    /// The processor would refuse a region, a table or their number.
    BadRing = -14,
    /// The recording is not paused.
    NotPaused = -15,
    /// The hardware has ended the recording, at a stop or with an error.
    Halted = -16,
    /// The header holds no recording, or none of this processor's.
    NoRecording = -17,
    /// The header was overwritten, or has another version.
    Damaged = -18,
    /// The processor has no BTS.
    NoBts = -19,
    /// The debug store has another owner.
    BtsInUse = -20,
}

/// A status as words, in a static string.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_status_text(status: i32) -> *const c_char {
    static TEXTS: [(Outcome, &CStr); 24] = [
        (Outcome::Ok, c"done"),
        (Outcome::More, c"there is more to do"),
        (Outcome::Event, c"an event"),
        (Outcome::Gap, c"a gap in the history"),
        (Outcome::Null, c"a pointer is null"),
        (Outcome::Misaligned, c"a pointer is not aligned"),
        (Outcome::TooSmall, c"the buffer is too small"),
        (Outcome::Invalid, c"a number is out of range"),
        (Outcome::NotInitialized, c"the handle is not initialised"),
        (Outcome::OutOfOrder, c"the call is out of order"),
        (Outcome::WriteFailed, c"the output failed"),
        (Outcome::Full, c"the capture has reached its size limit"),
        (Outcome::NoPt, c"the processor has no Intel PT"),
        (Outcome::InUse, c"Intel PT is in use already"),
        (Outcome::Vmx, c"VMX is enabled, and this processor cannot trace in VMX operation"),
        (Outcome::BadConfig, c"the processor would refuse the configuration"),
        (Outcome::BadRange, c"an address range is reversed, not canonical or one too many"),
        (Outcome::BadRing, c"the processor would refuse the ring's regions or tables"),
        (Outcome::NotPaused, c"the recording is not paused"),
        (Outcome::Halted, c"the hardware has ended the recording"),
        (Outcome::NoRecording, c"the header holds no such recording"),
        (Outcome::Damaged, c"the recording's header was overwritten"),
        (Outcome::NoBts, c"the processor has no BTS"),
        (Outcome::BtsInUse, c"the debug store is in use already"),
    ];
    let found = TEXTS.iter().find(|(known, _)| *known as i32 == status);
    found.map_or(c"unknown status", |(_, text)| text).as_ptr()
}

impl From<flow::ArenaTooSmall> for Outcome {
    fn from(_: flow::ArenaTooSmall) -> Self {
        Self::TooSmall
    }
}

impl From<capture::Error> for Outcome {
    fn from(error: capture::Error) -> Self {
        match error {
            capture::Error::Full => Self::Full,
            capture::Error::TooLong => Self::Invalid,
            capture::Error::Output(_) => Self::WriteFailed,
        }
    }
}

impl From<collect::Error> for Outcome {
    fn from(error: collect::Error) -> Self {
        use collect::Error::*;
        match error {
            Absent => Self::NoPt,
            InUse => Self::InUse,
            Vmx => Self::Vmx,
            Control(bits) if ptrail::cpu::Control::ADDR_CFG.contains(bits) => Self::BadRange,
            Control(_) | BranchesRequired | NoLevel | Cr3Match => Self::BadConfig,
            AddressRange(_) => Self::BadRange,
            OutputKind | Output | Region(_) | Table(_) | NoRegions | TooFewTables
            | OneRegionOnly | Chain(_) => Self::BadRing,
            NotPaused => Self::NotPaused,
            Halted => Self::Halted,
            Damaged => Self::Damaged,
            OtherRecording => Self::NoRecording,
        }
    }
}

impl From<collect::HeaderError> for Outcome {
    fn from(error: collect::HeaderError) -> Self {
        if error == collect::HeaderError::Absent { Self::NoRecording } else { Self::Damaged }
    }
}
