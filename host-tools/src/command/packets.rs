//! `ptrail packets`.

use std::fmt::Display;
use std::ops::ControlFlow;

use ptrail::buffer::bts;
use ptrail::event::Clock;
use ptrail::packet::{Located, Packet};

use crate::input::Input;
use crate::output::describe::{self, Value};
use crate::output::{Output, PacketPrinter, ReportFormat};
use crate::recording::Stream;
use crate::{Result, decode};

const EXAMPLES: &str = "\
Examples:
  ptrail packets trace.pt
  ptrail packets trace.pt --format json | jq -r .kind | sort | uniq -c";

/// List the packets of a trace, or its BTS records
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Packets {
    /// The output format
    #[arg(long, default_value = "text")]
    format: ReportFormat,
    /// Add to each TSC, MTC and CYC the TSC that the decoder takes from it
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    input: Input,
}

impl Packets {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let recording = self.input.open(out)?;
        recording.selection.refuse_cuts("packets")?;
        let mut printer = self.format.printer(&recording);
        // A break means that the output failed, which the output itself reports.
        let _ = recording.streams.iter().try_for_each(|stream| {
            printer.stream(out, stream.source, recording.streams.len() > 1);
            list_records(stream, &mut *printer, out)?;
            list(stream, self.timestamps, &mut *printer, out)
        });
        decode::require_psb(&recording)
    }
}

fn print_error(
    printer: &mut dyn PacketPrinter,
    out: &mut Output,
    offset: u64,
    error: &dyn Display,
) {
    printer.packet(out, offset, "error", &[("message", Value::Text(&error.to_string()))]);
}

fn list_records(
    stream: &Stream,
    printer: &mut dyn PacketPrinter,
    out: &mut Output,
) -> ControlFlow<()> {
    for bts::Located { offset, record, .. } in decode::records(stream) {
        match record {
            Ok(record) => {
                let fields = [
                    ("from", Value::Address(record.from)),
                    ("to", Value::Address(record.to)),
                    ("predicted", Value::Flag(record.predicted())),
                ];
                printer.packet(out, offset, "bts", &fields);
            }
            Err(fault) => print_error(printer, out, offset, &fault),
        }
        out.spill()?;
    }
    ControlFlow::Continue(())
}

fn list(
    stream: &Stream,
    timestamps: bool,
    printer: &mut dyn PacketPrinter,
    out: &mut Output,
) -> ControlFlow<()> {
    let (mut last_ip, mut clock) = (0, Clock::new(&stream.config.events));
    for Located { offset, packet, .. } in decode::packets(stream) {
        match &packet {
            Ok(packet) => describe::packet(packet, last_ip, |name, fields| {
                clock.update(packet);
                let tells_time = matches!(packet, Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cyc(_));
                match clock.time().filter(|_| timestamps && tells_time) {
                    Some(time) => {
                        let fields = [fields, &[("time", Value::Count(time))]].concat();
                        printer.packet(out, offset, name, &fields);
                    }
                    None => printer.packet(out, offset, name, fields),
                }
            }),
            Err(error) => print_error(printer, out, offset, error),
        }
        last_ip = match packet {
            Ok(Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip)) => {
                ip.expand(last_ip).unwrap_or(last_ip)
            }
            Ok(Packet::Psb) => 0,
            _ => last_ip,
        };
        out.spill()?;
    }
    ControlFlow::Continue(())
}
