//! `struct pt_event`

use ptrail::event::{self, Control, Kind, Place, Transaction};

use super::{bits, exec_mode, packet};

/// `enum pt_event_type`
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum EventType {
    #[default]
    Enabled,
    Disabled,
    AsyncDisabled,
    AsyncBranch,
    Paging,
    AsyncPaging,
    Overflow,
    ExecMode,
    Tsx,
    Stop,
    Vmcs,
    AsyncVmcs,
    ExecutionStop,
    Mwait,
    PowerEntry,
    PowerExit,
    Ptwrite,
    Tick,
    Cbr,
    Mnt,
    Tip,
    Tnt,
    InterruptFlag,
    Interrupt,
    Iret,
    Smi,
    Rsm,
    Sipi,
    Init,
    VmEntry,
    VmExit,
    Shutdown,
    UserInterrupt,
    Uiret,
}

const SUPPRESSED: u32 = 1;
const STATUS_UPDATE: u32 = 2;
const HAS_TIME: u32 = 4;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Event {
    pub kind: EventType,
    flags: u32,
    time: u64,
    lost_mtc: u32,
    lost_cyc: u32,
    reserved: [u64; 2],
    pub variant: [u64; 4],
}

/// A type, its variant, and whether the address that it has a flag for is missing.
type Parts = (EventType, [u64; 4], bool);

impl Event {
    /// `None` for an error, and for an event that libipt has no type for.
    #[inline(always)]
    pub fn new(event: &event::Event) -> Option<Self> {
        let (kind, variant, suppressed) = parts(event)?;
        let flags = bits([suppressed, event.status, event.time.is_some()]) as u32;
        Some(Self { kind, flags, time: event.time.unwrap_or(0), variant, ..Self::default() })
    }

    #[inline]
    pub fn time(&self) -> Option<u64> {
        (self.flags & HAS_TIME != 0).then_some(self.time)
    }

    /// Whether a PSB+ stated it.
    #[inline]
    pub const fn is_status(&self) -> bool {
        self.flags & STATUS_UPDATE != 0
    }

    /// Says of tracing that comes on that it goes on where it left off.
    pub const fn mark_resumed(&mut self) {
        self.variant[1] = 1;
    }

    /// Gives an event that has no address in the trace that of the instruction which caused it.
    pub const fn place_at(&mut self, ip: u64) {
        (self.variant[0], self.flags) = (ip, self.flags & !SUPPRESSED);
    }
}

#[inline(always)]
fn parts(event: &event::Event) -> Option<Parts> {
    use EventType as Type;
    let (ip, no_ip) = (event.ip.unwrap_or(0), event.ip.is_none());
    let placed = |kind, [first, second, third]: [u64; 3]| (kind, [first, second, third, 0], no_ip);
    let unplaced = |kind, first, second| (kind, [first, second, 0, 0], false);
    let by_instruction = event.place == Place::After;
    Some(match event.kind {
        Kind::Tnt(tnt) => unplaced(Type::Tnt, packet::outcomes(tnt), tnt.len().into()),
        Kind::Tip => placed(Type::Tip, [ip, 0, 0]),
        Kind::Overflow => placed(Type::Overflow, [ip, 0, 0]),
        Kind::Sync { .. } if !no_ip => placed(Type::Enabled, [ip, 0, 0]),
        Kind::Sync { cut_short: false } | Kind::Disabled => placed(Type::Disabled, [ip, 0, 0]),
        Kind::Enabled { resumed } => placed(Type::Enabled, [ip, resumed.into(), 0]),
        Kind::AsyncDisabled { to } => {
            (Type::AsyncDisabled, [ip, to.unwrap_or(0), 0, 0], to.is_none())
        }
        Kind::AsyncBranch { to } => unplaced(Type::AsyncBranch, ip, to?),
        Kind::Stop => unplaced(Type::Stop, 0, 0),
        Kind::Mode(mode) => placed(Type::ExecMode, [exec_mode(mode).into(), ip, 0]),
        Kind::InterruptFlag(flag) => placed(Type::InterruptFlag, [flag.into(), ip, 0]),
        Kind::Paging { cr3, non_root } if by_instruction => {
            unplaced(Type::Paging, cr3, non_root.into())
        }
        Kind::Paging { cr3, non_root } => placed(Type::AsyncPaging, [cr3, non_root.into(), ip]),
        Kind::Vmcs(base) if by_instruction => unplaced(Type::Vmcs, base, 0),
        Kind::Vmcs(base) => placed(Type::AsyncVmcs, [base, ip, 0]),
        Kind::Transaction(state) => {
            let state = bits([state == Transaction::Inside, state == Transaction::Aborted]);
            placed(Type::Tsx, [ip, state, 0])
        }
        Kind::Mwait(mwait) => placed(Type::Mwait, [ip, packet::mwait(mwait), 0]),
        Kind::ExecutionStop => placed(Type::ExecutionStop, [ip, 0, 0]),
        Kind::PowerEntry(entry) => unplaced(Type::PowerEntry, packet::power_entry(entry), 0),
        Kind::PowerExit(exit) => unplaced(Type::PowerExit, packet::power_exit(exit), 0),
        Kind::Ptwrite { payload, size } => placed(Type::Ptwrite, [ip, size as u64, payload]),
        Kind::CoreRatio(ratio) => unplaced(Type::Cbr, ratio.into(), 0),
        Kind::Maintenance(payload) => unplaced(Type::Mnt, payload, 0),
        Kind::Tick => placed(Type::Tick, [ip, 0, 0]),
        Kind::Control(control) => control_parts(control, ip, no_ip)?,
        _ => return None,
    })
}

#[cold]
fn control_parts(control: Control, ip: u64, no_ip: bool) -> Option<Parts> {
    use EventType as Type;
    let at_ip = |kind| (kind, [ip, 0, 0, 0], no_ip);
    Some(match control {
        Control::Interrupt { vector, address } => {
            let head = u64::from(address.is_some()) | u64::from(vector) << 8;
            (Type::Interrupt, [head, address.unwrap_or(0), ip, 0], no_ip)
        }
        Control::VmExit { vector, reason, qualification } => {
            let known = bits([vector.is_some(), reason.is_some(), qualification.is_some()]);
            let head = known | u64::from(vector.unwrap_or(0)) << 8;
            let reason = reason.unwrap_or(0).into();
            (Type::VmExit, [head, reason, qualification.unwrap_or(0), ip], no_ip)
        }
        Control::UserInterrupt { vector } => {
            (Type::UserInterrupt, [vector.into(), ip, 0, 0], no_ip)
        }
        Control::Sipi { vector } => (Type::Sipi, [vector.into(), 0, 0, 0], true),
        Control::Rsm => (Type::Rsm, [0; 4], true),
        Control::InterruptReturn => at_ip(Type::Iret),
        Control::Smi => at_ip(Type::Smi),
        Control::Init => at_ip(Type::Init),
        Control::VmEntry => at_ip(Type::VmEntry),
        Control::Shutdown => at_ip(Type::Shutdown),
        Control::UserInterruptReturn => at_ip(Type::Uiret),
        Control::SoftwareInterrupt { .. } | Control::SystemCall => return None,
    })
}
