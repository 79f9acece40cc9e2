//! The order in which the registers and the header are written.
//!
//! A stop may come in at any point, and may or may not return. So the phase is `Running` only
//! while the registers hold the recording, and is flushed only once the position has been saved.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use super::record::Position;
use super::{Config, Error, Header, Label, Phase, Processor, Record, Registers, chain};
use crate::buffer::ReadMemory;
use crate::cpu::{Control, ControlField, Output, SavedState, Status, msr};

const TRACE_EN: u64 = Control::TRACE_EN.bits();

impl Header {
    /// Starts to record this processor into `output`, whose memory has been zeroed.
    ///
    /// After an error, no register and nothing in the header has changed.
    pub fn start(
        &self,
        registers: &mut (impl Registers + ?Sized),
        config: &Config,
        output: Output,
        label: Label,
    ) -> Result<(), Error> {
        let processor = Processor::probe(registers)?;
        config.check(&processor, output)?;
        check_free(registers)?;
        let mut state = SavedState {
            control: config.control | Control::TRACE_EN,
            cr3_match: config.cr3_match,
            address_ranges: config.address_ranges,
            ..processor.blank_state(registers)
        };
        state.set_output(output);
        self.write_setup(&state, label, registers.cr4());
        self.switch_on(registers, &state, Phase::Idle);
        Ok(())
    }

    /// Switches tracing off until [`resume`](Self::resume), and saves the write position. The
    /// registers are free for others meanwhile. It returns the phase that the recording is then in.
    pub fn pause(&self, registers: &mut (impl Registers + ?Sized)) -> Phase {
        self.switch_off(registers, Phase::Running, Phase::Paused);
        self.phase()
    }

    /// Goes on from where a pause left off, with a PSB+. All registers are written anew, so it also
    /// serves after a sleep state that lost them.
    pub fn resume(&self, registers: &mut (impl Registers + ?Sized)) -> Result<(), Error> {
        if self.phase() != Phase::Paused {
            return Err(Error::NotPaused);
        }
        let state = self.read().map_err(|_| Error::Damaged)?.state;
        if state.status.intersects(Status::STOPPED | Status::ERROR) {
            return Err(Error::Halted);
        }
        check_free(registers)?;
        if self.switch_on(registers, &state, Phase::Paused) {
            Ok(())
        } else {
            Err(Error::NotPaused)
        }
    }

    /// The stop for a crash: it switches tracing off, and saves the write position, CR3 and the TSC.
    /// It returns the phase that the recording is then in.
    ///
    /// It takes no lock and waits for nothing. It may be called in NMI context, in the middle of
    /// any other method or of itself, and any number of times: the first result is kept. It touches
    /// no register unless the recording runs, and writes none if `RTIT_CTL` is someone else's.
    pub fn stop(&self, registers: &mut (impl Registers + ?Sized)) -> Phase {
        self.switch_off(registers, Phase::Running, Phase::Stopped);
        self.advance(Phase::Paused, Phase::Stopped);
        // The code that an earlier stop interrupted may be half-way through the position.
        if !self.has_position() {
            self.switch_off(registers, Phase::Stopped, Phase::Stopped);
        }
        self.phase()
    }

    /// Turns a stop into a pause, so that a machine that has survived can resume.
    pub fn rearm(&self) {
        self.advance(Phase::Stopped, Phase::Paused);
    }

    /// Stops, and erases the header. The ring's memory may then be freed.
    pub fn release(&self, registers: &mut (impl Registers + ?Sized)) {
        self.stop(registers);
        self.clear();
    }

