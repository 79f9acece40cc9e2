//! `ptrail insns`.

use super::flow::FlowFlags;
use crate::Result;
use crate::input::Input;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  ptrail insns trace.pt --elf ./program --elf libc.so.6@0x7ffff7d80000
  ptrail insns trace.pt --code memory.bin:0x1000:0x8000@0x401000 --format addr
  ptrail insns ring.pt --write-position 0x3f20 --elf vmlinux@0xffffffff9a000000
  zcat trace.pt.gz | ptrail insns - --elf ./program --format json";

/// List every instruction that ran
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Insns {
    #[command(flatten)]
    flags: FlowFlags,
    #[command(flatten)]
    input: Input,
}

impl Insns {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        self.flags.print(&self.input.open(out)?, out, |printer, out, block, detail| {
            printer.instructions(out, block, detail);
        })
    }
}
