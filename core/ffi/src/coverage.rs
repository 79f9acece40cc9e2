//! Edge coverage.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use ptrail::flow::{self, Config, Progress};
use ptrail::view::{self, Bitmap, Edge, EdgeTable};

use crate::boundary::{
    Buffer, Object, Tagged, answer, budget_of, close, object, open, out, out_array, room, shared,
};
use crate::code::Code;
use crate::input::{Input, Source, Window};
use crate::outcome::Outcome;

/// Where hits are counted: in `bitmap` if it is not null, and otherwise in `edges`. Either is
/// borrowed until the coverage ends, and may be read between calls.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Counters {
    /// A byte for each hash of an edge, in the manner of AFL. Hits are added to what is there, up to
    /// 255, and the caller may also change it between calls.
    pub bitmap: *mut u8,
    /// A hash table of exact edges, which is filled to seven eighths. Those with no hits are free.
    pub edges: *mut Edge,
    /// How many bytes or edges there are.
    pub size: usize,
}

/// What is missing from the counts.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Missing {
    /// The gaps in this trace so far.
    pub gaps: u64,
    /// The hits of edges for which the table had no room.
    pub left_out: u64,
}

enum Counts {
    Bitmap(Bitmap<'static>),
    Edges(EdgeTable<'static>),
}

impl view::Counters for Counts {
    #[inline(always)]
    fn slot(&mut self, from: u64, to: u64) -> u32 {
        match self {
            Self::Bitmap(bitmap) => bitmap.slot(from, to),
            Self::Edges(edges) => edges.slot(from, to),
        }
    }

    #[inline(always)]
    fn add(&mut self, slot: u32, hits: u32) {
        match self {
            Self::Bitmap(bitmap) => bitmap.add(slot, hits),
            Self::Edges(edges) => edges.add(slot, hits),
        }
    }

    fn reset(&mut self) {
        match self {
            Self::Bitmap(bitmap) => bitmap.reset(),
            Self::Edges(edges) => edges.reset(),
        }
    }
}

impl Counters {
    unsafe fn open(&self) -> Result<Counts, Outcome> {
        if self.size == 0 {
            return Err(Outcome::TooSmall);
        }
        if !self.bitmap.is_null() {
            let bytes = unsafe { out_array(self.bitmap, self.size)?.assume_init_mut() };
            return Ok(Counts::Bitmap(Bitmap::new(bytes)));
        }
        let places = unsafe { out_array(self.edges, self.size) }?;
        places.fill(MaybeUninit::new(Edge::default()));
        Ok(Counts::Edges(EdgeTable::new(unsafe { places.assume_init_mut() })))
    }
}

/// Counts how often each edge was taken in one trace after another, with the cache kept.
pub struct Coverage {
    view: view::Coverage<'static, &'static mut Source, Code, Counts>,
    /// Where the view's trace is, to be replaced by the next.
    source: *mut MaybeUninit<Source>,
    window: *mut MaybeUninit<Window>,
}

impl Object for Coverage {
    const TAG: u32 = u32::from_le_bytes(*b"ptCO");
}

/// The size of a buffer for a coverage that caches about `blocks` different blocks.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_coverage_size(blocks: usize) -> usize {
    let own = room::<Tagged<Coverage>>() + room::<Source>() + room::<Window>();
    // A block takes 64 bytes of cache and twice that of memo.
    flow::arena_size(blocks.saturating_mul(3)).saturating_add(own)
}

/// Builds a coverage in `buffer`, for `input` as its first trace. The settings in `input->state` hold
/// for all later ones. It is several times as fast if they say that returns are not compressed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_init(
    buffer: *mut c_void,
    size: usize,
    input: *const Input,
    code: *const Code,
    counters: *const Counters,
    coverage: *mut *mut Coverage,
) -> Outcome {
    answer(|| unsafe {
        let (input, code, handle) = (shared(input)?, Code::checked(code)?, out(coverage)?);
        let mut buffer = Buffer::new(buffer, size, ptrail_coverage_size(0))?;
        let slot = buffer.take()?;
        let (source, window) = (&raw mut *buffer.take()?, &raw mut *buffer.take()?);
        let trace = input.open(&mut *source, &mut *window)?;
        let counts = shared(counters)?.open()?;

        let config = input.state()?.map_or(Config::DEFAULT, Config::for_state);
        let spare = buffer.0.len().saturating_sub(flow::MIN_ARENA);
        let memo_size = if config.return_compression { 0 } else { spare / 3 * 2 };
        let (memo, arena) = buffer.0.split_at_mut_checked(memo_size).ok_or(Outcome::TooSmall)?;
        let decoder = flow::Decoder::init(arena, &config, trace, *code)?;
        let view = view::Coverage::new(decoder, counts, Buffer(memo).fill(&0));
        handle.write(open(slot, || Coverage { view, source, window }));
        Ok(Outcome::Ok)
    })
}

/// Ends a coverage. Its buffer and its counters are the caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_deinit(coverage: *mut Coverage) -> Outcome {
    unsafe { close(coverage) }
}

/// Counts the edges of the trace. The counters are complete with `PTRAIL_STATUS_OK`, and
/// `PTRAIL_STATUS_MORE` means that the budget is spent. `missing` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_run(
    coverage: *mut Coverage,
    missing: *mut Missing,
    budget: u64,
) -> Outcome {
    answer(|| unsafe {
        let missing = if missing.is_null() { None } else { Some(out(missing)?) };
        let view = &mut object(coverage)?.view;
        let progress = view.run(&mut budget_of(budget));
        let left_out =
            if let Counts::Edges(edges) = view.counters() { edges.left_out() } else { 0 };
        if let Some(missing) = missing {
            missing.write(Missing { gaps: view.gaps(), left_out });
        }
        Ok(if progress == Progress::End { Outcome::Ok } else { Outcome::More })
    })
}

/// Starts on another trace of the same code. The counters go on from where they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_restart(
    coverage: *mut Coverage,
    input: *const Input,
) -> Outcome {
    answer(|| unsafe {
        let Coverage { view, source, window } = object(coverage)?;
        // This replaces the old trace only if it succeeds, and the view does not read that again.
        let trace = shared(input)?.open(&mut **source, &mut **window)?;
        let view = &raw mut *view;
        view.write(view.read().restart(trace));
        Ok(Outcome::Ok)
    })
}

/// Sets all counts to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_reset(coverage: *mut Coverage) -> Outcome {
    answer(|| {
        unsafe { object(coverage) }?.view.reset();
        Ok(Outcome::Ok)
    })
}

/// Forgets all cached code, because some has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_coverage_flush(coverage: *mut Coverage) -> Outcome {
    answer(|| {
        unsafe { object(coverage) }?.view.decoder_mut().flush();
        Ok(Outcome::Ok)
    })
}
