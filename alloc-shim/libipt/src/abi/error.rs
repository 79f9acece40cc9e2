//! `enum pt_error_code`

use core::ffi::{CStr, c_char, c_int, c_uint};

use ptrail::flow::Reason;
use ptrail::{event, packet};

/// A negated code, as functions return it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(pub c_int);

pub type Result<T = c_int> = core::result::Result<T, Error>;

impl Error {
    pub const INVALID: Self = Self(-2);
    pub const NO_SYNC: Self = Self(-3);
    pub const BAD_OPCODE: Self = Self(-4);
    pub const BAD_PACKET: Self = Self(-5);
    pub const BAD_CONTEXT: Self = Self(-6);
    pub const END: Self = Self(-7);
    pub const BAD_QUERY: Self = Self(-8);
    pub const NO_MEMORY: Self = Self(-9);
    pub const NO_CODE: Self = Self(-13);
    pub const BAD_INSTRUCTION: Self = Self(-14);
    pub const NO_TIME: Self = Self(-15);
    pub const NO_RATIO: Self = Self(-16);
    pub const BAD_IMAGE: Self = Self(-17);
    pub const BAD_LOCK: Self = Self(-18);
    pub const NO_CALL: Self = Self(-20);
    pub const BAD_RETURN: Self = Self(-21);
    pub const BAD_STATUS: Self = Self(-22);
    pub const NOT_ENABLED: Self = Self(-23);
    pub const OVERFLOW: Self = Self(-25);
    #[cfg(not(target_os = "none"))]
    pub const BAD_FILE: Self = Self(-26);
    pub const BAD_CPU: Self = Self(-27);
}

impl From<packet::Error> for Error {
    fn from(error: packet::Error) -> Self {
        match error {
            packet::Error::UnknownOpcode => Self::BAD_OPCODE,
            packet::Error::BadPayload => Self::BAD_PACKET,
            packet::Error::Truncated => Self::END,
            _ => Self::NO_SYNC,
        }
    }
}

impl From<event::Error> for Error {
    fn from(error: event::Error) -> Self {
        match error {
            event::Error::Packet(error) => error.into(),
            event::Error::Contradiction => Self::BAD_STATUS,
            _ => Self::BAD_CONTEXT,
        }
    }
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Overflow { .. } => Self::OVERFLOW,
            Reason::Trace(error) => error.into(),
            Reason::MissingCode { .. } => Self::NO_CODE,
            Reason::InvalidInstruction => Self::BAD_INSTRUCTION,
            Reason::ReturnNotTaken => Self::BAD_RETURN,
            Reason::ReturnWithoutCall => Self::NO_CALL,
            _ => Self::BAD_QUERY,
        }
    }
}

/// Programs show these to users and match on them, so they are part of the interface.
const MESSAGES: [&CStr; 28] = [
    c"OK",
    c"internal error",
    c"invalid argument",
    c"decoder out of sync",
    c"unknown opcode",
    c"unknown packet",
    c"unexpected packet context",
    c"reached end of trace stream",
    c"trace stream does not match query",
    c"out of memory",
    c"bad configuration",
    c"no ip",
    c"ip has been suppressed",
    c"no memory mapped at this address",
    c"unknown instruction",
    c"no timing information",
    c"no core:bus ratio",
    c"bad image",
    c"locking error",
    c"not supported",
    c"compressed return without call",
    c"bad compressed return",
    c"bad status update",
    c"expected tracing enabled event",
    c"event ignored",
    c"overflow",
    c"bad file",
    c"unknown cpu",
];

#[unsafe(no_mangle)]
extern "C" fn pt_errstr(code: c_uint) -> *const c_char {
    MESSAGES.get(code as usize).unwrap_or(&c"internal error.").as_ptr()
}
