//! Event Trace: the CFE and EVD packets.

use super::machine::{Machine, Refusal, Wait};
use super::{Kind, Place};

/// What Event Trace says of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Control {
    /// An interrupt, exception or NMI, with the `address` of a page fault.
    Interrupt { vector: u8, address: Option<u64> },
    /// A return from one.
    InterruptReturn,
    /// A system-management interrupt.
    Smi,
    /// The return from one.
    Rsm,
    /// A start-up IPI.
    Sipi { vector: u8 },
    /// An INIT signal.
    Init,
    /// A VM entry.
    VmEntry,
    /// A VM exit, with the `vector` of an interrupt that caused it.
    VmExit { vector: Option<u8>, reason: Option<u32>, qualification: Option<u64> },
    /// A shutdown, as after a triple fault.
    Shutdown,
    /// A user interrupt.
    UserInterrupt { vector: u8 },
    /// The return from one.
    UserInterruptReturn,
    /// An `INT` instruction.
    SoftwareInterrupt { vector: u8 },
    /// A system call.
    SystemCall,
}

impl Control {
    /// Whether an instruction that completes causes it.
    const fn is_synchronous(self) -> bool {
        use Control::{InterruptReturn, Rsm, SystemCall, UserInterruptReturn, VmEntry};
        matches!(self, InterruptReturn | Rsm | VmEntry | UserInterruptReturn | SystemCall)
    }
}

/// The EVD packets that wait for their CFE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Details {
    address: Option<u64>,
    qualification: Option<u64>,
    reason: Option<u32>,
}

impl Details {
    pub const NONE: Self = Self { address: None, qualification: None, reason: None };

    pub const fn add(&mut self, kind: u8, value: u64) {
        match kind {
            0 => self.address = Some(value),
            1 => self.qualification = Some(value),
            2 => self.reason = Some(value as u32),
            _ => {}
        }
    }

    /// The event of a CFE, which takes the details that belong to it.
    fn describe(&mut self, kind: u8, vector: u8) -> Option<Control> {
        Some(match kind {
            1 => Control::Interrupt { vector, address: self.address.take() },
            2 => Control::InterruptReturn,
            3 => Control::Smi,
            4 => Control::Rsm,
            5 => Control::Sipi { vector },
            6 => Control::Init,
            7 => Control::VmEntry,
            8 | 9 => Control::VmExit {
                vector: (kind == 9).then_some(vector),
                reason: self.reason.take(),
                qualification: self.qualification.take(),
            },
            10 => Control::Shutdown,
            12 => Control::UserInterrupt { vector },
            13 => Control::UserInterruptReturn,
            14 => Control::SoftwareInterrupt { vector },
            15 => Control::SystemCall,
            _ => {
                *self = Self::NONE;
                return None;
            }
        })
    }
}

impl Machine {
    pub(super) fn control(&mut self, kind: u8, vector: u8, has_ip: bool) -> Result<(), Refusal> {
        let control = self.details.describe(kind, vector);
        if self.details != Details::NONE {
            return Err(Refusal::Misplaced);
        }
        let Some(control) = control else {
            if has_ip {
                self.await_fup(false);
            }
            return Ok(());
        };
        let kind = Kind::Control(control);
        if control.is_synchronous() {
            self.hold_for_fup(kind, Place::After, has_ip);
        } else if !has_ip && self.is_on() && !matches!(control, Control::Sipi { .. }) {
            // It shares the FUP of the transfer that it describes.
            self.hold(kind, None, Place::Before);
            self.wait = Wait::Source;
        } else {
            self.hold_for_fup(kind, Place::Before, has_ip);
        }
        Ok(())
    }
}
