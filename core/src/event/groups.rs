//! The packets outside a PSB+, and the groups that they form around a FUP.

use super::control::Details;
use super::doubt::Doubt;
use super::machine::{Machine, Refusal, Tracing, Wait};
use super::status::{Situation, mode, transaction};
use super::{Event, Kind, Place, Transaction};
use crate::packet::{Ip, Packet};

impl Machine {
    #[inline(always)]
    pub(super) fn take_in_flow(&mut self, packet: &Packet) -> Result<(), Refusal> {
        match *packet {
            Packet::Tnt(tnt) | Packet::LongTnt(tnt) => {
                self.expect_flow()?;
                self.hold(Kind::Tnt(tnt), None, Place::After);
            }
            Packet::Tip(ip) => self.tip(ip)?,
            Packet::TipPgd(ip) => self.disable(ip)?,
            Packet::TipPge(ip) => {
                let ip = self.expand(ip).ok_or(Refusal::BadPayload)?;
                self.expect_no_group()?;
                self.tracing = Tracing::On;
                self.hold(Kind::Enabled { resumed: false }, Some(ip), Place::Here);
                self.report_mode(Some(ip));
            }
            Packet::Fup(ip) => {
                let ip = self.expand(ip).ok_or(Refusal::BadPayload)?;
                self.fup(ip)?;
            }
            Packet::Psb => {
                self.expect_no_group()?;
                self.begin_psb();
            }
            _ => self.take_rare(packet)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn take_rare(&mut self, packet: &Packet) -> Result<(), Refusal> {
        match *packet {
            Packet::ModeExec { long, default_32, interrupts } => {
                self.stated.mode = Some(mode(long, default_32)?);
                self.stated.interrupts = Some(interrupts);
            }
            Packet::Pip { cr3, non_root } => {
                self.stated.paging = Some((cr3, non_root));
                self.report_space_by_instruction();
            }
            Packet::Vmcs(vmcs) => {
                self.stated.vmcs = Some(vmcs);
                self.report_space_by_instruction();
            }
            Packet::ModeTsx { inside, aborted } => self.transaction(transaction(inside, aborted)?),
            Packet::Ovf => self.overflow(),
            Packet::Cbr(ratio) => {
                self.clock.core_ratio(ratio);
                self.known.core_ratio = Some(ratio);
                self.hold(Kind::CoreRatio(ratio), None, Place::Here);
            }
            Packet::TraceStop => self.hold(Kind::Stop, None, Place::Here),
            Packet::Mnt(data) => self.hold(Kind::Maintenance(data), None, Place::Here),
            Packet::Ptw { payload, size, has_ip } => {
                self.hold_for_fup(Kind::Ptwrite { payload, size }, Place::After, has_ip);
            }
            Packet::Mwait(mwait) => self.fall_asleep(Kind::Mwait(mwait), Place::Before),
            Packet::Pwre(entry) => self.fall_asleep(Kind::PowerEntry(entry), Place::Here),
            Packet::ExStop { has_ip } => self.execution_stop(has_ip),
            Packet::Pwrx(exit) => {
                self.stay_awake();
                self.hold(Kind::PowerExit(exit), None, Place::Here);
            }
            Packet::Bbp { kind, .. } => self.pebs_block = kind,
            Packet::Bip { id, value, .. } => {
                self.hold(Kind::PebsItem { block: self.pebs_block, id, value }, None, Place::Here);
            }
            Packet::Bep { has_ip } => self.hold_for_fup(Kind::PebsEnd, Place::Before, has_ip),
            Packet::Evd { kind, value } => self.details.add(kind, value),
            Packet::Cfe { kind, vector, has_ip } => self.control(kind, vector, has_ip)?,
            Packet::Trig { trigger, has_ip } => {
                let counted = !has_ip && trigger.instructions.is_some();
                let place = if counted { Place::After } else { Place::Before };
                self.hold_for_fup(Kind::Trigger(trigger), place, has_ip);
            }
            _ => return Err(Refusal::Misplaced),
        }
        Ok(())
    }

    #[inline(never)]
    fn expect_no_group(&mut self) -> Result<(), Refusal> {
        self.stay_awake();
        if self.wait == Wait::Nothing { Ok(()) } else { Err(Refusal::Misplaced) }
    }

    #[inline]
    fn expect_flow(&mut self) -> Result<(), Refusal> {
        if self.is_on() { self.expect_no_group() } else { Err(Refusal::TracingOff) }
    }

    #[inline]
    fn tip(&mut self, ip: Ip) -> Result<(), Refusal> {
        let to = Some(self.expand(ip).ok_or(Refusal::BadPayload)?);
        if self.wait == Wait::Target {
            self.close_transfer(to, false);
        } else {
            self.expect_flow()?;
            self.hold(Kind::Tip, to, Place::After);
        }
        self.report_mode(to);
        Ok(())
    }

    #[inline]
    fn disable(&mut self, ip: Ip) -> Result<(), Refusal> {
        let to = self.expand(ip);
        if self.wait == Wait::Target {
            self.close_transfer(to, true);
        } else {
            self.expect_flow()?;
            self.hold(Kind::Disabled, to, Place::After);
        }
        self.tracing = Tracing::Off;
        Ok(())
    }

    #[inline(never)]
    fn fup(&mut self, ip: u64) -> Result<(), Refusal> {
        self.stay_awake();
        let transfer = match self.wait {
            Wait::Fup => false,
            Wait::Source => true,
            // Event Trace reports a change of the interrupt flag as MODE.Exec and FUP.
            Wait::Nothing if self.stated.mode.is_some() => false,
            Wait::Nothing if self.is_on() => true,
            Wait::Nothing => return Err(Refusal::TracingOff),
            _ => return Err(Refusal::Misplaced),
        };
        self.place_held(Some(ip));
        self.queue.postpone(|kind| matches!(kind, Kind::PowerEntry(_)));
        self.wait = Wait::Nothing;
        if transfer {
            self.hold(Kind::AsyncBranch { to: None }, Some(ip), Place::Before);
            self.wait = Wait::Target;
        } else {
            self.report_mode(Some(ip));
        }
        Ok(())
    }

    /// Completes the held transfer. What came between its FUP and its TIP holds at the target.
    #[inline(never)]
    fn close_transfer(&mut self, to: Option<u64>, disables: bool) {
        self.queue.amend(|event| {
            if let Kind::AsyncBranch { to: None } = event.kind {
                event.kind =
                    if disables { Kind::AsyncDisabled { to } } else { Kind::AsyncBranch { to } };
            }
        });
        self.wait = Wait::Nothing;
        self.report_space(to.filter(|_| !disables), Place::Here);
    }

    fn report_space_by_instruction(&mut self) {
        if self.wait != Wait::Target {
            self.report_space(None, Place::After);
        }
    }

    fn transaction(&mut self, state: Transaction) {
        self.known.transaction = Some(state);
        let has_fup = self.is_on() || self.doubt != Doubt::None;
        self.hold_for_fup(Kind::Transaction(state), Place::Before, has_fup);
        if has_fup && state == Transaction::Aborted {
            self.await_fup(true);
        }
    }

    /// Adds an event whose address is in the next FUP, or is not in the trace.
    #[inline(always)]
    pub(super) fn hold_for_fup(&mut self, kind: Kind, place: Place, has_ip: bool) {
        self.add_event_for_fup(place, has_ip).kind = kind;
    }

    #[inline(never)]
    fn add_event_for_fup(&mut self, place: Place, has_ip: bool) -> &mut Event {
        self.stay_awake();
        if has_ip {
            self.await_fup(false);
        }
        self.add_event(None, if has_ip || place == Place::After { place } else { Place::Here })
    }

    pub(super) fn await_fup(&mut self, transfer: bool) {
        self.wait = if transfer || self.wait == Wait::Source { Wait::Source } else { Wait::Fup };
    }

    /// Gives the held events that wait for an address this one, or tells them that there is none.
    #[inline(never)]
    fn place_held(&mut self, ip: Option<u64>) {
        self.queue.amend(|event| {
            if event.place != Place::Here && event.ip.is_none() {
                event.ip = ip;
                event.place =
                    core::hint::select_unpredictable(ip.is_some(), event.place, Place::Here);
            }
        });
    }

    #[inline(always)]
    fn fall_asleep(&mut self, kind: Kind, place: Place) {
        self.hold(kind, None, place);
        if self.wait == Wait::Nothing {
            self.wait = Wait::ExecutionStop;
        }
    }

    /// Closes a group of power packets that turns out to have no EXSTOP.
    #[inline]
    pub(super) fn stay_awake(&mut self) {
        if self.wait == Wait::ExecutionStop {
            self.abandon_group();
        }
    }

    fn execution_stop(&mut self, has_ip: bool) {
        self.hold(Kind::ExecutionStop, None, Place::Before);
        self.await_fup(false);
        if !has_ip {
            self.queue.postpone(|kind| matches!(kind, Kind::PowerEntry(_)));
            self.place_held(None);
            self.wait = Wait::Nothing;
        }
    }

    /// Closes the open group with what it has.
    #[cold]
    #[inline(never)]
    pub(super) fn abandon_group(&mut self) {
        match core::mem::replace(&mut self.wait, Wait::Nothing) {
            Wait::Fup | Wait::Source => {
                self.queue.postpone(|kind| matches!(kind, Kind::Mwait(_) | Kind::ExecutionStop));
                self.place_held(None);
            }
            Wait::ExecutionStop => self.place_held(None),
            Wait::Target => self.report_space(None, Place::Here),
            Wait::Nothing | Wait::PsbEnd => {}
        }
        self.details = Details::NONE;
    }

    /// The last address stays: packets after an overflow may be compressed against it.
    #[inline(never)]
    pub(super) fn overflow(&mut self) {
        self.clock.overflow();
        self.abandon_group();
        self.report_mode(None);
        self.queue.release();
        (self.known, self.tracing) = (Situation::UNKNOWN, Tracing::Unknown);
        self.hold(Kind::Overflow, None, Place::Here);
        self.doubt = Doubt::Overflow;
    }
}
