//! `ptrail script`.

use crate::Result;
use crate::input::Input;
use crate::output::Output;
use crate::script::{self, FieldChoice, Itrace, Request};

const EXAMPLES: &str = "\
Letters of --itrace:
  i[N{i,t,ms,us,ns}]  instructions, every N instructions, ticks or so long [default: 100us]
  b, c, r             all branches; calls only; returns only
  x, w, p             transactions; PTWRITE; power events, frequency changes and PSBs
  e[-o][-l]           errors, less overflows or lost trace
  g[N], l[N]          call chains [default: 16] and last branches [default: 64] on instructions
  sN                  leave out the first N samples

Fields:
  comm pid tid cpu time period event ip sym symoff dso addr flags insn insnlen brstack synth

Examples:
  ptrail script perf.data --itrace=be -F +flags --ns
  ptrail script perf.data --itrace=i1i -F ip,insn
  ptrail script run.ptrail --itrace=i1000ig | stackcollapse-perf.pl";

/// Print samples as `perf script` does
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Script {
    /// The samples to make, in perf's letters
    #[arg(long, value_name = "LETTERS", default_value = Itrace::DEFAULT)]
    itrace: Itrace,
    /// The columns, or with + and - changes to them
    #[arg(short = 'F', long, value_name = "FIELD,...", allow_hyphen_values = true)]
    fields: Vec<FieldChoice>,
    /// Show times to the nanosecond
    #[arg(long)]
    ns: bool,
    #[command(flatten)]
    input: Input,
}

impl Script {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let request = Request { itrace: self.itrace, fields: &self.fields, nanoseconds: self.ns };
        script::print(&self.input.open_with_binaries(out)?, &request, out)
    }
}
