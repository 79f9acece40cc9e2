//! `ptrail coverage`.

mod edges;
mod hits;
mod lcov;

use std::io::{self, IsTerminal};

use crate::decode::parallel::count_edges;
use crate::decode::require_flow;
use crate::input::Input;
use crate::input::values::number;
use crate::output::Output;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail coverage trace.pt --elf ./program | sort -rn | head
  ptrail coverage trace.pt --elf ./program --format bitmap > trace.map
  ptrail coverage run.ptrail --format lcov > run.info && genhtml run.info -o html";

/// The sizes of a bitmap: AFL's own, and the largest.
const MAP_SIZE: usize = 1 << 16;
const LARGEST_MAP: usize = 1 << 27;

/// Count how often each edge was taken, or each source line ran
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Coverage {
    /// The output format
    #[arg(long, default_value = "text")]
    format: Format,
    /// The size of the bitmap [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = map_size)]
    map_size: Option<usize>,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Each edge with its count and symbols
    Text,
    /// The same as JSON Lines
    Json,
    /// A byte for each hash of an edge, in the manner of AFL
    Bitmap,
    /// Lines, functions and branches, as a tracefile for genhtml
    Lcov,
}

fn map_size(text: &str) -> Result<usize, String> {
    let size = Some(number(text)?).filter(|size| (1..=LARGEST_MAP).contains(size));
    size.ok_or_else(|| format!("it must be from 1 to {LARGEST_MAP}"))
}

impl Coverage {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        if self.format != Format::Bitmap && self.map_size.is_some() {
            return Err(Error::Usage("--map-size is only for --format bitmap".into()));
        }
        if self.format == Format::Bitmap && io::stdout().is_terminal() {
            return Err(Error::Usage("a bitmap is no text; send it to a file with >".into()));
        }
        let recording = self.input.open_with_binaries(out)?;
        require_flow(&recording)?;
        let gaps = if self.format == Format::Lcov {
            lcov::print(&recording, out)?
        } else {
            let all = count_edges(&recording, out);
            match self.format {
                Format::Bitmap => edges::print_bitmap(&all, self.map_size.unwrap_or(MAP_SIZE), out),
                Format::Json => edges::print_json(&recording, &all, out),
                _ => edges::print_text(&recording, &all, out),
            }
            all.gaps
        };
        if gaps > 0 {
            let noun = if gaps == 1 { "gap" } else { "gaps" };
            out.note(format_args!(
                "the counts leave out what ran in {gaps} {noun}; `ptrail stats` gives the reasons"
            ));
        }
        Ok(())
    }
}
