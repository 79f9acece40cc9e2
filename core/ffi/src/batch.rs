//! What the decoder delivers, and the sink that collects it.

use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::slice;

use ptrail::event::{self, Kind, Transaction};
use ptrail::flow::{self, Detail, Reason, Sink};
use ptrail::x86::Class;

use crate::code::or_unknown;
use crate::outcome::Outcome;

/// Instructions that ran one after another. They can lead through direct jumps and calls.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Block {
    /// The address of the first instruction.
    pub ip: u64,
    /// The address of the last instruction.
    pub last_ip: u64,
    /// Where the last instruction went, or `PTRAIL_UNKNOWN`.
    pub next: u64,
    /// How many instructions there are.
    pub count: u32,
    /// The class of the last instruction.
    pub last_class: Class,
    /// Whether the last instruction is a branch that is known to have been taken.
    pub taken: bool,
    /// Whether it ran in a transaction, which may have been aborted later.
    pub speculative: bool,
    /// Whether it follows only from the code or from a guess. No packet proves that it ran.
    pub inferred: bool,
}

/// The kinds of event and of gap. Events of time, power, PEBS and Event Trace are left out.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Cause {
    /// Tracing came on at `ip`.
    Enabled,
    /// An instruction switched tracing off, on its way to `ip`.
    Disabled,
    /// An interrupt or a fault at `ip` went to `value`.
    Interrupt,
    /// The same, and tracing went off.
    InterruptDisabled,
    /// Execution entered a stop range.
    Stop,
    /// The code is now of `value` bits: 16, 32 or 64.
    Mode,
    /// CR3 is now `value`, outside a guest.
    Paging,
    /// CR3 is now `value`, in a guest.
    GuestPaging,
    /// The VMCS is now `value`.
    Vmcs,
    /// A transaction was aborted.
    Aborted,
    /// `PTWRITE` wrote `value`.
    Ptwrite,
    /// A gap: the processor dropped packets, and went on at `value`.
    Overflow = 256,
    /// A gap: the trace is overwritten, unreadable or damaged.
    BadTrace,
    /// A gap: the hardware stopped writing before execution ended.
    OutputStopped,
    /// A gap: the hardware stopped writing with an error.
    OutputFailed,
    /// A gap: the code at `value` could not be read.
    MissingCode,
    /// A gap: the code is no instruction.
    InvalidInstruction,
    /// A gap: the code does not fit the trace, so it is probably not what ran. In BTS, `value` is the
    /// source of the record that it does not lead to.
    Mismatch,
    /// A gap: the code loops without end although the trace goes on.
    EndlessLoop,
}

/// An event or a gap. What the trace does not say is `PTRAIL_UNKNOWN`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Notice {
    /// What happened.
    pub cause: Cause,
    /// Where. For a gap, the last address that the flow reached.
    pub ip: u64,
    /// See the cause.
    pub value: u64,
    /// The offset in the trace.
    pub offset: u64,
    /// How many bytes of trace a gap left unused.
    pub skipped: u64,
    /// The TSC.
    pub time: u64,
}

/// What one call of `ptrail_decode` delivered.
#[derive(Debug)]
#[repr(C)]
pub struct Batch {
    /// How many blocks.
    pub count: usize,
    /// What followed them. It is set only with `PTRAIL_STATUS_EVENT` and `PTRAIL_STATUS_GAP`.
    pub notice: MaybeUninit<Notice>,
}

/// Pauses the decoder when the array is full, and at each notice.
pub(crate) struct Collector<'a> {
    pub free: slice::IterMut<'a, MaybeUninit<Block>>,
    pub notice: &'a mut MaybeUninit<Notice>,
    /// Why it paused.
    pub status: Outcome,
}

impl Sink for Collector<'_> {
    #[inline(always)]
    fn block(&mut self, block: &flow::Block, _: Detail<'_>) -> ControlFlow<()> {
        let flow::Block { ip, last_ip, count, taken, speculative, inferred, .. } = *block;
        let (next, last_class) = (or_unknown(block.next), block.class);
        if let Some(slot) = self.free.next() {
            slot.write(Block {
                ip,
                last_ip,
                next,
                count,
                last_class,
                taken,
                speculative,
                inferred,
            });
        }
        if self.free.len() == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[inline(never)]
    fn event(&mut self, event: &event::Event) -> ControlFlow<()> {
        let (cause, value) = match event.kind {
            Kind::Enabled { .. } => (Cause::Enabled, None),
            Kind::Disabled => (Cause::Disabled, None),
            Kind::AsyncBranch { to } => (Cause::Interrupt, to),
            Kind::AsyncDisabled { to } => (Cause::InterruptDisabled, to),
            Kind::Stop => (Cause::Stop, None),
            Kind::Mode(mode) => (Cause::Mode, Some(mode.bits().into())),
            Kind::Paging { cr3, non_root: false } => (Cause::Paging, Some(cr3)),
            Kind::Paging { cr3, non_root: true } => (Cause::GuestPaging, Some(cr3)),
            Kind::Vmcs(vmcs) => (Cause::Vmcs, Some(vmcs)),
            Kind::Transaction(Transaction::Aborted) => (Cause::Aborted, None),
            Kind::Ptwrite { payload, .. } => (Cause::Ptwrite, Some(payload)),
            _ => return ControlFlow::Continue(()),
        };
        let (ip, value, time) = (or_unknown(event.ip), or_unknown(value), or_unknown(event.time));
        self.notice.write(Notice { cause, ip, value, offset: event.offset, skipped: 0, time });
        self.status = Outcome::Event;
        ControlFlow::Break(())
    }

    #[inline(never)]
    fn gap(&mut self, gap: &flow::Gap) -> ControlFlow<()> {
        let (cause, value) = match gap.reason {
            Reason::Overflow { resume } => (Cause::Overflow, resume),
            Reason::Trace(_) => (Cause::BadTrace, None),
            Reason::OutputStopped => (Cause::OutputStopped, None),
            Reason::OutputFailed => (Cause::OutputFailed, None),
            Reason::MissingCode { address } => (Cause::MissingCode, Some(address)),
            Reason::InvalidInstruction => (Cause::InvalidInstruction, None),
            Reason::Mismatch { .. } | Reason::ReturnNotTaken | Reason::ReturnWithoutCall => {
                (Cause::Mismatch, None)
            }
            Reason::Unreached { from } => (Cause::Mismatch, Some(from)),
            Reason::EndlessLoop => (Cause::EndlessLoop, None),
        };
        let (ip, value, time) = (or_unknown(gap.ip), or_unknown(value), or_unknown(gap.time));
        let flow::Gap { offset, skipped, .. } = *gap;
        self.notice.write(Notice { cause, ip, value, offset, skipped, time });
        self.status = Outcome::Gap;
        ControlFlow::Break(())
    }
}
