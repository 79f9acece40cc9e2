//! `ptrail packets`.

use std::fmt::Display;

use ptrail::Budget;
use ptrail::buffer::{Format, bts};
use ptrail::event::Clock;
use ptrail::packet::{Decoder, Located, Packet, SyncTo};

use crate::decode::parallel::{Relay, Stop, Work, Worker};
use crate::input::Input;
use crate::output::describe::{self, Value};
use crate::output::{Output, PacketPrinter, ReportFormat};
use crate::recording::{Stream, StreamTrace};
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
        let (streams, timestamps) = (&recording.streams[..], self.timestamps);
        let lister = |()| Lister {
            streams,
            printer: self.format.printer(&recording),
            timestamps,
            open: None,
        };
        Relay::new(&recording, Work::Listing).run(std::iter::repeat(()), lister, out, drop);
        decode::require_psb(&recording)
    }
}

struct Lister<'a> {
    streams: &'a [Stream],
    printer: Box<dyn PacketPrinter + 'a>,
    timestamps: bool,
    open: Option<Place<'a>>,
}

/// A place in a stream: its start, or where a piece begins.
struct Place<'a> {
    stream: &'a Stream,
    offset: Option<u64>,
    packets: Decoder<StreamTrace<'a>>,
    clock: Clock,
}

fn packets(stream: &Stream) -> Decoder<StreamTrace<'_>> {
    Decoder::new(stream.trace(), stream.config.events.errata)
}

fn sync(packets: &mut Decoder<StreamTrace<'_>>, to: SyncTo) -> Option<u64> {
    Budget::finish(|budget| packets.sync(to, budget))
}

impl Place<'_> {
    /// Passes each packet, with the clock after it, to `take`, up to the first PSB from `until` on.
    #[inline]
    fn read(
        &mut self,
        until: u64,
        mut take: impl FnMut(Located, &Clock) -> Option<()>,
    ) -> Option<u64> {
        self.offset.inspect(|offset| _ = sync(&mut self.packets, SyncTo::Offset(*offset)));
        // Damage can make a PSB that a search would not find, and at which no piece can begin.
        let is_cut =
            |at| at == until || sync(&mut packets(self.stream), SyncTo::Offset(at)).is_some();
        for at in &mut self.packets {
            if at.offset >= until && at.packet == Ok(Packet::Psb) && is_cut(at.offset) {
                return Some(at.offset);
            }
            if let Ok(packet) = &at.packet {
                self.clock.update(packet);
            }
            take(at, &self.clock)?;
        }
        None
    }

    fn records(&self) -> impl Iterator<Item = bts::Located> {
        bts::Records::starting_at(self.stream.trace(), self.offset.unwrap_or(0))
    }

    fn stop(&mut self, offset: u64, timestamps: bool) -> Stop<Option<Clock>> {
        self.offset = Some(offset);
        self.clock.normalize();
        Stop { offset, state: timestamps.then(|| self.clock.clone()) }
    }
}

impl Worker for Lister<'_> {
    /// The clock, if it shows.
    type State = Option<Clock>;
    type Sum = ();

    fn open(&mut self, stream: usize) {
        let stream = &self.streams[stream];
        let clock = Clock::new(&stream.config.events);
        self.open = Some(Place { stream, offset: None, packets: packets(stream), clock });
        self.printer.stream(&mut Output::nowhere(), stream.source, false);
    }

    fn guess(
        &mut self,
        offset: u64,
        earlier: Option<&Option<Clock>>,
    ) -> Option<Stop<Option<Clock>>> {
        let place = self.open.as_mut()?;
        (place.offset, place.clock) = (Some(offset), Clock::new(&place.stream.config.events));
        let offset = if place.stream.format != Format::Pt {
            place.records().next()?.offset
        } else if self.timestamps {
            // A period to measure a cycle by, one to come to the same time, and one that holds it.
            sync(&mut place.packets, SyncTo::Offset(offset));
            let earliest = (0..3).map_while(|_| sync(&mut place.packets, SyncTo::Previous)).last();
            place.offset = earliest.or(place.offset);
            earlier.into_iter().flatten().for_each(|clock| place.clock.assume(clock));
            place.read(offset, |_, _| Some(()))?
        } else {
            offset
        };
        Some(place.stop(offset, self.timestamps))
    }

    fn resume(&mut self, stop: &Stop<Option<Clock>>) {
        if let Some(place) = &mut self.open {
            place.offset = Some(stop.offset);
            stop.state.iter().for_each(|clock| place.clock.clone_from(clock));
        }
    }

    fn run(&mut self, until: u64, out: &mut Output) -> Option<Stop<Option<Clock>>> {
        let (place, printer, timestamps) =
            (self.open.as_mut()?, &mut *self.printer, self.timestamps);
        if place.offset.is_none() {
            printer.stream(out, place.stream.source, self.streams.len() > 1);
        }
        let offset = if place.stream.format == Format::Pt {
            let mut last_ip = 0;
            place.read(until, |at, clock| {
                print_packet(printer, out, &at, &mut last_ip, clock.time().filter(|_| timestamps));
                out.spill().continue_value()
            })?
        } else {
            let mut records = place.records();
            loop {
                let at = records.next()?;
                if at.offset >= until {
                    break at.offset;
                }
                print_record(printer, out, &at);
                out.spill().continue_value()?;
            }
        };
        Some(place.stop(offset, timestamps))
    }

    fn sum(&mut self) {}
}

fn print_error(
    printer: &mut dyn PacketPrinter,
    out: &mut Output,
    offset: u64,
    error: &dyn Display,
) {
    printer.packet(out, offset, "error", &[("message", Value::Text(&error.to_string()))]);
}

fn print_record(printer: &mut dyn PacketPrinter, out: &mut Output, at: &bts::Located) {
    match at.record {
        Ok(record) => {
            let fields = [
                ("from", Value::Address(record.from)),
                ("to", Value::Address(record.to)),
                ("predicted", Value::Flag(record.predicted())),
            ];
            printer.packet(out, at.offset, "bts", &fields);
        }
        Err(fault) => print_error(printer, out, at.offset, &fault),
    }
}

#[inline]
fn print_packet(
    printer: &mut dyn PacketPrinter,
    out: &mut Output,
    &Located { offset, ref packet, .. }: &Located,
    last_ip: &mut u64,
    time: Option<u64>,
) {
    match packet {
        Ok(packet) => describe::packet(packet, *last_ip, |name, fields| {
            let tells_time = matches!(packet, Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cyc(_));
            match time.filter(|_| tells_time) {
                Some(time) => {
                    let fields = [fields, &[("time", Value::Count(time))]].concat();
                    printer.packet(out, offset, name, &fields);
                }
                None => printer.packet(out, offset, name, fields),
            }
        }),
        Err(error) => print_error(printer, out, offset, error),
    }
    *last_ip = match packet {
        Ok(Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip)) => {
            ip.expand(*last_ip).unwrap_or(*last_ip)
        }
        Ok(Packet::Psb) => 0,
        _ => *last_ip,
    };
}
