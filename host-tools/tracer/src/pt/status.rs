//! The packets that are not about branches: state, PSB+, MTC and overflow.

use ptrail::cpu::Mode;
use ptrail::packet::Packet;
use ptrail::x86::Class;

use super::writer::Loss;
use super::{NEVER, PtTracer};
use crate::{Context, Habit, Levels};

/// The bits of a physical address.
const PHYSICAL: u64 = (1 << 52) - 1;

impl PtTracer {
    /// Writes a PSB+ now, as hardware may at any instruction. It does nothing before the start, or
    /// during an overflow.
    pub fn psb(&mut self) {
        if !self.triggered || self.writer.loss.is_some() {
            return;
        }
        self.writer.packet(Packet::Psb);
        self.returns.clear();
        (self.stated_mode, self.stated_vmcs) = (None, None);
        self.state_time();
        self.state_vmcs();
        if self.context_is_traced() {
            self.state_cr3();
            self.state_transaction();
        }
        if self.on {
            self.state_mode();
            self.writer.address(Packet::Fup, self.ip);
        }
        self.writer.packet(Packet::PsbEnd);
        self.psb_due = self.writer.output.written().saturating_add(self.style.psb_period);
    }

    /// The source does not know how execution got from the last address that it told of to
    /// `address`. The trace says so with an overflow, between two PSB+ that pin down its ends.
    pub fn lose_track(&mut self, address: u64, context: Context) {
        if !self.triggered {
            return;
        }
        self.end_overflow();
        self.psb();
        self.writer.packet(Packet::Ovf);
        (self.ip, self.context) = (address, context);
        self.in_range = self.style.filters.traces(address);
        self.on = self.context_is_traced() && self.in_range;
        if self.on {
            self.writer.address(Packet::Fup, address);
        }
        self.psb();
    }

    /// Writes a MODE.Exec if the mode is news.
    pub(super) fn state_mode(&mut self) {
        let mode = self.context.mode;
        if self.stated_mode.replace(mode) != Some(mode) {
            let (long, default_32) = (mode == Mode::Bits64, mode == Mode::Bits32);
            self.writer.packet(Packet::ModeExec { long, default_32, interrupts: false });
        }
    }

    /// Writes the VMCS and PIP packets that are due after an instruction of this class.
    pub(super) fn state_space(&mut self, class: Class) {
        let space = (self.context.cr3, self.context.non_root);
        if !self.context_is_traced() {
            // Coming back from another space is a change of CR3 too.
            self.stated_space.take_if(|stated| *stated != space);
            return;
        }
        if class == Class::Vmptrld || self.stated_vmcs != self.context.vmcs {
            self.state_vmcs();
        }
        if class == Class::MovCr3 || self.stated_space != Some(space) {
            self.state_cr3();
        }
    }

    pub(super) fn state_transaction(&mut self) {
        self.transaction_in_doubt = false;
        self.writer.packet(Packet::ModeTsx { inside: self.in_transaction, aborted: false });
    }

    pub(super) fn state_time(&mut self) {
        self.writer.clock.statement().for_each(|packet| self.writer.packet(packet));
    }

    fn state_vmcs(&mut self) {
        self.stated_vmcs = self.context.vmcs;
        if let Some(address) = self.context.vmcs {
            self.writer.packet(Packet::Vmcs(address & PHYSICAL & !0xfff));
        }
    }

    fn state_cr3(&mut self) {
        let (cr3, non_root) = (self.context.cr3, self.context.non_root);
        self.stated_space = Some((cr3, non_root));
        if self.style.levels != Levels::User {
            self.writer.packet(Packet::Pip { cr3: cr3 & PHYSICAL & !0x1f, non_root });
        }
    }

    pub(super) fn schedule_mtc(&mut self) {
        self.mtc_due = self.writer.clock.next_mtc().unwrap_or(NEVER);
    }

    pub(super) fn write_mtcs(&mut self, until: u64) {
        while self.mtc_due <= until && self.mtc_due != NEVER {
            self.writer.clock.now = self.mtc_due;
            self.writer.packet(self.writer.clock.mtc());
            self.schedule_mtc();
            self.psb_if_due();
        }
    }

    /// Sees to the overflow or the PSB that is due between two steps.
    #[cold]
    pub(super) fn attend(&mut self, proven: bool) {
        if self.writer.loss.is_some() {
            self.steps_to_lose = self.steps_to_lose.saturating_sub(1);
            if self.steps_to_lose == 0 {
                self.end_overflow();
            }
        } else if let Some(overflows) = self.style.overflows
            && proven
            && self.on
            && self.writer.output.written() >= self.overflow_due
        {
            self.writer.flush();
            self.writer.loss = Some(Loss::default());
            self.steps_to_lose = overflows.steps;
        }
        self.psb_if_due();
    }

    pub(super) fn end_overflow(&mut self) {
        let Some(overflows) = self.style.overflows.filter(|_| self.writer.loss.is_some()) else {
            return;
        };
        self.writer.flush();
        let misleads = self.writer.loss.take().is_some_and(|loss| loss.misleads());
        self.transaction_in_doubt |= misleads;
        self.writer.packet(Packet::Ovf);
        self.returns.clear();
        // Hardware is free to follow with a PSB+. Taking that liberty whenever state was lost keeps
        // the rest of the trace decodable.
        let restates = misleads || self.writer.dice.indulges(Habit::Sometimes);
        if self.on && !(restates && overflows.skd010) {
            self.writer.address(Packet::Fup, self.ip);
        }
        if restates {
            self.psb();
        }
        self.overflow_due = self.writer.output.written().saturating_add(overflows.period);
    }

    fn psb_if_due(&mut self) {
        if self.writer.output.written() >= self.psb_due {
            self.psb();
        }
    }
}
