//! A timeline of calls for Perfetto, in its own format: a track of slices for each stream or thread.

use std::cell::RefCell;
use std::io::{self, Write};

use prost::Message;
use ptrail::cpu::WallClock;

use super::Export;
use super::slices::{self, Picture};
use crate::Result;
use crate::command::stacks;
use crate::decode;
use crate::output::{Annotation, Output};
use crate::recording::Recording;

/// The values of `TrackEvent.type`.
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;

/// The bits of `TracePacket.sequence_flags`.
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// The first byte of an entry of `Trace.packet`: field 1, with a length.
const PACKET_KEY: u8 = 1 << 3 | 2;

// The parts of `perfetto_trace.proto` that are needed, under its names.

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, required, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<InternedData>,
    #[prost(uint32, required, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(uint32, required, tag = "9")]
    r#type: u32,
    #[prost(uint64, optional, tag = "10")]
    name_iid: Option<u64>,
    #[prost(uint64, required, tag = "11")]
    track_uuid: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<EventName>,
}

#[derive(Message)]
struct EventName {
    #[prost(uint64, required, tag = "1")]
    iid: u64,
    #[prost(string, required, tag = "2")]
    name: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, required, tag = "1")]
    uuid: u64,
    #[prost(string, required, tag = "2")]
    name: String,
}

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    decode::require_flow(recording)?;
    let sections = recording.image.sections();
    let annotation = Annotation::new(recording, &sections, false);
    let starts: Vec<_> = recording.streams.iter().map(decode::lowest_tsc).collect();
    let origin = starts.iter().flatten().min().copied();
    let clock = recording.wall_clock.filter(|_| command.tsc_mhz.is_none());
    match (origin, command.tsc_mhz) {
        (None, _) => out.note(format_args!("there is no time, so 1 ns stands for an instruction")),
        (_, None) if clock.is_none() => {
            out.note(format_args!("1 ns stands for a TSC tick; --tsc-mhz gives true times"))
        }
        _ => {}
    }
    command.write(out, |file| {
        let file = RefCell::new(file);
        let tracks = slices::draw(recording, &annotation, &command.fault, |number, met| {
            let mut track = Track {
                file: &file,
                number: number as u32 + 1,
                origin,
                clock,
                megahertz: command.tsc_mhz.map_or(1000, |mhz| mhz.get().into()),
                now: 0,
                interned: 0,
                buffer: Vec::new(),
                result: Ok(()),
            };
            let (uuid, name) = (track.number.into(), stacks::title(recording, met));
            track.write(TracePacket {
                track_descriptor: Some(TrackDescriptor { uuid, name }),
                sequence_flags: STATE_CLEARED,
                ..TracePacket::default()
            });
            track.advance(starts[met.index], 0);
            track
        });
        tracks.into_iter().try_for_each(|(track, _)| track.result)
    })
}

struct Track<'f, 'w> {
    file: &'f RefCell<&'w mut dyn Write>,
    /// The id of the track, and of its sequence of packets.
    number: u32,
    /// The TSC at time zero. Without one, instructions are counted.
    origin: Option<u64>,
    /// The input's own clock, which takes the place of the frequency.
    clock: Option<WallClock>,
    megahertz: u128,
    /// In nanoseconds. It never goes back, or Perfetto would sort ends before their beginnings.
    now: u64,
    /// How many names have been written.
    interned: usize,
    buffer: Vec<u8>,
    result: io::Result<()>,
}

impl Track<'_, '_> {
    fn write(&mut self, packet: TracePacket) {
        if self.result.is_ok() {
            self.buffer.clear();
            self.buffer.push(PACKET_KEY);
            let packet = TracePacket { trusted_packet_sequence_id: self.number, ..packet };
            packet.encode_length_delimited(&mut self.buffer).expect("a vector has room");
            self.result = self.file.borrow_mut().write_all(&self.buffer);
        }
    }

    fn event(&mut self, event: TrackEvent, interned_data: Option<InternedData>) {
        self.write(TracePacket {
            timestamp: Some(self.now),
            track_event: Some(TrackEvent { track_uuid: self.number.into(), ..event }),
            interned_data,
            sequence_flags: NEEDS_STATE,
            ..TracePacket::default()
        });
    }
}

impl Picture for Track<'_, '_> {
    fn advance(&mut self, time: Option<u64>, instructions: u64) {
        let now = self.origin.map_or(instructions.into(), |origin| {
            let time = time.unwrap_or(0).max(origin);
            match self.clock {
                Some(clock) => {
                    clock.nanoseconds(time).wrapping_sub(clock.nanoseconds(origin)).into()
                }
                None => u128::from(time - origin) * 1000 / self.megahertz,
            }
        });
        // Perfetto's times are signed.
        self.now = self.now.max(now.min(i64::MAX as u128) as u64);
    }

    fn open(&mut self, number: usize, name: &str) {
        let iid = number as u64 + 1;
        let interned = (number >= self.interned)
            .then(|| InternedData { event_names: vec![EventName { iid, name: name.into() }] });
        self.interned = self.interned.max(number + 1);
        let event = TrackEvent { r#type: SLICE_BEGIN, name_iid: Some(iid), ..Default::default() };
        self.event(event, interned);
    }

    fn close(&mut self) {
        self.event(TrackEvent { r#type: SLICE_END, ..Default::default() }, None);
    }

    fn mark(&mut self, text: &str) {
        let name = Some(text.into());
        self.event(TrackEvent { r#type: INSTANT, name, ..Default::default() }, None);
    }

    fn is_wanted(&self) -> bool {
        self.result.is_ok()
    }
}
