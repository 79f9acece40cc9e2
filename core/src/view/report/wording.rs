//! What a report says of each record.

use core::fmt::{Display, Result};

use super::Role;
use super::pen::Pen;
use crate::cpu::AddressSpace;
use crate::event::{Control, Kind, Transaction};
use crate::flow::Gap;
use crate::view::{Record, Site, What};
use crate::x86::Class;

/// The word for an instruction of this class.
pub(super) const fn verb(class: Class) -> &'static str {
    match class {
        Class::Call | Class::IndirectCall => "call",
        Class::Jump | Class::IndirectJump => "jump",
        Class::Conditional => "branch",
        Class::Return => "return",
        Class::FarJump => "far jump",
        Class::FarCall => "far call",
        Class::FarReturn => "far ret",
        Class::Interrupt => "int",
        Class::VmEntry => "vm enter",
        Class::Other | Class::MovCr3 | Class::Vmptrld | Class::Ptwrite | Class::Undefined => "run",
    }
}

impl Pen<'_, '_> {
    /// Writes a record. An interrupt is called a fault if it `is_fault`.
    pub(super) fn record(&mut self, record: &Record, is_fault: bool) -> Result {
        let space = &record.space;
        match &record.what {
            What::Branch(branch) => {
                self.verb(Role::Plain, verb(branch.class))?;
                self.address("", space, branch.from)?;
                self.target(space, branch.to)?;
                self.doubts(branch.speculative, branch.inferred)
            }
            What::Block(block) => {
                self.verb(Role::Plain, "block")?;
                self.address("", space, block.ip)?;
                self.address(" .. ", space, block.last_ip)?;
                self.decimal(", count ", block.count.into())?;
                self.doubts(block.speculative, block.inferred)
            }
            What::Instruction { instruction, speculative, inferred } => {
                self.verb(Role::Plain, verb(instruction.class))?;
                self.address("", space, instruction.ip)?;
                self.instruction(space, record.mode, instruction.ip)?;
                self.doubts(*speculative, *inferred)
            }
            What::Seen(ip) => {
                self.verb(Role::Event, "seen")?;
                self.address("", space, *ip)?;
                self.text(" (no code to follow)")
            }
            What::Interrupt { at, to, traced, site } => {
                match (is_fault, traced) {
                    (true, _) => self.verb(Role::Alarm, "FAULT"),
                    (false, true) => self.verb(Role::Event, "interrupt"),
                    (false, false) => self.verb(Role::Event, "trace off"),
                }?;
                self.address("", space, *at)?;
                self.instruction(space, record.mode, *at)?;
                self.text(match site {
                    Site::Plain => " (not completed)",
                    Site::NoCode => " (not completed: no code there)",
                    Site::SilentLoop => " (not completed: in a loop of unknown count)",
                })?;
                if *traced || to.is_some() { self.target(space, *to) } else { Ok(()) }
            }
            What::Spin(ip) => {
                self.verb(Role::Alarm, "spin")?;
                self.address("", space, *ip)?;
                self.text(" (a loop of unknown count)")
            }
            What::Repeat { records, times } => {
                self.verb(Role::Event, "loop")?;
                match records {
                    1 => self.decimal("the last entry ran ", *times),
                    _ => {
                        self.decimal("the last ", *records as u64)?;
                        self.decimal(" entries ran ", *times)
                    }
                }?;
                self.text(" times")
            }
            What::VmEntry { vmcs } => {
                self.verb(Role::Event, "guest")?;
                self.text("VM entry")?;
                self.detail(", VMCS ", *vmcs)
            }
            What::VmExit { reason, qualification } => {
                self.verb(Role::Event, "host")?;
                self.text("VM exit")?;
                self.detail(", reason ", reason.map(u64::from))?;
                self.detail(", qualification ", *qualification)
            }
            What::Event { kind, ip } => {
                self.event(kind)?;
                let joint = if matches!(kind, Kind::Disabled) { " on the way to " } else { " at " };
                ip.map_or(Ok(()), |ip| self.address(joint, space, ip))
            }
            What::Gap(gap) => self.gap(space, gap),
        }
    }

    #[inline(never)]
    pub(super) fn gap(&mut self, space: &AddressSpace, gap: &Gap) -> Result {
        self.verb(Role::Alarm, "GAP")?;
        gap.reason.fmt(self.out)?;
        if let Some(ip) = gap.ip {
            self.address(", last at ", space, ip)?;
        }
        self.hex(" (offset ", gap.offset)?;
        self.decimal(", ", gap.skipped)?;
        self.text(" bytes skipped)")
    }

    #[inline(never)]
    fn event(&mut self, kind: &Kind) -> Result {
        self.verb(Role::Event, "event")?;
        let text = match *kind {
            Kind::Enabled { .. } => "tracing on",
            Kind::Disabled => "tracing off",
            Kind::Stop => "tracing stopped for good",
            Kind::Paging { cr3, .. } => return self.hex("CR3 ", cr3),
            Kind::Transaction(Transaction::Inside) => "transaction begun",
            Kind::Transaction(Transaction::Outside) => "transaction committed",
            Kind::Transaction(Transaction::Aborted) => "transaction aborted",
            Kind::Mwait(_) => "MWAIT",
            Kind::PowerExit(_) => "woke up",
            Kind::Ptwrite { payload, .. } => return self.hex("PTWRITE ", payload),
            Kind::ClockStep { from } => return self.hex("time stepped back from ", from),
            Kind::Control(Control::Interrupt { vector, address }) => {
                self.decimal("vector ", vector.into())?;
                return self.detail(", address ", address);
            }
            Kind::Control(Control::SoftwareInterrupt { vector }) => {
                return self.hex("INT ", vector.into());
            }
            Kind::Control(Control::UserInterrupt { vector }) => {
                return self.decimal("user interrupt ", vector.into());
            }
            Kind::Control(Control::Sipi { vector }) => return self.hex("SIPI ", vector.into()),
            Kind::Control(Control::InterruptReturn) => "IRET",
            Kind::Control(Control::UserInterruptReturn) => "UIRET",
            Kind::Control(Control::Smi) => "SMI",
            Kind::Control(Control::Rsm) => "RSM",
            Kind::Control(Control::Init) => "INIT",
            Kind::Control(Control::Shutdown) => "shutdown",
            Kind::Control(Control::SystemCall) => "system call",
            _ => "other",
        };
        self.text(text)
    }

    fn detail(&mut self, label: &str, value: Option<u64>) -> Result {
        value.map_or(Ok(()), |value| self.hex(label, value))
    }

    fn doubts(&mut self, speculative: bool, inferred: bool) -> Result {
        self.text(if speculative { " (in a transaction)" } else { "" })?;
        self.text(if inferred { " (inferred)" } else { "" })
    }
}
