//! `struct pt_packet_decoder`

mod shapes;

use alloc::boxed::Box;
use core::ffi::c_int;

use ptrail::cpu::Errata;
use ptrail::packet::{self, Packet as Core, Parser};
use shapes::{Shapes, Window};

use crate::abi::{Config, Error, Packet, Result};
use crate::boundary::{Room, boxed};
use crate::sync::{Psbs, Seek};

pub struct Packets {
    config: Config,
    psbs: Psbs,
    parser: Parser,
    /// The trace from the position on. Empty until the decoder is synchronised.
    rest: &'static [u8],
    /// Made at the first sync. There are none after a PEBS block has begun, in which some first
    /// bytes mean something else.
    shapes: Option<Box<Shapes>>,
    cut_cycles: bool,
}

impl Packets {
    fn new(config: &Config) -> Option<Box<Self>> {
        let (psbs, parser) = (Psbs::default(), Parser::new(Errata::empty()));
        boxed(|| Self { config: *config, psbs, parser, rest: &[], shapes: None, cut_cycles: false })
    }

    const fn config(&self) -> &Config {
        &self.config
    }

    fn offset(&self) -> Result<u64> {
        self.sync_offset().map(|_| (self.config.trace_size() - self.rest.len()) as u64)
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
        self.rest = &trace[self.sync_offset()? as usize..];
        let errata = self.config.errata();
        (self.parser, self.cut_cycles) = (Parser::new(errata), errata.contains(Errata::SKD007));
        if self.shapes.is_none() {
            self.shapes = boxed(Shapes::none);
        }
        Ok(0)
    }

    #[inline(always)]
    fn next_if_known(&mut self, room: &Room<Packet>) -> Option<c_int> {
        let window: &Window = self.rest.first_chunk()?;
        // Processors write padding in long runs, over which a branch is predicted well.
        if let [0, ..] = window {
            self.rest = &self.rest[1..];
            room.put(&Packet::new(Core::Pad, 1)?);
            return Some(1);
        }
        let shapes = self.shapes.as_ref()?;
        let Some((packet, size)) = shapes.apply(window) else {
            let packet = shapes.apply_pair(window)?;
            return self.take(&packet, packet.size as usize, room);
        };
        self.take(&packet, size, room)
    }

    #[inline(always)]
    fn take(&mut self, packet: &Packet, size: usize, room: &Room<Packet>) -> Option<c_int> {
        self.rest = self.rest.get(size..)?;
        room.put(packet);
        Some(size as c_int)
    }

    #[inline(always)]
    fn parse(&mut self) -> core::result::Result<(Core, usize), packet::Error> {
        let (packet, size) = self.parser.parse(self.rest)?;
        match (packet, &mut self.shapes) {
            (Core::Bbp { .. }, shapes) => *shapes = None,
            (_, Some(shapes)) => {
                shapes.learn(self.rest[0], self.parser, self.cut_cycles);
                self.rest
                    .first_chunk()
                    .into_iter()
                    .for_each(|pair| shapes.learn_pair(*pair, packet, size));
            }
            _ => {}
        }
        Ok((packet, size))
    }

    #[inline(always)]
    fn next(&mut self, room: &Room<Packet>) -> Result {
        let packet = match self.parse() {
            Ok((packet, size)) => match Packet::new(packet, size) {
                Some(packet) => packet,
                None => self.unknown().unwrap_or(Ok(Packet::unknown(self.rest.as_ptr(), size)))?,
            },
            Err(error @ packet::Error::UnknownOpcode) => self.unknown().ok_or(error)??,
            Err(error) => return self.sync_offset().and(Err(error.into())),
        };
        self.rest = self.rest.get(packet.size as usize..).ok_or(Error::END)?;
        room.put(&packet);
        Ok(packet.size as c_int)
    }

    /// What the caller's function for unknown packets makes of the next one, if there is a function.
    #[cold]
    fn unknown(&self) -> Option<Result<Packet>> {
        let (decode, at) = (self.config.decode?, self.rest.as_ptr());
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
