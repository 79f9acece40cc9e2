//! Packets, and the payloads that events share with them.

use ptrail::packet::{Ip, Mwait, Packet, PowerEntry, PowerExit, Tnt, Trigger};

use super::Value::{Absent, Count, Flag, Hex, Text};
use super::{Field, address, count, hex};

/// Describes a packet. A compressed address is expanded with `last_ip`.
pub fn packet<R>(
    packet: &Packet,
    last_ip: u64,
    show: impl FnOnce(&'static str, &[Field<'_>]) -> R,
) -> R {
    let target =
        |ip: Ip| [("ip", address(ip.expand(last_ip))), ("bytes", Count(ip.form().size() as u64))];
    let bound = |has_ip| ("has_ip", Flag(has_ip));
    match *packet {
        Packet::Pad => show("pad", &[]),
        Packet::Tnt(tnt) => outcomes(tnt, |fields| show("tnt", fields)),
        Packet::LongTnt(tnt) => outcomes(tnt, |fields| show("tnt.long", fields)),
        Packet::Tip(ip) => show("tip", &target(ip)),
        Packet::TipPge(ip) => show("tip.pge", &target(ip)),
        Packet::TipPgd(ip) => show("tip.pgd", &target(ip)),
        Packet::Fup(ip) => show("fup", &target(ip)),
        Packet::ModeExec { long, default_32, interrupts } => show(
            "mode.exec",
            &[("cs_l", Flag(long)), ("cs_d", Flag(default_32)), ("if", Flag(interrupts))],
        ),
        Packet::ModeTsx { inside, aborted } => {
            show("mode.tsx", &[("inside", Flag(inside)), ("aborted", Flag(aborted))])
        }
        Packet::Pip { cr3, non_root } => show("pip", &paging(cr3, non_root)),
        Packet::Vmcs(vmcs) => show("vmcs", &[("address", Hex(vmcs))]),
        Packet::Tsc(tsc) => show("tsc", &[("value", Count(tsc))]),
        Packet::Tma { crystal, fast_counter } => {
            show("tma", &[("crystal", count(crystal)), ("fast_counter", count(fast_counter))])
        }
        Packet::CorruptTma => show("tma", &[("corrupt", Flag(true))]),
        Packet::Mtc(crystal) => show("mtc", &[("crystal", count(crystal))]),
        Packet::Cyc(cycles) => show("cyc", &[("cycles", Count(cycles))]),
        Packet::Cbr(ratio) => show("cbr", &[("ratio", count(ratio))]),
        Packet::Psb => show("psb", &[]),
        Packet::PsbEnd => show("psbend", &[]),
        Packet::Ovf => show("ovf", &[]),
        Packet::TraceStop => show("tracestop", &[]),
        Packet::Mnt(payload) => show("mnt", &[("payload", Hex(payload))]),
        Packet::Ptw { payload, size, has_ip } => {
            show("ptw", &[("payload", Hex(payload)), ("bytes", Count(size as u64)), bound(has_ip)])
        }
        Packet::ExStop { has_ip } => show("exstop", &[bound(has_ip)]),
        Packet::Mwait(operands) => show("mwait", &mwait(operands)),
        Packet::Pwre(entry) => show("pwre", &power_entry(entry)),
        Packet::Pwrx(exit) => show("pwrx", &power_exit(exit)),
        Packet::Bbp { kind, size } => {
            show("bbp", &[("block", count(kind)), ("bytes", Count(size as u64))])
        }
        Packet::Bip { id, value, size } => {
            show("bip", &[("id", count(id)), ("value", Hex(value)), ("bytes", Count(size as u64))])
        }
        Packet::Bep { has_ip } => show("bep", &[bound(has_ip)]),
        Packet::Cfe { kind, vector, has_ip } => {
            show("cfe", &[("event", count(kind)), ("vector", count(vector)), bound(has_ip)])
        }
        Packet::Evd { kind, value } => show("evd", &[("id", count(kind)), ("value", Hex(value))]),
        Packet::Trig { trigger: fired, has_ip } => {
            let [bits, instructions, multiple] = trigger(fired);
            show("trig", &[bits, instructions, multiple, bound(has_ip)])
        }
    }
}

/// `T` for taken and `N` for not taken, oldest first.
pub(super) fn outcomes<R>(tnt: Tnt, show: impl FnOnce(&[Field<'_>]) -> R) -> R {
    let mut letters = [0; 64];
    for (letter, taken) in letters.iter_mut().zip(tnt.outcomes()) {
        *letter = if taken { b'T' } else { b'N' };
    }
    let letters = str::from_utf8(&letters[..tnt.len() as usize]).expect("the letters are ASCII");
    show(&[("outcomes", Text(letters))])
}

pub(super) fn paging(cr3: u64, non_root: bool) -> [Field<'static>; 2] {
    [("cr3", Hex(cr3)), ("non_root", Flag(non_root))]
}

pub(super) fn mwait(mwait: Mwait) -> [Field<'static>; 2] {
    [("hints", hex(mwait.hints)), ("extensions", hex(mwait.extensions))]
}

pub(super) fn power_entry(entry: PowerEntry) -> [Field<'static>; 3] {
    [
        ("state", count(entry.state)),
        ("sub_state", count(entry.sub_state)),
        ("by_hardware", Flag(entry.by_hardware)),
    ]
}

pub(super) fn power_exit(exit: PowerExit) -> [Field<'static>; 5] {
    [
        ("last_state", count(exit.last_state)),
        ("deepest_state", count(exit.deepest_state)),
        ("by_interrupt", Flag(exit.by_interrupt)),
        ("by_store", Flag(exit.by_store)),
        ("by_hardware", Flag(exit.by_hardware)),
    ]
}

pub(super) fn trigger(trigger: Trigger) -> [Field<'static>; 3] {
    [
        ("triggers", hex(trigger.bits)),
        ("instructions", trigger.instructions.map_or(Absent, count)),
        ("multiple", Flag(trigger.multiple)),
    ]
}
