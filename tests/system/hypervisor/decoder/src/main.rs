//! Prints a defmt log as text: a frame to a line, after its level if it has one.

use std::io::{BufWriter, Write, stdout};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use defmt_decoder::{DecodeError, Table};

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().collect();
    let [_, program, log] = &arguments[..] else { bail!("usage: ptrail-defmt-decoder ELF LOG") };
    let table = Table::parse(&fs::read(program)?)?.context("the program does not use defmt")?;
    let log = fs::read(log)?;
    ensure!(log.ends_with(&[0]), "the log is empty, or its last frame is cut short");

    let mut decoder = table.new_stream_decoder();
    let mut out = BufWriter::new(stdout().lock());
    // The decoder moves all that it holds after each frame, so it is given little at a time.
    for piece in log.chunks(256) {
        decoder.received(piece);
        loop {
            match decoder.decode() {
                Ok(frame) => writeln!(out, "{}", frame.display(false))?,
                Err(DecodeError::UnexpectedEof) => break,
                Err(error) => bail!(error),
            }
        }
    }
    Ok(out.flush()?)
}
