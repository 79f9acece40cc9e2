//! `struct pt_packet_decoder`

mod cursor;
mod shapes;

use alloc::boxed::Box;
use core::ffi::c_int;

use cursor::Cursor;
use ptrail::cpu::Errata;
use ptrail::packet::{self, Packet as Core, Parser};
use shapes::Shapes;

use crate::abi::{Config, Error, Packet, Result};
use crate::boundary::{Room, boxed};
use crate::sync::{Psbs, Seek};

/// The cursor comes first, where the shortest instructions reach it.
#[repr(C)]
pub struct Packets {
    /// Empty until the decoder is synchronised. It is made anew whenever `shapes` change.
    cursor: Cursor,
    config: Config,
    psbs: Psbs,
    parser: Parser,
    /// Made at the first sync. There are none after a PEBS block has begun, in which some first
    /// bytes mean something else.
    shapes: Option<Box<Shapes>>,
    cut_cycles: bool,
}

impl Packets {
    fn new(config: &Config) -> Option<Box<Self>> {
        let (cursor, psbs, parser) =
            (Cursor::new(&[], None), Psbs::default(), Parser::new(Errata::empty()));
        boxed(|| Self { cursor, config: *config, psbs, parser, shapes: None, cut_cycles: false })
    }

    const fn config(&self) -> &Config {
        &self.config
    }

    fn offset(&self) -> Result<u64> {
        self.sync_offset().map(|_| (self.config.trace_size() - self.cursor.rest().len()) as u64)
    }

    fn sync_offset(&self) -> Result<u64> {
        self.psbs.sync_offset()
    }

    fn sync(&mut self, seek: Seek) -> Result {
        let (trace, position) = (self.config.trace(), self.offset().ok());
        match seek {
            // Packets can be read from anywhere.
            Seek::At(offset) if offset <= trace.len() as u64 => self.psbs.choose(offset),
            _ => _ = self.psbs.seek(trace, seek, position, |_| Ok(0))?,
        }
        let (rest, errata) = (&trace[self.sync_offset()? as usize..], self.config.errata());
        (self.parser, self.cut_cycles) = (Parser::new(errata), errata.contains(Errata::SKD007));
        if self.shapes.is_none() {
            self.shapes = boxed(Shapes::none);
            self.shapes.iter_mut().for_each(|shapes| shapes.learn(0, self.parser, false));
        }
        self.cursor = Cursor::new(rest, self.shapes.as_deref());
        Ok(0)
    }

    #[inline(always)]
    fn next_if_known(&mut self, room: &Room<Packet>) -> Option<c_int> {
        // SAFETY: see the field.
        let packet = unsafe { self.cursor.next() }?;
        room.put(&packet);
        Some(packet.size as c_int)
    }

    #[inline(always)]
    fn next(&mut self, room: &Room<Packet>) -> Result {
        let rest = self.cursor.rest();
        let packet = self.parse(rest)?;
        let rest = rest.get(packet.size as usize..).ok_or(Error::END)?;
        self.cursor = Cursor::new(rest, self.shapes.as_deref());
        room.put(&packet);
        Ok(packet.size as c_int)
    }

    /// The packet at the start of `rest`, whose shape is noted.
    #[inline(always)]
    fn parse(&mut self, rest: &'static [u8]) -> Result<Packet> {
        let (packet, size) = match self.parser.parse(rest) {
            Ok(parsed) => parsed,
            Err(error @ packet::Error::UnknownOpcode) => return self.unknown().ok_or(error)?,
            Err(error) => return self.sync_offset().and(Err(error.into())),
        };
        self.cursor = Cursor::new(rest, None);
        self.shapes.take_if(|_| matches!(packet, Core::Bbp { .. }));
        if let (Some(shapes), Some(&pair)) = (&mut self.shapes, rest.first_chunk()) {
            shapes.learn_pair(pair, packet, size);
            shapes.learn(pair[0], self.parser, self.cut_cycles);
        }
        let unknown = || self.unknown().unwrap_or(Ok(Packet::unknown(rest.as_ptr(), size)));
        Packet::new(packet, size).map_or_else(unknown, Ok)
    }

    /// What the caller's function for unknown packets makes of the next one, if there is a function.
    #[cold]
    fn unknown(&self) -> Option<Result<Packet>> {
        let (decode, at) = (self.config.decode?, self.cursor.rest().as_ptr());
        let mut packet = Packet::unknown(at, 0);
        let size =
            unsafe { decode(&mut packet.payload, &self.config, at, self.config.decode_context) };
        packet.size = size as u32;
        Some(match size {
            ..0 => Err(Error(size)),
            0..=255 => Ok(packet),
            _ => Err(Error::INVALID),
        })
    }
}

object_functions!(Packets: pt_pkt_alloc_decoder, pt_pkt_free_decoder, pt_pkt_get_config,
    pt_pkt_get_offset, pt_pkt_get_sync_offset);
sync_functions!(&mut Packets: pt_pkt_sync_forward, pt_pkt_sync_backward, pt_pkt_sync_set);

next_function!(pt_pkt_next(&mut Packets, Packet): next_if_known, next);
