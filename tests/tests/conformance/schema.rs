//! Our packets, events, instructions and errors in the vectors' schema.

use ptrail::event::{self, Control, Event, Kind, Place, Transaction};
use ptrail::flow::Reason;
use ptrail::packet::{self, Ip, Packet, PowerEntry, PowerExit, Tnt};
use ptrail::x86::Class;
use serde_json::{Value, json};

pub fn hex(value: impl Into<Option<u64>>) -> Value {
    value.into().map_or(Value::Null, |value| format!("{value:#x}").into())
}

pub fn merge(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn bits(tnt: Tnt) -> Value {
    json!({"bits": tnt.outcomes().map(|taken| if taken { '1' } else { '0' }).collect::<String>()})
}

fn compressed(ip: Ip) -> Value {
    json!({"ipc": ip.form() as u8, "payload": hex(ip.expand(0).map(|_| ip.payload()))})
}

fn entry(entry: PowerEntry) -> Value {
    json!({"state": entry.state, "sub_state": entry.sub_state, "hw": entry.by_hardware})
}

fn exit(exit: PowerExit) -> Value {
    json!({
        "last": exit.last_state, "deepest": exit.deepest_state,
        "interrupt": exit.by_interrupt, "store": exit.by_store, "autonomous": exit.by_hardware,
    })
}

pub fn packet(packet: Packet) -> Value {
    let (kind, fields) = match packet {
        Packet::Pad => ("pad", json!({})),
        Packet::Psb => ("psb", json!({})),
        Packet::PsbEnd => ("psbend", json!({})),
        Packet::Ovf => ("ovf", json!({})),
        Packet::TraceStop => ("stop", json!({})),
        Packet::CorruptTma => ("invalid", json!({})),
        Packet::Tnt(tnt) => ("tnt_8", bits(tnt)),
        Packet::LongTnt(tnt) => ("tnt_64", bits(tnt)),
        Packet::Tip(ip) => ("tip", compressed(ip)),
        Packet::TipPge(ip) => ("tip_pge", compressed(ip)),
        Packet::TipPgd(ip) => ("tip_pgd", compressed(ip)),
        Packet::Fup(ip) => ("fup", compressed(ip)),
        Packet::ModeExec { long, default_32, interrupts } => {
            ("mode_exec", json!({"csl": long, "csd": default_32, "iflag": interrupts}))
        }
        Packet::ModeTsx { inside, aborted } => {
            ("mode_tsx", json!({"intx": inside, "abrt": aborted}))
        }
        Packet::Pip { cr3, non_root } => ("pip", json!({"cr3": hex(cr3), "nr": non_root})),
        Packet::Vmcs(base) => ("vmcs", json!({"base": hex(base)})),
        Packet::Tsc(tsc) => ("tsc", json!({"tsc": hex(tsc)})),
        Packet::Tma { crystal, fast_counter } => {
            ("tma", json!({"ctc": crystal, "fc": fast_counter}))
        }
        Packet::Mtc(ctc) => ("mtc", json!({"ctc": ctc})),
        Packet::Cyc(cycles) => ("cyc", json!({"value": hex(cycles)})),
        Packet::Cbr(ratio) => ("cbr", json!({"ratio": ratio})),
        Packet::Mnt(payload) => ("mnt", json!({"payload": hex(payload)})),
        Packet::Ptw { payload, size, has_ip } => {
            ("ptw", json!({"plc": size as u8 / 8, "payload": hex(payload), "ip": has_ip}))
        }
        Packet::ExStop { has_ip } => ("exstop", json!({"ip": has_ip})),
        Packet::Mwait(mwait) => ("mwait", json!({"hints": mwait.hints, "ext": mwait.extensions})),
        Packet::Pwre(power) => ("pwre", entry(power)),
        Packet::Pwrx(power) => ("pwrx", exit(power)),
        Packet::Cfe { kind, vector, has_ip } => {
            ("cfe", json!({"cfe_type": kind, "vector": vector, "ip": has_ip}))
        }
        Packet::Evd { kind, value } => ("evd", json!({"evd_type": kind, "payload": hex(value)})),
        Packet::Trig { trigger: t, has_ip } => (
            "trig",
            json!({"trbv": t.bits, "icnt": t.instructions, "mult": t.multiple, "ip": has_ip}),
        ),
        Packet::Bbp { .. } | Packet::Bip { .. } | Packet::Bep { .. } => ("pebs", json!({})),
    };
    merge(json!({"type": "packet", "kind": kind}), fields)
}

fn control(control: Control) -> (&'static str, Value) {
    match control {
        Control::Interrupt { vector, address } => {
            ("interrupt", json!({"vector": vector, "cr2": hex(address)}))
        }
        Control::VmExit { vector, reason, qualification } => {
            let reason = hex(reason.map(u64::from));
            ("vmexit", json!({"vector": vector, "vmxr": reason, "vmxq": hex(qualification)}))
        }
        Control::Sipi { vector } => ("sipi", json!({"vector": vector})),
        Control::UserInterrupt { vector } => ("uintr", json!({"vector": vector})),
        Control::SoftwareInterrupt { vector } => ("swintr", json!({"vector": vector})),
        Control::InterruptReturn => ("iret", json!({})),
        Control::Smi => ("smi", json!({})),
        Control::Rsm => ("rsm", json!({})),
        Control::Init => ("init", json!({})),
        Control::VmEntry => ("vmentry", json!({})),
        Control::Shutdown => ("shutdown", json!({})),
        Control::UserInterruptReturn => ("uiret", json!({})),
        Control::SystemCall => ("syscall", json!({})),
    }
}

/// `None` for the one event that libipt has no counterpart of.
pub fn event(event: &Event) -> Option<Value> {
    let (ip, by_instruction) = (hex(event.ip), event.place == Place::After);
    let (kind, fields) = match event.kind {
        Kind::ClockUnknown => return None,
        Kind::Error(cause) => return Some(error(Reason::Trace(cause))),
        Kind::ClockStep { .. } | Kind::PebsItem { .. } | Kind::PebsEnd => ("unexpected", json!({})),
        Kind::Tnt(tnt) => ("tnt", bits(tnt)),
        Kind::Tip => ("tip", json!({})),
        Kind::Overflow => ("overflow", json!({})),
        Kind::Sync { .. } => (if event.ip.is_some() { "enabled" } else { "disabled" }, json!({})),
        Kind::Enabled { resumed } => ("enabled", json!({"resumed": resumed})),
        Kind::Disabled => ("disabled", json!({})),
        Kind::AsyncDisabled { to } => ("async_disabled", json!({"at": ip, "ip": hex(to)})),
        Kind::AsyncBranch { to } => {
            ("async_branch", json!({"from": ip, "to": hex(to), "ip": null}))
        }
        Kind::Stop => ("stop", json!({})),
        Kind::Mode(mode) => ("exec_mode", json!({"mode": mode.bits()})),
        Kind::InterruptFlag(flag) => ("iflags", json!({"iflag": flag})),
        Kind::Paging { cr3, non_root } => {
            let kind = if by_instruction { "paging" } else { "async_paging" };
            (kind, json!({"cr3": hex(cr3), "non_root": non_root}))
        }
        Kind::Vmcs(base) => {
            (if by_instruction { "vmcs" } else { "async_vmcs" }, json!({"base": hex(base)}))
        }
        Kind::Transaction(state) => {
            let (inside, aborted) = (state == Transaction::Inside, state == Transaction::Aborted);
            ("tsx", json!({"speculative": inside, "aborted": aborted}))
        }
        Kind::Mwait(mwait) => ("mwait", json!({"hints": mwait.hints, "ext": mwait.extensions})),
        Kind::ExecutionStop => ("exstop", json!({})),
        Kind::PowerEntry(power) => ("pwre", entry(power)),
        Kind::PowerExit(power) => ("pwrx", exit(power)),
        Kind::Ptwrite { payload, size } => {
            ("ptwrite", json!({"size": size as u8, "payload": hex(payload)}))
        }
        Kind::CoreRatio(ratio) => ("cbr", json!({"ratio": ratio})),
        Kind::Maintenance(payload) => ("mnt", json!({"payload": hex(payload)})),
        Kind::Control(what) => control(what),
        Kind::Trigger(t) => {
            // libipt gives a trigger that is yet to be counted off the address zero.
            let ip = if by_instruction { hex(0) } else { ip.clone() };
            let count = t.instructions.unwrap_or(0);
            ("trig", json!({"ip": ip, "trbv": t.bits, "icnt": count, "mult": t.multiple}))
        }
        Kind::Tick => ("tick", json!({})),
    };
    let common = json!({
        "type": "event", "kind": kind, "ip": ip, "status_update": event.status, "tsc": hex(event.time),
    });
    Some(merge(common, fields))
}

pub fn error(reason: Reason) -> Value {
    use event::Error::{Contradiction, DamagedPsb, Misplaced, Packet, TracingOff};
    let name = match reason {
        Reason::Trace(Packet(packet::Error::UnknownOpcode)) => "pte_bad_opc",
        Reason::Trace(Packet(packet::Error::BadPayload)) => "pte_bad_packet",
        Reason::Trace(TracingOff | Misplaced | DamagedPsb) => "pte_bad_context",
        Reason::Trace(Contradiction) => "pte_bad_status_update",
        Reason::MissingCode { .. } => "pte_nomap",
        Reason::Mismatch { .. } => "pte_bad_query",
        other => return json!({"type": "error", "error": other.to_string()}),
    };
    json!({"type": "error", "error": name})
}

pub fn class(class: Class) -> &'static str {
    match class {
        Class::Other | Class::MovCr3 | Class::Vmptrld | Class::Undefined => "other",
        Class::Ptwrite => "ptwrite",
        Class::Jump | Class::IndirectJump => "jump",
        Class::Call | Class::IndirectCall => "call",
        Class::Conditional => "cond_jump",
        Class::Return => "return",
        Class::FarJump => "far_jump",
        Class::FarCall | Class::Interrupt => "far_call",
        Class::FarReturn | Class::VmEntry => "far_return",
    }
}
