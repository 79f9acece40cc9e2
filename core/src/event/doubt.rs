//! Whether tracing is on, where only later packets can tell: after an overflow, and under the
//! errata BDM70, SKD010, APL11 and APL12.

use super::machine::{Machine, Tracing, Wait};
use super::{Kind, Place};
use crate::cpu::Errata;
use crate::packet::Packet;

/// Why events are held back although no group of packets is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// An overflow waits to learn whether tracing resumes.
    Overflow,
    /// A FUP said that tracing is on, but under BDM70 or APL12 it may be wrong.
    Fup,
    /// The same, and tracing is known to have been off before.
    FupWhileOff,
}

impl Machine {
    /// Lets `packet` settle the doubt, if it can, and says whether that has used the packet up.
    #[inline(never)]
    pub(super) fn weigh(&mut self, packet: &Packet) -> bool {
        let overflow = self.doubt == Doubt::Overflow;
        let skd010 = overflow && self.config.errata.contains(Errata::SKD010);
        match *packet {
            Packet::Cbr(_) | Packet::Mnt(_) => {}
            Packet::Psb
            | Packet::Pip { .. }
            | Packet::Vmcs(_)
            | Packet::ModeExec { .. }
            | Packet::ModeTsx { .. }
                if !overflow || skd010 => {}
            Packet::TipPge(_) | Packet::TraceStop => self.find_tracing_off(),
            Packet::Ovf => self.give_up_doubt(),
            // APL11 adds a stray TIP.PGD. Under SKD010 it is real, and the FUP before it is missing.
            Packet::TipPgd(ip) if overflow => {
                self.expand(ip);
                self.find_tracing_off();
                return true;
            }
            Packet::Fup(ip) if overflow => return self.resume_at_fup(ip),
            // SKD010: the first address after the overflow has to serve.
            Packet::Tip(ip) if skd010 && self.wait == Wait::Nothing => {
                let Some(ip) = self.expand(ip) else { return false };
                self.resume(ip);
                self.report_mode(Some(ip));
                return true;
            }
            _ => self.doubt = Doubt::None,
        }
        self.release_if_settled();
        false
    }

    fn resume_at_fup(&mut self, ip: crate::packet::Ip) -> bool {
        let Some(ip) = self.expand(ip) else { return false };
        // Under SKD010 the FUP can belong to a MODE packet, and then serves both.
        let shared = self.wait != Wait::Nothing;
        self.resume(ip);
        if !shared {
            if !self.config.errata.contains(Errata::SKD010) || self.stated.mode.is_none() {
                self.queue.postpone(|kind| matches!(kind, Kind::Overflow));
            }
            self.report_mode(Some(ip));
            if self.config.errata.contains(Errata::APL12) {
                self.doubt = Doubt::Fup;
            }
        }
        !shared
    }

    /// Tracing goes on at `ip` after the overflow.
    #[inline(never)]
    fn resume(&mut self, ip: u64) {
        self.queue.amend(|event| match event.kind {
            Kind::Overflow => event.ip = Some(ip),
            // The instructions that caused these ran before `ip`.
            Kind::Paging { .. } | Kind::Vmcs(_) => event.place = Place::Here,
            _ => {}
        });
        (self.tracing, self.doubt) = (Tracing::On, Doubt::None);
    }

    /// Takes back every held address, since tracing was off all along.
    #[inline(never)]
    fn find_tracing_off(&mut self) {
        self.queue.amend(|event| {
            event.ip = None;
            if event.place == Place::Before {
                event.place = Place::Here;
            }
        });
        if let Wait::Fup | Wait::Source = self.wait {
            self.wait = Wait::Nothing;
        }
        (self.tracing, self.doubt) = (Tracing::Off, Doubt::None);
    }

    /// Takes the FUP of a whole PSB+, or the lack of one.
    pub(super) fn weigh_psb(&mut self, ip: Option<u64>) {
        match (self.doubt, ip) {
            (Doubt::None, Some(_)) if !self.is_on() => {
                self.doubt =
                    if self.tracing == Tracing::Off { Doubt::FupWhileOff } else { Doubt::Fup };
            }
            (Doubt::Overflow, Some(ip)) => {
                self.resume(ip);
                self.doubt = Doubt::Fup;
            }
            // BDM70 explains one such FUP. A second suggests that the TIP.PGE was lost.
            (Doubt::FupWhileOff, Some(_)) => self.doubt = Doubt::Fup,
            (Doubt::Fup, None) if !self.config.errata.contains(Errata::APL12) => {
                self.doubt = Doubt::None
            }
            (Doubt::Overflow | Doubt::Fup | Doubt::FupWhileOff, None) => self.find_tracing_off(),
            _ => {}
        }
    }

    /// Settles the doubt without a packet. Tracing that was off does not come on without a TIP.PGE.
    pub(super) fn give_up_doubt(&mut self) {
        if self.doubt == Doubt::FupWhileOff {
            self.find_tracing_off();
        }
        self.doubt = Doubt::None;
    }
}
