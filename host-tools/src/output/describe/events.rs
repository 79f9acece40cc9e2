//! Events.

use ptrail::event::{Control, Kind, Transaction};

use super::Value::{Absent, Count, Flag, Hex, Text};
use super::{Field, address, count, hex, packets};

/// Describes what happened at an event.
pub fn event<R>(kind: &Kind, show: impl FnOnce(&'static str, &[Field<'_>]) -> R) -> R {
    match *kind {
        Kind::Tnt(tnt) => packets::outcomes(tnt, |fields| show("tnt", fields)),
        Kind::Tip => show("tip", &[]),
        Kind::Overflow => show("overflow", &[]),
        Kind::Error(error) => show("error", &[("message", Text(&error.to_string()))]),
        Kind::Sync { cut_short } => show("sync", &[("cut_short", Flag(cut_short))]),
        Kind::Enabled { resumed } => show("enabled", &[("resumed", Flag(resumed))]),
        Kind::Disabled => show("disabled", &[]),
        Kind::AsyncDisabled { to } => show("async_disabled", &[("to", address(to))]),
        Kind::AsyncBranch { to } => show("async_branch", &[("to", address(to))]),
        Kind::Stop => show("stop", &[]),
        Kind::Mode(mode) => show("mode", &[("bits", count(mode.bits()))]),
        Kind::InterruptFlag(set) => show("interrupt_flag", &[("value", count(set))]),
        Kind::Paging { cr3, non_root } => show("paging", &packets::paging(cr3, non_root)),
        Kind::Vmcs(vmcs) => show("vmcs", &[("address", Hex(vmcs))]),
        Kind::Transaction(state) => {
            let state = match state {
                Transaction::Outside => "outside",
                Transaction::Inside => "inside",
                Transaction::Aborted => "aborted",
            };
            show("transaction", &[("state", Text(state))])
        }
        Kind::Mwait(operands) => show("mwait", &packets::mwait(operands)),
        Kind::ExecutionStop => show("execution_stop", &[]),
        Kind::PowerEntry(entry) => show("power_entry", &packets::power_entry(entry)),
        Kind::PowerExit(exit) => show("power_exit", &packets::power_exit(exit)),
        Kind::Ptwrite { payload, size } => {
            show("ptwrite", &[("payload", Hex(payload)), ("bytes", Count(size as u64))])
        }
        Kind::CoreRatio(ratio) => show("core_ratio", &[("ratio", count(ratio))]),
        Kind::Maintenance(payload) => show("maintenance", &[("payload", Hex(payload))]),
        Kind::PebsItem { block, id, value } => {
            show("pebs_item", &[("block", count(block)), ("id", count(id)), ("value", Hex(value))])
        }
        Kind::PebsEnd => show("pebs_end", &[]),
        Kind::Control(transfer) => control(transfer, show),
        Kind::Trigger(fired) => show("trigger", &packets::trigger(fired)),
        Kind::Tick => show("tick", &[]),
        Kind::ClockStep { from } => show("clock_step", &[("from", Count(from))]),
        Kind::ClockUnknown => show("clock_unknown", &[]),
    }
}

fn control<R>(control: Control, show: impl FnOnce(&'static str, &[Field<'_>]) -> R) -> R {
    let numbered = |vector: u8| ("vector", count(vector));
    match control {
        Control::Interrupt { vector, address } => {
            show("interrupt", &[numbered(vector), ("address", address.map_or(Absent, Hex))])
        }
        Control::InterruptReturn => show("interrupt_return", &[]),
        Control::Smi => show("smi", &[]),
        Control::Rsm => show("rsm", &[]),
        Control::Sipi { vector } => show("sipi", &[numbered(vector)]),
        Control::Init => show("init", &[]),
        Control::VmEntry => show("vm_entry", &[]),
        Control::VmExit { vector, reason, qualification } => show(
            "vm_exit",
            &[
                ("vector", vector.map_or(Absent, count)),
                ("reason", reason.map_or(Absent, hex)),
                ("qualification", qualification.map_or(Absent, Hex)),
            ],
        ),
        Control::Shutdown => show("shutdown", &[]),
        Control::UserInterrupt { vector } => show("user_interrupt", &[numbered(vector)]),
        Control::UserInterruptReturn => show("user_interrupt_return", &[]),
        Control::SoftwareInterrupt { vector } => show("software_interrupt", &[numbered(vector)]),
        Control::SystemCall => show("system_call", &[]),
    }
}
