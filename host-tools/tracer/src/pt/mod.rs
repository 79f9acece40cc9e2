//! Intel PT: which packets each step of an execution gives.

mod clock;
mod returns;
mod status;
mod writer;

use std::num::NonZeroU8;

use ptrail::buffer::Ending;
use ptrail::cpu::{AddressFilters, Mode};
use ptrail::packet::{Ip, ItemSize, Packet};
use ptrail::x86::Class;

use self::returns::Returns;
use self::writer::Writer;
use crate::{Context, Fate, Habit, Instruction, Output, Stray, Style, StyleError, Tracer};

const NEVER: u64 = u64::MAX;

/// Writes Intel PT packets.
pub struct PtTracer {
    style: Style,
    has_ranges: bool,
    writer: Writer,
    returns: Returns,

    /// The next instruction to run, as far as the source has said.
    ip: u64,
    context: Context,
    in_transaction: bool,

    /// The manual's TriggerEn, FilterEn and PacketEn.
    triggered: bool,
    in_range: bool,
    on: bool,
    ending: Ending,

    /// What the packets so far have said.
    stated_mode: Option<Mode>,
    stated_space: Option<(u64, bool)>,
    stated_vmcs: Option<u64>,
    /// Whether an overflow may have dropped a MODE.TSX since the last one.
    transaction_in_doubt: bool,

    /// The TSC value at which the next MTC is due.
    mtc_due: u64,
    /// The counts of bytes written at which the next PSB and the next overflow are due.
    psb_due: u64,
    overflow_due: u64,
    /// How many more steps the present overflow swallows.
    steps_to_lose: u32,
}

impl PtTracer {
    /// A tracer that has yet to be started. Its clock stands at zero.
    pub fn new(style: Style) -> Result<Self, StyleError> {
        style.check()?;
        Ok(Self {
            style,
            has_ranges: style.filters != AddressFilters::default(),
            writer: Writer::new(style)?,
            returns: Returns::EMPTY,
            ip: 0,
            context: Context::KERNEL,
            in_transaction: false,
            triggered: false,
            in_range: true,
            on: false,
            ending: Ending::Complete,
            stated_mode: None,
            stated_space: None,
            stated_vmcs: None,
            transaction_in_doubt: false,
            mtc_due: NEVER,
            psb_due: NEVER,
            overflow_due: style.overflows.map_or(NEVER, |overflows| overflows.period),
            steps_to_lose: 0,
        })
    }

    /// Whether a stop range has ended the trace.
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// Whether an overflow is under way. Each ends in one OVF packet.
    pub fn is_overflowing(&self) -> bool {
        self.writer.loss.is_some()
    }

    /// Writes out the TNT bits and TIPs that are held back, so that the output can be read while
    /// tracing goes on.
    pub fn flush(&mut self) {
        self.writer.flush();
    }

    /// A `PTWRITE` completed. Use this in place of [`execute`](Tracer::execute).
    pub fn ptwrite(&mut self, instruction: &Instruction, operand: u64, size: ItemSize) {
        if self.on {
            let payload = operand & u64::MAX >> (64 - 8 * size as u32);
            let has_ip = self.style.fup_on_ptwrite;
            self.writer.packet(Packet::Ptw { payload, size, has_ip });
            if has_ip {
                self.writer.address(Packet::Fup, instruction.address);
            }
        }
        self.arrive(instruction.end(), false);
    }

    /// The outermost `XBEGIN` completed. Use this in place of [`execute`](Tracer::execute).
    pub fn begin_transaction(&mut self, instruction: &Instruction) {
        self.mark_transaction(instruction, true);
    }

    /// The outermost `XEND` completed. Use this in place of [`execute`](Tracer::execute).
    pub fn commit_transaction(&mut self, instruction: &Instruction) {
        self.mark_transaction(instruction, false);
    }

    /// The transaction aborted before the instruction at `from` had completed.
    pub fn abort_transaction(&mut self, from: u64, fallback: u64) {
        self.in_transaction = false;
        if self.context_is_traced() {
            self.writer.packet(Packet::ModeTsx { inside: false, aborted: true });
        }
        self.transfer(from, fallback, self.context);
    }

    /// The core clock changed its ratio to the bus clock.
    pub fn set_core_ratio(&mut self, ratio: NonZeroU8) {
        if self.triggered {
            self.writer.packet(Packet::Cbr(ratio.get()));
        }
        self.writer.clock.set_core_ratio(ratio.get());
    }

    fn mark_transaction(&mut self, instruction: &Instruction, inside: bool) {
        self.in_transaction = inside;
        if self.context_is_traced() {
            self.state_transaction();
        }
        if self.on {
            self.writer.address(Packet::Fup, instruction.address);
        }
        self.arrive(instruction.end(), false);
    }

    /// TriggerEn and ContextEn.
    fn context_is_traced(&self) -> bool {
        self.triggered
            && self.style.levels.include(&self.context)
            && self.style.cr3.is_none_or(|cr3| cr3 == self.context.cr3)
    }

    /// The packets of an instruction that is traced, and after which tracing is still on.
    #[inline]
    fn follow(&mut self, instruction: &Instruction, next: u64) {
        match instruction.class {
            Class::Other | Class::MovCr3 | Class::Vmptrld | Class::Ptwrite | Class::Jump => {}
            Class::Conditional => self.writer.outcome(instruction.is_taken(next)),
            // A call to the next instruction only reads the instruction pointer.
            Class::Call if next == instruction.end() => {}
            Class::Call => self.returns.push(instruction.end()),
            Class::IndirectCall => {
                self.returns.push(instruction.end());
                self.writer.deferrable_tip(next);
            }
            Class::Return => {
                let width = u64::MAX >> (64 - self.context.mode.bits());
                let foreseen = self.returns.pop().is_some_and(|address| address & width == next);
                if foreseen && self.writer.dice.indulges(self.style.return_compression) {
                    self.writer.outcome(true);
                } else {
                    // Deferred, this TIP could not be told from a compressed return.
                    self.writer.address(Packet::Tip, next);
                }
            }
            _ => self.writer.deferrable_tip(next),
        }
    }

