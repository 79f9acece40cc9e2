//! Checks that a linked x86-64 program is fit for a dying kernel: small, shallow, and free of
//! allocators, panics and SIMD. It reads the machine code and runs nothing.

mod forbidden;
mod frame;
mod program;
mod stack;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use program::Program;

/// Measures a statically linked x86-64 ELF program, and exits with 1 if it breaks a rule.
#[derive(Parser)]
struct Options {
    /// The program, with its symbols
    program: PathBuf,
    /// A function whose stack use is measured
    #[arg(long, default_value = "_start")]
    entry: Vec<String>,
    /// Measure no stack, for a program whose calls through trait objects look like recursion
    #[arg(long)]
    no_stack: bool,
    /// The limit on code and constants, in bytes
    #[arg(long)]
    max_size: Option<u64>,
    /// The limit on the stack that a call to an entry uses, in bytes
    #[arg(long)]
    max_stack: Option<u64>,
    /// Show the largest symbols and the deepest chains even if they are within the limits
    #[arg(short, long)]
    verbose: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let program = Program::load(&options.program)
        .with_context(|| format!("cannot read {}", options.program.display()))?;
    println!("{}", options.program.display());
    let mut report = Report { verbose: options.verbose, failed: false };

    let mut symbols: Vec<_> = program.symbols.iter().collect();
    symbols.sort_by_key(|symbol| Reverse(symbol.size));
    let largest = symbols.iter().take(25).map(|symbol| (symbol.size, symbol.name.as_str()));
    report.figure("code and constants", program.size, options.max_size, largest);

    for entry in options.entry.iter().filter(|_| !options.no_stack) {
        match stack::deepest_chain(&program, program.function_named(entry)?) {
            Ok(chain) => {
                let what = format!("stack from {entry}");
                report.figure(&what, stack::total(&chain), options.max_stack, chain);
            }
            Err(cause) => report.forbid("a stack with no bound", &[format!("{cause:#}")]),
        }
    }

    report.forbid("an allocator", &forbidden::allocators(&program));
    report.forbid("a panic path", &forbidden::panics(&program));
    report.forbid("SIMD or x87 instructions", &forbidden::vector_instructions(&program));
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Report {
    verbose: bool,
    failed: bool,
}

impl Report {
    /// Prints a number of bytes and, if it is over its limit, what it is made of.
    fn figure<'a>(
        &mut self,
        what: &str,
        bytes: u64,
        limit: Option<u64>,
        parts: impl IntoIterator<Item = (u64, &'a str)>,
    ) {
        let over = limit.is_some_and(|limit| bytes > limit);
        let limit = limit.map(|limit| format!(", limit {limit}")).unwrap_or_default();
        println!("  {}{what}: {bytes} bytes{limit}", if over { "FAILED: " } else { "" });
        if over || self.verbose {
            parts.into_iter().for_each(|(bytes, name)| println!("    {bytes:6} {name}"));
        }
        self.failed |= over;
    }

    fn forbid(&mut self, what: &str, findings: &[String]) {
        if !findings.is_empty() {
            println!("  FAILED: {what}");
            findings.iter().for_each(|finding| println!("    {finding}"));
            self.failed = true;
        }
    }
}
