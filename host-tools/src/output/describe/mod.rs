//! The names and fields under which every format shows packets, events and gaps.
//!
//! Each function hands them to a closure, so that describing allocates nothing.

mod events;
mod packets;

use ptrail::buffer::Fault;
use ptrail::event;
use ptrail::flow::Reason;
use ptrail::x86::Class;

pub use events::event;
pub use packets::packet;

/// A key, which needs no escaping in any format, and its value.
pub type Field<'a> = (&'static str, Value<'a>);

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// The field is left out.
    Absent,
    /// Yes or no.
    Flag(bool),
    /// A quantity.
    Count(u64),
    /// A pattern of bits.
    Hex(u64),
    /// An address of code, which may have a symbol.
    Address(u64),
    /// Text without control characters.
    Text(&'a str),
}

/// An address that may be unknown.
pub fn address(address: Option<u64>) -> Value<'static> {
    address.map_or(Value::Absent, Value::Address)
}

fn count(value: impl Into<u64>) -> Value<'static> {
    Value::Count(value.into())
}

fn hex(value: impl Into<u64>) -> Value<'static> {
    Value::Hex(value.into())
}

/// The name of an instruction's class.
pub const fn class(class: Class) -> &'static str {
    match class {
        Class::Other => "other",
        Class::MovCr3 => "mov_cr3",
        Class::Vmptrld => "vmptrld",
        Class::Ptwrite => "ptwrite",
        Class::Jump => "jump",
        Class::Call => "call",
        Class::Conditional => "conditional",
        Class::Return => "return",
        Class::IndirectJump => "indirect_jump",
        Class::IndirectCall => "indirect_call",
        Class::FarJump => "far_jump",
        Class::FarCall => "far_call",
        Class::Interrupt => "interrupt",
        Class::Undefined => "undefined",
        Class::FarReturn => "far_return",
        Class::VmEntry => "vm_entry",
    }
}

/// Describes the reason for a gap.
pub fn reason<R>(reason: &Reason, show: impl FnOnce(&'static str, &[Field<'_>]) -> R) -> R {
    use ptrail::packet::Error::{Buffer, NoSync, Overwritten};
    match *reason {
        Reason::Overflow { resume } => show("overflow", &[("resume", address(resume))]),
        Reason::Trace(event::Error::Packet(NoSync)) => show("no_sync", &[]),
        Reason::Trace(event::Error::Packet(Overwritten)) => show("overwritten", &[]),
        Reason::Trace(event::Error::Packet(Buffer(fault))) => {
            let name = match fault {
                Fault::NotCaptured => "not_captured",
                Fault::BufferFull => "buffer_full",
                Fault::RecordsLost => "records_lost",
                Fault::BetweenSnapshots => "between_snapshots",
                _ => "unreadable_trace",
            };
            show(name, &[])
        }
        Reason::Trace(_) => show("damaged_trace", &[]),
        Reason::OutputStopped => show("output_stopped", &[]),
        Reason::OutputFailed => show("output_failed", &[]),
        Reason::MissingCode { address } => {
            show("missing_code", &[("address", Value::Address(address))])
        }
        Reason::InvalidInstruction => show("invalid_instruction", &[]),
        Reason::Mismatch { .. } => show("mismatch", &[]),
        Reason::ReturnNotTaken => show("return_not_taken", &[]),
        Reason::ReturnWithoutCall => show("return_without_call", &[]),
        Reason::Unreached { from } => show("unreached", &[("from", Value::Address(from))]),
        Reason::EndlessLoop => show("endless_loop", &[]),
    }
}
