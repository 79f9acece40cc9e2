//! The decoder's items to records.

use super::guests::HostClock;
use super::{Guest, Record, Site, Unit, What};
use crate::cpu::AddressSpace;
use crate::event::{Control, Event, Kind};
use crate::flow::{Block, Detail, Gap, Reason};

/// Follows the situation, and builds each record in place to keep it off the stack. Each method
/// that returns `true` has left a new one in `record`.
#[derive(Clone, Debug)]
pub(super) struct Narrator<'a> {
    pub record: Record,
    unit: Unit,
    clock: HostClock<'a>,
    /// The current VMCS, which counts only in a guest.
    vmcs: Option<u64>,
    /// Whether Event Trace has already told of the VM entry or exit that is under way.
    announced: bool,
}

impl<'a> Narrator<'a> {
    pub const fn new(unit: Unit, guests: &'a [Guest]) -> Self {
        let clock = HostClock::new(guests);
        Self { record: Record::BLANK, unit, clock, vmcs: None, announced: false }
    }

    /// Starts afresh, in the address space that the decoder assumes.
    pub const fn begin(&mut self, space: &AddressSpace) {
        self.record = Record::BLANK;
        (self.record.space, self.vmcs, self.announced) = (*space, space.vmcs, false);
    }

    /// Tells the part of `block` with this index.
    #[inline(never)]
    pub fn block(&mut self, index: usize, block: &Block, detail: &Detail<'_>) -> bool {
        if index == 0 {
            (self.record.space, self.record.mode) = (*detail.space, block.mode);
            self.announced = false;
            self.set_time(detail.time, false);
        }
        let part = self.unit.part(index, block, detail.instructions.clone());
        part.map(|what| self.record.what = what).is_some()
    }

    pub fn gap(&mut self, gap: &Gap) {
        self.set_time(gap.time, false);
        self.announced = false;
        self.record.what = match (self.unit, gap.reason, gap.ip) {
            (Unit::Trail, Reason::MissingCode { .. }, Some(ip)) => What::Seen(ip),
            _ => What::Gap(*gap),
        };
    }

    #[inline(never)]
    pub fn event(&mut self, event: &Event) -> bool {
        let (was_guest, before) = (self.record.space.non_root, self.clock.last());
        self.note_situation(&event.kind);
        self.set_time(event.time, event.status);
        let (ip, site, vmcs) = (event.ip, Site::Plain, self.vmcs);
        self.record.what = match (event.kind, ip) {
            (Kind::ClockStep { .. }, _) if self.clock.last() < before => {
                What::Event { kind: Kind::ClockStep { from: before }, ip }
            }
            _ if event.status => return false,
            (Kind::AsyncBranch { to }, Some(at)) => What::Interrupt { at, to, traced: true, site },
            (Kind::AsyncDisabled { to }, Some(at)) => {
                What::Interrupt { at, to, traced: false, site }
            }
            (Kind::Control(Control::VmEntry), _) => {
                self.announced = true;
                What::VmEntry { vmcs }
            }
            (Kind::Control(Control::VmExit { reason, qualification, .. }), _) => {
                self.announced = true;
                What::VmExit { reason, qualification }
            }
            (Kind::Paging { non_root, .. }, _) if non_root != was_guest => {
                if core::mem::take(&mut self.announced) {
                    return false;
                } else if non_root {
                    What::VmEntry { vmcs }
                } else {
                    What::VmExit { reason: None, qualification: None }
                }
            }
            // Whether it resumed depends on how far back the decode began.
            (Kind::Enabled { .. }, _) => What::Event { kind: Kind::Enabled { resumed: false }, ip },
            (kind, _) if bears_on_flow(&kind) => What::Event { kind, ip },
            _ => return false,
        };
        true
    }

    /// Tells of the address at which the trace ended, if no gap came to do so.
    pub fn end(&mut self, ip: u64) -> bool {
        let untold = matches!(self.record.what, What::Seen(last) if last != ip);
        if untold {
            self.record.what = What::Seen(ip);
        }
        untold
    }

    fn note_situation(&mut self, kind: &Kind) {
        let space = &mut self.record.space;
        match *kind {
            Kind::Mode(mode) => self.record.mode = mode,
            Kind::Paging { cr3, non_root } => (space.cr3, space.non_root) = (Some(cr3), non_root),
            Kind::Vmcs(vmcs) => self.vmcs = Some(vmcs),
            _ => return,
        }
        space.vmcs = self.vmcs.filter(|_| space.non_root);
    }

    fn set_time(&mut self, time: Option<u64>, stated: bool) {
        self.record.time = time.map(|time| self.clock.convert(time, &self.record.space, stated));
    }
}

const fn bears_on_flow(kind: &Kind) -> bool {
    use Kind::{Control, Disabled, Mwait, Paging, PowerExit, Ptwrite, Stop, Transaction};
    matches!(
        kind,
        Disabled
            | Stop
            | Paging { .. }
            | Transaction(_)
            | Mwait(_)
            | PowerExit(_)
            | Ptwrite { .. }
            | Control(_)
    )
}
