//! An execution put through the software tracer, with the flow that a decoder must find.

use std::num::NonZeroU8;

use fastrand::Rng;
use ptrail::packet::ItemSize;
use ptrail::x86::Class;
use ptrail_tracer::{Context, Fate, Instruction, PtTracer, Style, Tracer};

use super::{Execution, Step};

/// An instruction that ran while tracing was on.
#[derive(Clone, Copy, Debug)]
pub struct Executed {
    /// The instruction.
    pub instruction: Instruction,
    /// Where it passed control.
    pub next: u64,
    /// The context in which it ran.
    pub context: Context,
    /// Whether it is an `XBEGIN`, or ran between one and its `XEND`.
    pub speculative: bool,
    /// The TSC when it completed.
    pub time: u64,
    /// How many bytes of trace had been written before it.
    pub offset: u64,
}

/// A trace and its truth.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The packets, oldest first.
    pub trace: Vec<u8>,
    /// What the trace shows. A software interrupt appears as a transfer, and so is not in here.
    pub flow: Vec<Executed>,
    /// For each overflow, how many instructions of `flow` came before it.
    pub overflows: Vec<usize>,
    /// The source and the target of each asynchronous transfer that the trace shows both ends of.
    pub transfers: Vec<(u64, u64)>,
    /// The operand of each `PTWRITE` in `flow`.
    pub ptwrites: Vec<u64>,
}

impl Recording {
    /// Traces `execution`. The clock starts at the style's reference value, and runs at a pace that
    /// gives an MTC every few dozen steps.
    pub fn new(rng: &mut Rng, execution: &Execution, style: Style) -> Self {
        let clock = style.timing.clock;
        let crystal = u64::from(clock.tsc_numerator / clock.tsc_denominator);
        let mtc_period = crystal << clock.mtc_frequency;
        let mut tracer = PtTracer::new(style).unwrap();
        let (mut time, mut context) = (clock.reference_tsc, execution.context);
        let mut speculative = false;
        let (mut flow, mut overflows) = (Vec::new(), Vec::new());
        let (mut transfers, mut ptwrites) = (Vec::new(), Vec::new());

        tracer.advance_to(time);
        tracer.start(execution.entry, context);
        for step in &execution.steps {
            match rng.u32(..1500) {
                0 => tracer.psb(),
                1 => tracer.set_core_ratio(NonZeroU8::new(rng.u8(8..50)).unwrap()),
                2 => {
                    time += rng.u64(..1000 * mtc_period);
                    tracer.sleep_until(time);
                }
                3 => time += 5 * mtc_period,
                _ => {}
            }
            time += rng.u64(..=mtc_period / 16);
            tracer.advance_to(time);

            let (fate, offset) = (tracer.fate(), tracer.output().written());
            let was_losing = tracer.is_overflowing();
            speculative |= matches!(step, Step::Begin(_));
            speculative &= !matches!(step, Step::Commit(_) | Step::Abort { .. });
            let ran = |instruction, next| Executed {
                instruction,
                next,
                context,
                speculative,
                time,
                offset,
            };
            let (executed, transfer) = match *step {
                Step::Run { instruction, next, .. } if instruction.class == Class::Ptwrite => {
                    let (operand, size) = match instruction.length {
                        4 => (rng.u32(..).into(), ItemSize::Four),
                        _ => (rng.u64(..), ItemSize::Eight),
                    };
                    tracer.ptwrite(&instruction, operand, size);
                    ptwrites.extend((fate == Fate::Traced).then_some(operand));
                    (Some(ran(instruction, next)), None)
                }
                Step::Run { instruction, next, context: after } => {
                    let executed = ran(instruction, next);
                    if after == std::mem::replace(&mut context, after) {
                        tracer.execute(&instruction, next).unwrap();
                    } else {
                        tracer.execute_into(&instruction, next, after).unwrap();
                    }
                    match instruction.class {
                        Class::Interrupt => (None, Some((instruction.address, next))),
                        _ => (Some(executed), None),
                    }
                }
                Step::Begin(instruction) => {
                    tracer.begin_transaction(&instruction);
                    (Some(ran(instruction, instruction.end())), None)
                }
                Step::Commit(instruction) => {
                    tracer.commit_transaction(&instruction);
                    (Some(ran(instruction, instruction.end())), None)
                }
                Step::Abort { from, to } => {
                    tracer.abort_transaction(from, to);
                    (None, Some((from, to)))
                }
                Step::Interrupt { from, to, context: after } => {
                    tracer.transfer(from, to, after);
                    context = after;
                    (None, Some((from, to)))
                }
            };
            if fate == Fate::Traced {
                flow.extend(executed);
                transfers.extend(transfer.filter(|_| tracer.fate() != Fate::Untraced));
            }
            if tracer.is_overflowing() && !was_losing {
                overflows.push(flow.len());
            }
        }
        tracer.stop(execution.exit);
        Self { trace: tracer.output().to_vec(), flow, overflows, transfers, ptwrites }
    }

    /// The address of each instruction of the flow.
    pub fn addresses(&self) -> Vec<u64> {
        self.flow.iter().map(|executed| executed.instruction.address).collect()
    }

    /// How many instructions of the flow ran before the PSB at `offset`.
    pub fn count_before(&self, offset: u64) -> usize {
        self.flow.partition_point(|executed| executed.offset <= offset)
    }
}
