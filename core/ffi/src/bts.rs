//! BTS. Only these functions lead to its decoder, so a program that calls none links none of it.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::task::Poll;

use ptrail::Budget;
use ptrail::buffer::bts::{self, Area, AreaTrace, Layout};
use ptrail::buffer::{Format, Ring, Stall, Trace, Windowed};
use ptrail::cpu::{AddressRange, RangeUse};
use ptrail::flow::{self, Config, Progress};
use ptrail::view;

use crate::batch::Collector;
use crate::boundary::{Buffer, answer, array, open, out, place, room, shared};
use crate::code::Code;
use crate::decoder::{Decoder, Kind, ptrail_decoder_size};
use crate::input::{self, Input, Memory, Window};
use crate::outcome::Outcome;

/// The size of BTS records, and the mode of their code.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum BtsLayout {
    /// Records of 24 bytes, and 64-bit code.
    Wide,
    /// Records of 12 bytes, and 32-bit code.
    Narrow,
    /// Records of 24 bytes. The code below 4 GiB is 32-bit, and any other is 64-bit.
    Compat,
}

/// In the order of `BtsLayout`.
pub(crate) const LAYOUTS: [Layout; 3] = [Layout::Bits64, Layout::Bits32, Layout::Compat];

/// What makes a `ptrail_input` BTS. That input's `memory` takes linear addresses, and its `state`
/// is not used.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bts {
    /// The ring, if the input's `memory.read` is set.
    pub area: Area,
    /// If only one privilege level was recorded, the first and the last address of its code.
    /// Otherwise zeros.
    pub traced: [u64; 2],
    /// A `ptrail_bts_layout`.
    pub layout: u8,
}

/// The trace of an [`Input`] with a [`Bts`].
pub(crate) struct Source {
    bytes: Bytes,
    layout: Layout,
}

enum Bytes {
    Area(AreaTrace<Windowed<Memory, &'static mut Window>>),
    Flat(bts::Bts<Ring<'static>>),
}

impl Bts {
    pub(crate) fn config(&self) -> Config {
        let ([first, last], mut config) = (self.traced, Config::DEFAULT);
        if last != 0 {
            config.filters.0[0] = AddressRange { purpose: RangeUse::Filter, first, last };
        }
        config
    }

    #[inline(never)]
    pub(crate) unsafe fn open(
        &self,
        input: &Input,
        slot: &'static mut MaybeUninit<Source>,
        window: &'static mut MaybeUninit<Window>,
    ) -> Result<&'static mut Source, Outcome> {
        let layout = *LAYOUTS.get(usize::from(self.layout)).ok_or(Outcome::Invalid)?;
        if self.traced[0] > self.traced[1] {
            return Err(Outcome::BadRange);
        }
        let bytes = if input.memory.read.is_some() {
            let window = window.write([0; _]);
            Bytes::Area(AreaTrace::windowed(
                &self.area,
                layout,
                input.wrap()?,
                input.memory,
                window,
            ))
        } else if input.bytes.is_null() {
            return Err(Outcome::Null);
        } else {
            let size = layout.whole(input.size as u64) as usize;
            let (position, wrap) = input.flat_ring(size)?;
            let ring = bts::Bts::ring(unsafe { array(input.bytes, size) }?, position, wrap, layout);
            Bytes::Flat(ring.ok_or(Outcome::Invalid)?)
        };
        Ok(slot.write(Source { bytes, layout }))
    }
}

macro_rules! either {
    ($bytes:expr, $trace:ident => $call:expr) => {
        match $bytes {
            Bytes::Area($trace) => $call,
            Bytes::Flat($trace) => $call,
        }
    };
}

impl Trace for Source {
    fn size(&mut self) -> Poll<u64> {
        either!(&mut self.bytes, trace => trace.size())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        either!(&mut self.bytes, trace => trace.seek(offset))
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        either!(&self.bytes, trace => trace.segment())
    }

    fn wrapped(&self) -> bool {
        either!(&self.bytes, trace => trace.wrapped())
    }

    #[inline(always)]
    fn format(&self) -> Format {
        Format::Bts(self.layout)
    }
}

/// What the functions of a `ptrail_decoder` do for BTS.
pub(crate) trait Decode {
    fn rewind(&mut self);
    fn run(&mut self, collector: &mut Collector<'_>, budget: &mut Budget) -> Progress;
    fn tail(&mut self, tail: &mut view::Tail<'_>, budget: &mut Budget) -> Poll<Code>;
}

/// cbindgen:ignore
type Flow = flow::Decoder<'static, &'static mut Source, Code>;

/// Both take the place of the source of PT.
const _: () = assert!(room::<Flow>() + room::<Source>() <= room::<input::Source>());

impl Decode for Flow {
    fn rewind(&mut self) {
        self.rewind();
    }

    fn run(&mut self, collector: &mut Collector<'_>, budget: &mut Budget) -> Progress {
        self.run(collector, budget)
    }

    fn tail(&mut self, tail: &mut view::Tail<'_>, budget: &mut Budget) -> Poll<Code> {
        tail.poll(self, budget).map(|()| *self.code())
    }
}

/// Like `ptrail_decoder_init`, for BTS. The decoder then works as any other, and so does its tail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_decoder_init_bts(
    buffer: *mut c_void,
    size: usize,
    input: *const Input,
    bts: *const Bts,
    code: *const Code,
    decoder: *mut *mut Decoder,
) -> Outcome {
    answer(|| unsafe {
        let (input, bts) = (shared(input)?, shared(bts)?);
        let (code, handle) = (Code::checked(code)?, out(decoder)?);
        let mut buffer = Buffer::new(buffer, size, ptrail_decoder_size(0))?;
        let (slot, flow) = (buffer.take()?, buffer.take()?);
        let source = bts.open(input, buffer.take()?, buffer.take()?)?;
        let flow = build(flow, buffer, bts, source, code)?;
        handle.write(open(slot, || Decoder(Kind::Bts(flow))));
        Ok(Outcome::Ok)
    })
}

#[inline(never)]
fn build(
    slot: &'static mut MaybeUninit<Flow>,
    arena: Buffer,
    bts: &Bts,
    source: &'static mut Source,
    code: &Code,
) -> Result<&'static mut Flow, Outcome> {
    let decoder = flow::Decoder::init(arena.0, &bts.config(), source, *code)?;
    Ok(place(slot, || decoder))
}