    /// A step that may change the context or switch tracing. An asynchronous transfer comes here
    /// as a software interrupt, since the two give the same packets.
    fn cross(&mut self, instruction: &Instruction, next: u64, context: Context) {
        let (class, taken, was_on) = (instruction.class, instruction.is_taken(next), self.on);
        self.context = context;
        if taken {
            self.in_range = self.style.filters.traces(next);
        }
        let context_is_traced = self.context_is_traced();
        let on = context_is_traced && self.in_range;

        if was_on && class == Class::Interrupt {
            self.writer.address(Packet::Fup, instruction.address);
        }
        self.state_space(class);
        match (was_on, on) {
            (true, true) => {
                self.state_mode();
                self.follow(instruction, next);
            }
            (true, false) => self.switch_off(class, context_is_traced.then_some(next)),
            (false, true) => self.switch_on(next),
            (false, false) => {}
        }
        if taken && context_is_traced && self.style.filters.stops(next) {
            self.end_overflow();
            self.writer.packet(Packet::TraceStop);
            self.halt(Ending::Stopped);
        }
        self.arrive(next, class.needs_trace());
    }

    fn switch_on(&mut self, address: u64) {
        (self.ip, self.on) = (address, true);
        if self.writer.dice.indulges(self.style.bdm70) {
            self.psb();
            self.stated_mode = None;
        }
        if self.transaction_in_doubt {
            self.state_transaction();
        }
        self.state_mode();
        self.writer.address(Packet::TipPge, address);
    }

    /// `target` is known if it is an address filter that switches tracing off.
    fn switch_off(&mut self, class: Class, target: Option<u64>) {
        self.on = false;
        let tells_target = match class {
            Class::Conditional => false,
            // The manual shows it both ways.
            Class::Return => self.writer.dice.indulges(Habit::Sometimes),
            _ => true,
        };
        match target.filter(|_| tells_target) {
            Some(target) => self.writer.address(Packet::TipPgd, target),
            None => self.writer.packet(Packet::TipPgd(Ip::SUPPRESSED)),
        }
        if !(class.is_far() && self.style.returns_outlive_pauses) {
            self.returns.clear();
        }
    }

    fn halt(&mut self, ending: Ending) {
        (self.triggered, self.ending) = (false, ending);
        (self.mtc_due, self.psb_due) = (NEVER, NEVER);
    }

    /// Ends a step. It is `proven` if a packet shows that execution got here.
    #[inline]
    fn arrive(&mut self, next: u64, proven: bool) {
        self.ip = next;
        let due = self.psb_due.min(self.overflow_due);
        if self.writer.output.written() >= due {
            self.attend(proven);
        }
    }
}

impl Tracer for PtTracer {
    fn start(&mut self, address: u64, context: Context) {
        self.stop(self.ip);
        (self.ip, self.context) = (address, context);
        (self.triggered, self.ending) = (true, Ending::Complete);
        self.in_range = self.style.filters.traces(address);
        self.writer.clock.reset_cycles();
        self.schedule_mtc();
        self.psb();
        if self.context_is_traced() && self.in_range {
            self.switch_on(address);
        }
    }

    fn stop(&mut self, address: u64) {
        self.ip = address;
        self.end_overflow();
        if self.on {
            self.writer.address(Packet::Fup, address);
            self.switch_off(Class::Other, None);
        }
        self.halt(self.ending);
    }

    #[inline]
    fn execute(&mut self, instruction: &Instruction, next: u64) -> Result<(), Stray> {
        let class = instruction.class;
        if self.has_ranges || matches!(class, Class::MovCr3 | Class::Vmptrld | Class::Interrupt) {
            return self.execute_into(instruction, next, self.context);
        }
        instruction.check(next)?;
        if self.on {
            self.follow(instruction, next);
        }
        self.arrive(next, class.needs_trace());
        Ok(())
    }

    fn execute_into(
        &mut self,
        instruction: &Instruction,
        next: u64,
        context: Context,
    ) -> Result<(), Stray> {
        instruction.check(next)?;
        self.cross(instruction, next, context);
        Ok(())
    }

    fn transfer(&mut self, from: u64, to: u64, context: Context) {
        let source =
            Instruction { address: from, length: 0, class: Class::Interrupt, target: None };
        self.cross(&source, to, context);
    }

    #[inline]
    fn advance_to(&mut self, tsc: u64) {
        if tsc >= self.mtc_due {
            self.write_mtcs(tsc);
        }
        self.writer.clock.now = self.writer.clock.now.max(tsc);
    }

    fn sleep_until(&mut self, tsc: u64) {
        self.writer.flush();
        self.writer.clock.stand_still_until(tsc);
        if self.triggered {
            self.state_time();
            self.schedule_mtc();
        }
    }

    #[inline]
    fn fate(&self) -> Fate {
        match (self.on, &self.writer.loss) {
            (false, _) => Fate::Untraced,
            (true, None) => Fate::Traced,
            (true, Some(_)) => Fate::Lost,
        }
    }

    fn output(&mut self) -> &mut Output {
        &mut self.writer.output
    }
}
