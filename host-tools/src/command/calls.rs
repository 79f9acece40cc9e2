//! `ptrail calls`.

use ptrail::view::{self, Change, Report, Role, Step};

use super::crash::{self, FaultFlags};
use super::stacks::{self, Watcher};
use crate::decode;
use crate::input::Input;
use crate::output::{Annotation, Append, ColorFlag, Output};
use crate::recording::{Origin, Recording};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail calls crash.ptrail --depth 4
  ptrail calls serial.log --symbols kallsyms --core 1 --stack";

/// Show the calls and returns, indented, with times
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Calls {
    /// Show only the call stack at the end
    #[arg(long)]
    stack: bool,
    /// Leave out what is more than this many calls deep
    #[arg(long, value_name = "CALLS", conflicts_with = "stack")]
    depth: Option<usize>,
    #[command(flatten)]
    color: ColorFlag,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fault: FaultFlags,
}

impl Calls {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let recording = self.input.open_with_binaries(out)?;
        recording.selection.refuse_counts("calls")?;
        let verdict = match decode::require_flow(&recording) {
            // The selection may lie within a gap, which is then shown.
            Err(Error::NothingSelected) if !self.stack => Err(Error::NothingSelected),
            verdict => Ok(verdict?),
        };
        let sections = recording.image.sections();
        let annotation = Annotation::new(&recording, &sections, self.color.is_on());
        let mut printer = Printer {
            command: self,
            recording: &recording,
            out,
            annotation,
            entered: None,
            announced: None,
            start: None,
            has_switches: recording.has_switches(),
        };
        stacks::follow(&recording, &self.fault, crash::crashed_first(&recording), &mut printer);
        verdict
    }

    fn shows(&self, step: &Step<'_>) -> bool {
        let depth = match step.change {
            Change::Gap(_) | Change::Diverted { .. } => 0,
            Change::Return { .. } => step.stack.depth() + 1,
            _ => step.stack.depth(),
        };
        !self.stack && self.depth.is_none_or(|deepest| depth <= deepest)
    }
}

struct Printer<'a, 'o> {
    command: &'a Calls,
    recording: &'a Recording,
    out: &'a mut Output<'o>,
    annotation: Annotation<'a>,
    /// The stack in hand, and the number of the one that the last heading named.
    entered: Option<(usize, Origin<'a>)>,
    announced: Option<usize>,
    /// The TSC from which times are counted.
    start: Option<u64>,
    has_switches: bool,
}

impl Printer<'_, '_> {
    fn announce(&mut self) {
        let Some((number, origin)) = self.entered else { return };
        if self.announced.replace(number) != Some(number) {
            crash::begin(self.out, &self.annotation, self.recording, origin);
            // Threads that take turns share one count, so that their times can be compared.
            self.start = self.start.filter(|_| self.has_switches);
        }
    }
}

impl<'a> Watcher<'a> for Printer<'a, '_> {
    fn enter(&mut self, number: usize, origin: Origin<'a>) {
        self.entered = Some((number, origin));
    }

    fn step(&mut self, step: &Step<'_>) -> bool {
        if !self.command.shows(step) {
            return true;
        }
        self.announce();
        if let (None, Some(time)) = (self.start, step.time) {
            let heading = format_args!("calls: ticks from TSC {time:#x}");
            self.out.buffer.text(&self.annotation.painted(Role::Heading, heading)).text("\n");
            self.start = step.time;
        }
        self.out.report(&Report::step(step, &self.annotation, self.start));
        self.out.spill().is_continue()
    }

    fn end(&mut self, calls: &view::Calls<'_>, time: Option<u64>) {
        if self.command.stack {
            self.announce();
            view::Annotate::turn_to(&self.annotation, None, time);
            self.out.report(&Report::stack(calls.stack(), &self.annotation));
        }
    }
}
