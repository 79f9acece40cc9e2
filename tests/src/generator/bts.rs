//! An execution put through the BTS tracer, with the flow that a decoder must find.

use fastrand::Rng;
use ptrail::buffer::bts::Layout;
use ptrail::cpu::{AddressRange, RangeUse};
use ptrail::flow::Config;
use ptrail::x86::Class;
use ptrail_tracer::{BtsStyle, BtsTracer, Context, Fate, Instruction, Levels, Tracer};

use super::{Execution, Program, Shape, Step};

/// An instruction that a decoder shows.
#[derive(Clone, Copy, Debug)]
pub struct Shown {
    /// The instruction.
    pub instruction: Instruction,
    /// The context in which it ran.
    pub context: Context,
    /// Whether it was only interrupted, but could have made the interrupt's record itself.
    pub optional: bool,
    /// The number of the record that proves it.
    pub record: usize,
    /// Whether it is at the source of that record.
    pub is_source: bool,
}

/// A program, one execution of it, and its BTS records.
pub struct BtsCase {
    /// The code.
    pub program: Program,
    /// The size of the records.
    pub layout: Layout,
    /// What the decoder is to be told: the addresses of the traced privilege levels.
    pub config: Config,
    /// The records, oldest first.
    pub trace: Vec<u8>,
    /// The instructions from the start of tracing to the last record.
    pub flow: Vec<Shown>,
}

impl BtsCase {
    /// A case of about `steps` steps. The seed also chooses the layout and the traced levels.
    pub fn new(seed: u64, steps: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let layout = [Layout::Bits64, Layout::Bits32, Layout::Compat][seed as usize % 3];
        let levels = if seed % 4 == 3 { Levels::User } else { Levels::All };
        let several_modes = layout != Layout::Bits64;
        let shape = Shape { several_spaces: false, several_modes, stack_tricks: true };
        let mut program = Program::new(rng, shape);
        // In a record, address 0 stands for the start or the end of tracing.
        program.modules.retain(|it| it.base != 0 && it.mode == layout.mode_at(it.base));
        // An untraced kernel lies above its programs.
        let top = if layout == Layout::Bits64 { 1 << 63 } else { 0xc000_0000 };
        program.modules.retain(|it| levels == Levels::All || it.user == (it.base < top));

        let mut config = Config::DEFAULT;
        let traced = match levels {
            Levels::User => &[(0, 0xbfff_ffff), (0xd000_0000, u64::MAX >> 1)][..],
            _ => &[(0, u64::MAX)],
        };
        for (range, &(first, last)) in config.filters.0.iter_mut().zip(traced) {
            *range = AddressRange { purpose: RangeUse::Filter, first, last };
        }
        let execution = Execution::new(rng, &program, steps);
        let mut case = Self { program, layout, config, trace: Vec::new(), flow: Vec::new() };
        case.record(&execution, levels);
        case
    }

    fn record(&mut self, execution: &Execution, levels: Levels) {
        let wide = self.layout != Layout::Bits32;
        let mut tracer = BtsTracer::new(BtsStyle { levels, wide, ring: None }).unwrap();
        let (mut context, size) = (execution.context, self.layout.record_size());
        let count = |tracer: &mut BtsTracer| tracer.output().written() as usize / size;
        tracer.start(execution.entry, context);
        for step in &execution.steps {
            let (fate, record, before) = (tracer.fate(), count(&mut tracer), context);
            let (instruction, optional) = match *step {
                Step::Run { instruction, next, context: after } => {
                    tracer.execute_into(&instruction, next, after).unwrap();
                    context = after;
                    (Some(instruction), false)
                }
                Step::Begin(instruction) | Step::Commit(instruction) => (Some(instruction), false),
                Step::Abort { from, to } | Step::Interrupt { from, to, .. } => {
                    if let Step::Interrupt { context: after, .. } = *step {
                        context = after;
                    }
                    tracer.transfer(from, to, context);
                    let is_mapped = !self.program.bytes_at(None, from).is_empty();
                    let at = is_mapped
                        .then(|| self.program.code_at(&before, from).instructions[&from].0);
                    // No near branch leaves the traced level.
                    let leaves = levels == Levels::User && !context.user;
                    let fits = |at: &Instruction| match at.target {
                        Some(target) => target == to,
                        None => at.class.is_far() || at.class.is_branch() && !leaves,
                    };
                    (at.filter(fits), true)
                }
            };
            let is_source = count(&mut tracer) > record;
            let is_shown = |it: &Instruction| fate == Fate::Traced && it.class != Class::Interrupt;
            let shown =
                |instruction| Shown { instruction, context: before, optional, record, is_source };
            self.flow.extend(instruction.filter(is_shown).map(shown));
        }
        let records = count(&mut tracer);
        self.flow.retain(|shown| shown.record < records);
        self.trace = tracer.output().to_vec();
    }

    /// What is shown if the trace begins with the record of this number.
    pub fn flow_from(&self, record: usize) -> &[Shown] {
        let is_lost = |it: &Shown| it.record < record || it.record == record && !it.is_source;
        &self.flow[self.flow.partition_point(is_lost)..]
    }
}
