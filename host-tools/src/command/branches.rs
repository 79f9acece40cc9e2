//! `ptrail branches`.

use ptrail::view::Branch;

use super::flow::FlowFlags;
use crate::Result;
use crate::input::Input;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  ptrail branches trace.pt --elf ./program --timestamps
  ptrail branches trace.pt --elf ./program --format addr | sort | uniq -c | sort -rn";

/// List every branch that was taken
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Branches {
    #[command(flatten)]
    flags: FlowFlags,
    #[command(flatten)]
    input: Input,
}

impl Branches {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        self.flags.print(&self.input.open(out)?, out, |printer, out, block, detail| {
            for branch in Branch::in_block(block, detail.instructions) {
                printer.branch(out, &branch, detail.time);
            }
        })
    }
}
