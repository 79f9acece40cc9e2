//! The situation that packets state, and the PSB+ that states all of it.

use super::doubt::Doubt;
use super::machine::{Machine, Refusal, Tracing, Wait};
use super::{Error, Kind, Place, Transaction};
use crate::cpu::Mode;
use crate::packet::Packet;

/// The processor's situation, each part of which may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Situation {
    pub mode: Option<Mode>,
    pub interrupts: Option<bool>,
    pub transaction: Option<Transaction>,
    pub core_ratio: Option<u8>,
    pub paging: Option<(u64, bool)>,
    pub vmcs: Option<u64>,
    /// The FUP and the MNT of a PSB+.
    ip: Option<u64>,
    maintenance: Option<u64>,
}

impl Situation {
    pub const UNKNOWN: Self = Self {
        mode: None,
        interrupts: None,
        transaction: None,
        core_ratio: None,
        paging: None,
        vmcs: None,
        ip: None,
        maintenance: None,
    };
}

/// What the last whole PSB+ rules out by saying nothing of it. Otherwise one false PIP or MODE.TSX
/// would hold for the rest of a trace that has no true ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Omissions {
    /// No transaction is open.
    pub transaction: bool,
    /// The trace never gives CR3.
    pub paging: bool,
}

impl Omissions {
    pub const NONE: Self = Self { transaction: false, paging: false };
}

pub(super) const fn mode(long: bool, default_32: bool) -> Result<Mode, Refusal> {
    match (long, default_32) {
        (true, false) => Ok(Mode::Bits64),
        (false, true) => Ok(Mode::Bits32),
        (false, false) => Ok(Mode::Bits16),
        (true, true) => Err(Refusal::BadPayload),
    }
}

pub(super) const fn transaction(inside: bool, aborted: bool) -> Result<Transaction, Refusal> {
    match (inside, aborted) {
        (false, false) => Ok(Transaction::Outside),
        (true, false) => Ok(Transaction::Inside),
        (false, true) => Ok(Transaction::Aborted),
        (true, true) => Err(Refusal::BadPayload),
    }
}

/// Makes a stated value the known one, and gives it back if it is news or `always` wanted.
#[inline]
fn news<T: Copy + PartialEq>(
    stated: &mut Option<T>,
    known: &mut Option<T>,
    always: bool,
) -> Option<T> {
    let value = stated.take()?;
    (known.replace(value) != Some(value) || always).then_some(value)
}

impl Machine {
    #[inline(never)]
    pub(super) fn begin_psb(&mut self) {
        self.clock.psb();
        (self.wait, self.stated, self.last_ip) = (Wait::PsbEnd, Situation::UNKNOWN, 0);
    }

    #[inline(always)]
    pub(super) fn take_in_psb(&mut self, packet: &Packet) -> Result<(), Refusal> {
        match *packet {
            Packet::Fup(ip) => self.stated.ip = self.expand(ip),
            Packet::ModeExec { long, default_32, interrupts } => {
                let mode = mode(long, default_32)?;
                // While tracing is on, the mode changes only at a TIP.
                let in_step = self.is_on() && self.doubt == Doubt::None;
                let before = self.stated.mode.or(self.known.mode.filter(|_| in_step));
                if before.is_some_and(|before| before != mode) {
                    if !self.trusts_psb || self.stated.mode.is_some() {
                        return Err(Refusal::Contradiction);
                    }
                    self.hold(Kind::Error(Error::Contradiction), None, Place::Here);
                }
                (self.stated.mode, self.stated.interrupts) = (Some(mode), Some(interrupts));
            }
            Packet::ModeTsx { inside, aborted } => {
                self.stated.transaction = Some(transaction(inside, aborted)?);
            }
            Packet::Pip { cr3, non_root } => self.stated.paging = Some((cr3, non_root)),
            Packet::Vmcs(vmcs) => self.stated.vmcs = Some(vmcs),
            Packet::Cbr(ratio) => {
                self.clock.core_ratio(ratio);
                self.stated.core_ratio = Some(ratio);
            }
            Packet::Mnt(data) => self.stated.maintenance = Some(data),
            Packet::PsbEnd => self.end_psb(false),
            Packet::Ovf => {
                self.end_psb(true);
                self.overflow();
            }
            _ => return Err(Refusal::DamagedPsb),
        }
        Ok(())
    }

    #[inline(never)]
    fn end_psb(&mut self, cut_short: bool) {
        self.clock.end_psb();
        let ip = self.stated.ip.take();
        if !cut_short {
            self.weigh_psb(ip);
        }
        let trusted = self.trusts_psb && !cut_short;
        let transaction = trusted && self.stated.transaction.is_none();
        let paging = trusted && ip.is_some() && self.stated.paging.is_none();
        self.omissions = Omissions { transaction, paging };
        self.known.transaction.take_if(|known| transaction && *known == Transaction::Inside);
        self.known.paging.take_if(|_| paging);
        self.tracing = if ip.is_some() { Tracing::On } else { Tracing::Off };
        let place = if ip.is_some() { Place::Before } else { Place::Here };
        let first = self.queue.len();
        self.hold(Kind::Sync { cut_short }, ip, place);
        if let Some(data) = self.stated.maintenance.take() {
            self.hold(Kind::Maintenance(data), None, Place::Here);
        }
        let restate = self.config.restate;
        self.report_mode(ip);
        if let Some(state) =
            news(&mut self.stated.transaction, &mut self.known.transaction, restate)
        {
            self.hold(Kind::Transaction(state), ip, Place::Here);
        }
        self.report_space(ip, Place::Here);
        if let Some(ratio) = news(&mut self.stated.core_ratio, &mut self.known.core_ratio, restate)
        {
            self.hold(Kind::CoreRatio(ratio), None, Place::Here);
        }
        for index in first..self.queue.len() {
            let event = self.queue.at_mut(index);
            event.status = !matches!(event.kind, Kind::Maintenance(_));
        }
        self.wait = Wait::Nothing;
    }

    /// Reports the MODE.Exec that waits for an address, if there is one.
    #[inline]
    pub(super) fn report_mode(&mut self, ip: Option<u64>) {
        if self.stated.mode.is_some() {
            self.report_stated_mode(ip);
        }
    }

    #[inline(never)]
    fn report_stated_mode(&mut self, ip: Option<u64>) {
        let always = self.config.restate && self.wait == Wait::PsbEnd;
        let place = if ip.is_some() { Place::Before } else { Place::Here };
        if let Some(mode) = news(&mut self.stated.mode, &mut self.known.mode, always) {
            self.hold(Kind::Mode(mode), ip, place);
        }
        let flag = news(&mut self.stated.interrupts, &mut self.known.interrupts, always);
        if let Some(flag) = flag.filter(|_| self.config.interrupt_flag) {
            self.hold(Kind::InterruptFlag(flag), ip, place);
        }
    }

    /// Reports the stated VMCS and CR3. Outside a PSB+ even a reload of the same value is an event.
    #[inline(never)]
    pub(super) fn report_space(&mut self, ip: Option<u64>, place: Place) {
        let always = self.config.restate || self.wait != Wait::PsbEnd;
        if let Some(vmcs) = news(&mut self.stated.vmcs, &mut self.known.vmcs, always) {
            self.hold(Kind::Vmcs(vmcs), ip, place);
        }
        if let Some((cr3, non_root)) = news(&mut self.stated.paging, &mut self.known.paging, always)
        {
            self.hold(Kind::Paging { cr3, non_root }, ip, place);
        }
    }
}