    /// Whether it got as far as tracing.
    fn switch_on(
        &self,
        registers: &mut (impl Registers + ?Sized),
        state: &SavedState,
        from: Phase,
    ) -> bool {
        let control = state.control;
        // A PacketByteCnt of zero makes the trace begin with a PSB+.
        registers.write_msr(msr::RTIT_STATUS, 0);
        registers.write_msr(msr::RTIT_OUTPUT_BASE, state.output_base);
        registers.write_msr(msr::RTIT_OUTPUT_MASK_PTRS, state.output_mask_ptrs);
        if control.contains(Control::CR3_FILTER) {
            registers.write_msr(msr::RTIT_CR3_MATCH, state.cr3_match);
        }
        let ranges = msr::RTIT_ADDR.iter().zip(&state.address_ranges);
        for (&field, (numbers, ends)) in ControlField::ADDR_CFG.iter().zip(ranges) {
            if control.field(field) != 0 {
                numbers.iter().zip(ends).for_each(|(&msr, &end)| registers.write_msr(msr, end));
            }
        }
        // From here on a stop knows the registers for this recording's.
        registers.write_msr(msr::RTIT_CTL, control.bits() & !TRACE_EN);
        if !self.advance(from, Phase::Running) {
            return false;
        }
        registers.write_msr(msr::RTIT_CTL, control.bits());
        // A stop that came in just before that write has been undone by it.
        self.switch_off(registers, Phase::Stopped, Phase::Stopped);
        true
    }

    fn switch_off(&self, registers: &mut (impl Registers + ?Sized), from: Phase, to: Phase) {
        if self.phase() != from {
            return;
        }
        if let Some(position) = flush(registers, self.control()) {
            self.write_position(position);
            self.advance(from, to);
        } else {
            self.advance(Phase::Running, Phase::Displaced);
        }
    }
}

impl Record {
    /// Completes the record of a processor that was never stopped, from what its registers still
    /// hold: in firmware after a warm reset, or in a monitor after its guest has died.
    ///
    /// It may be tried on every record found, and fails with [`Error::OtherRecording`] on those of
    /// other processors. The header in memory is not changed. CR3 and the TSC stay as they were at
    /// the start, since the present ones are not the dead system's.
    pub fn recover(
        &mut self,
        registers: &mut (impl Registers + ?Sized),
        memory: &mut impl ReadMemory,
    ) -> Result<(), Error> {
        if self.phase.is_flushed() {
            return Ok(());
        }
        let processor = Processor::probe(registers)?;
        let SavedState { control, first_table, output_base, .. } = self.state;
        let base = processor.read_state(registers).output_base;
        let mut ours = base == output_base;
        if !ours && control.contains(Control::TOPA) {
            // Damage further on does not matter once the table has been met.
            let _sound =
                chain::walk(&processor, first_table, memory, |table| ours |= table == base);
        }
        let position = if ours { flush(registers, control.bits()) } else { None };
        let [status, base, mask, ..] = position.ok_or(Error::OtherRecording)?;
        (self.state.output_base, self.state.output_mask_ptrs) = (base, mask);
        (self.state.status, self.phase) = (Status::from_bits_retain(status), Phase::Stopped);
        Ok(())
    }
}

/// Whether the registers may be written.
fn check_free(registers: &mut (impl Registers + ?Sized)) -> Result<(), Error> {
    const VMX_ENABLED: u64 = 1 << 13;
    const TRACES_IN_VMX: u64 = 1 << 14;
    if registers.read_msr(msr::RTIT_CTL) & TRACE_EN != 0 {
        return Err(Error::InUse);
    }
    // Nothing tells whether VMXON has run, but it cannot have without the bit in CR4.
    if registers.cr4() & VMX_ENABLED != 0 && registers.read_msr(msr::VMX_MISC) & TRACES_IN_VMX == 0
    {
        return Err(Error::Vmx);
    }
    Ok(())
}

/// Switches tracing off and reads the position, if `RTIT_CTL` is `expected` apart from `TraceEn`.
fn flush(registers: &mut (impl Registers + ?Sized), expected: u64) -> Option<Position> {
    let control = registers.read_msr(msr::RTIT_CTL);
    if control | TRACE_EN != expected {
        return None;
    }
    // Where VMXON has cleared the bit, any write would fault.
    if control & TRACE_EN != 0 {
        registers.write_msr(msr::RTIT_CTL, control & !TRACE_EN);
    }
    // The last packets become visible to the other processors.
    fence(SeqCst);
    Some([
        registers.read_msr(msr::RTIT_STATUS),
        registers.read_msr(msr::RTIT_OUTPUT_BASE),
        registers.read_msr(msr::RTIT_OUTPUT_MASK_PTRS),
        registers.cr3(),
        registers.read_msr(msr::TIME_STAMP_COUNTER),
        0,
    ])
}
