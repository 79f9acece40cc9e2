//! The block decoder.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use ptrail::cpu::SavedState;
use ptrail::flow::{self, Config, Progress};

use crate::batch::{Batch, Block, Collector};
use crate::boundary::{
    Buffer, Object, Tagged, answer, budget_of, close, object, open, out, out_array, room, shared,
};
use crate::bts;
use crate::code::Code;
use crate::input::{Input, Source, Window};
use crate::outcome::Outcome;

/// Turns a trace and its code into blocks, events and gaps.
pub struct Decoder(pub(crate) Kind);

pub(crate) enum Kind {
    Pt(flow::Decoder<'static, &'static mut Source, Code>),
    /// A trait object, so that only what makes one links its code.
    Bts(&'static mut dyn bts::Decode),
}

impl Object for Decoder {
    const TAG: u32 = u32::from_le_bytes(*b"ptDE");
}

/// The size of a buffer for a decoder that caches about `blocks` different blocks. With 0 it is the
/// least that will do. The cache changes the speed and never the result.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_decoder_size(blocks: usize) -> usize {
    let own = room::<Tagged<Decoder>>() + room::<Source>() + room::<Window>();
    flow::arena_size(blocks).saturating_add(own)
}

/// Builds a decoder in `buffer`. All that it does not need becomes cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_decoder_init(
    buffer: *mut c_void,
    size: usize,
    input: *const Input,
    code: *const Code,
    decoder: *mut *mut Decoder,
) -> Outcome {
    answer(|| unsafe {
        let (input, code, handle) = (shared(input)?, Code::checked(code)?, out(decoder)?);
        let mut buffer = Buffer::new(buffer, size, ptrail_decoder_size(0))?;
        let slot = buffer.take()?;
        let source = input.open(buffer.take()?, buffer.take()?)?;
        handle.write(build(slot, buffer, input.state()?, source, code)?);
        Ok(Outcome::Ok)
    })
}

#[inline(never)]
fn build(
    slot: &'static mut MaybeUninit<Tagged<Decoder>>,
    arena: Buffer,
    state: Option<&SavedState>,
    source: &'static mut Source,
    code: &Code,
) -> Result<*mut Decoder, Outcome> {
    let config = state.map_or(Config::DEFAULT, Config::for_state);
    let decoder = flow::Decoder::init(arena.0, &config, source, *code)?;
    Ok(open(slot, || Decoder(Kind::Pt(decoder))))
}

/// Ends a decoder. Its buffer is the caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_decoder_deinit(decoder: *mut Decoder) -> Outcome {
    unsafe { close(decoder) }
}

/// Goes back to the start of the trace, and keeps the cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_decoder_rewind(decoder: *mut Decoder) -> Outcome {
    answer(|| {
        match &mut unsafe { object(decoder) }?.0 {
            Kind::Pt(decoder) => decoder.rewind(),
            Kind::Bts(decoder) => decoder.rewind(),
        }
        Ok(Outcome::Ok)
    })
}

/// Decodes up to `capacity` blocks, as far as the next event or gap. Every status that is no error
/// may come with blocks, and `PTRAIL_STATUS_OK` means that they are the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_decode(
    decoder: *mut Decoder,
    blocks: *mut Block,
    capacity: usize,
    batch: *mut Batch,
    budget: u64,
) -> Outcome {
    answer(|| unsafe {
        let Batch { count, notice } =
            out(batch)?.write(Batch { count: 0, notice: MaybeUninit::uninit() });
        let (decoder, free) = (object(decoder)?, out_array(blocks, capacity)?.iter_mut());
        if capacity == 0 {
            return Err(Outcome::TooSmall);
        }
        let mut collector = Collector { free, notice, status: Outcome::More };
        let progress = match &mut decoder.0 {
            Kind::Pt(decoder) => decoder.run(&mut collector, &mut budget_of(budget)),
            Kind::Bts(decoder) => decoder.run(&mut collector, &mut budget_of(budget)),
        };
        *count = capacity - collector.free.len();
        Ok(if progress == Progress::End { Outcome::Ok } else { collector.status })
    })
}
