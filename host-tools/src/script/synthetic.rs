//! The words for what is neither an instruction nor a branch.

use std::fmt;

use super::places::Setting;
use super::sample::{Trouble, What};
use crate::output::Append;
use crate::perf_data::Session;

/// How wide the field `synth` is at least.
const WIDTH: usize = 34;

/// A number as C's `%#x` has it, which gives zero no prefix.
struct Hex(u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("0") } else { write!(f, "{:#x}", self.0) }
    }
}

/// The field `event`.
pub(super) const fn name(what: What) -> Option<&'static str> {
    Some(match what {
        What::Transaction => "transactions",
        What::Ptwrite { .. } => "ptwrite",
        What::Psb { .. } => "psb",
        What::CoreRatio(_) => "cbr",
        What::Mwait(_) => "mwait",
        What::PowerEntry(_) => "pwre",
        What::ExecutionStop { .. } => "exstop",
        What::PowerExit(_) => "pwrx",
        What::Step { .. } | What::Start { .. } | What::Error(_) => return None,
    })
}

/// The field `synth`.
pub(super) fn payload(what: What, session: &Session, out: &mut Vec<u8>) {
    let text = match what {
        What::Ptwrite { payload, has_ip } => {
            format!(" IP: {} payload: {} {} ", u8::from(has_ip), Hex(payload), letters(payload))
        }
        What::Psb { offset } => format!(" psb offs: {}", Hex(offset)),
        What::CoreRatio(ratio) => frequency(ratio.into(), session),
        What::Mwait(request) => {
            let [hints, extensions] =
                [request.hints & 0xff, request.extensions & 3].map(|bits| Hex(bits.into()));
            format!(" hints: {hints} extensions: {extensions} ")
        }
        What::PowerEntry(entry) => {
            let hardware = u8::from(entry.by_hardware);
            format!(" hw: {hardware} cstate: {} sub-cstate: {} ", entry.state, entry.sub_state)
        }
        What::ExecutionStop { has_ip } => format!(" IP: {} ", u8::from(has_ip)),
        What::PowerExit(exit) => {
            let causes = [(exit.by_interrupt, 1), (exit.by_store, 4), (exit.by_hardware, 8)];
            let reason = Hex(causes.iter().map(|&(set, bit)| u64::from(set) * bit).sum());
            let (deepest, last) = (exit.deepest_state, exit.last_state);
            format!(" deepest cstate: {deepest} last cstate: {last} wake reason: {reason} ")
        }
        What::Step { .. } | What::Start { .. } | What::Transaction | What::Error(_) => return,
    };
    out.text(&text).spaces(WIDTH.saturating_sub(text.len()));
}

/// A payload as text, if it is printable ASCII with NULs after it.
fn letters(payload: u64) -> String {
    let bytes = payload.to_le_bytes();
    let text = &bytes[..8 - payload.leading_zeros() as usize / 8];
    let is_text = text.iter().all(|byte| matches!(byte, b' '..=b'~'));
    text.iter().filter(|_| is_text).map(|&byte| char::from(byte)).collect()
}

fn frequency(ratio: u64, session: &Session) -> String {
    let nominal = u64::from(session.nominal_ratio);
    let step_khz = session.tsc_hz().checked_div(nominal).unwrap_or(0) / 1000;
    let mut text = format!(" cbr: {ratio:2} freq: {:4} MHz ", (ratio * step_khz + 500) / 1000);
    let permille = (1000 * ratio).checked_div(nominal);
    text.extend(permille.map(|permille| format!("({:3}%) ", (permille + 5) / 10)));
    text
}

/// The line of an error at `time` in nanoseconds, which has the same columns whatever the fields.
pub(super) fn error(trouble: Trouble, setting: &Setting, time: u64, ip: u64, out: &mut Vec<u8>) {
    out.text(" instruction trace error type 1 time ").decimal(time / 1_000_000_000);
    if time > 0 {
        out.display(format_args!(".{:09}", time % 1_000_000_000));
    }
    let thread = setting.thread;
    let [cpu, pid, tid] = [setting.cpu, thread.map(|it| it.pid), thread.map(|it| it.tid)]
        .map(|number| number.map_or(-1, |number| number as i32));
    let (ip, code, message) = (Hex(ip), trouble as u8, trouble.message());
    out.display(format_args!(" cpu {cpu} pid {pid} tid {tid} ip {ip} code {code}: {message}\n"));
}
