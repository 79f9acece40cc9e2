//! The tail, and its report.

use core::ffi::{c_char, c_void};
use core::fmt::{self, Write};
use core::task::Poll;

use ptrail::cpu::AddressSpace;
use ptrail::view::{self, Annotate, Record, Report};

use crate::boundary::{
    Buffer, Object, Tagged, answer, budget_of, close, object, open, optional, out, room,
};
use crate::code::Code;
use crate::decoder::{Decoder, Kind};
use crate::outcome::Outcome;

/// How finely a tail tells the flow.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Unit {
    /// Each taken branch.
    Branches,
    /// Each block.
    Blocks,
    /// Each instruction.
    Instructions,
}

/// What a tail is to hold.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TailOptions {
    /// With `has_fault`, the address of the faulting instruction. The tail then ends with the last
    /// fault or interrupt there, and leaves out the crash handler.
    pub fault: u64,
    /// About how many bytes of trace to search at most, or 0 for 1 MiB.
    pub limit: u64,
    /// Whether `fault` is given. It may well be address 0.
    pub has_fault: bool,
    /// Whether to show each round of a loop, and not one round and a count.
    pub unfolded: bool,
    /// A `ptrail_unit`.
    pub unit: u8,
}

/// The last things that a processor did.
pub struct Tail {
    tail: view::Tail<'static>,
    /// The code of the decoder, once the work is done.
    names: Option<Code>,
    line: &'static mut Line,
}

impl Object for Tail {
    const TAG: u32 = u32::from_le_bytes(*b"ptTA");
}

/// The size of a buffer for a tail of so many entries.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_tail_size(entries: usize) -> usize {
    let own = room::<Tagged<Tail>>() + room::<Line>();
    entries.saturating_mul(size_of::<Record>()).saturating_add(own)
}

/// Builds a tail in `buffer`, with as many entries as fit. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_tail_init(
    buffer: *mut c_void,
    size: usize,
    options: *const TailOptions,
    tail: *mut *mut Tail,
) -> Outcome {
    answer(|| unsafe {
        let (given, handle) = (optional(options)?.copied().unwrap_or_default(), out(tail)?);
        // In the order of `Unit`.
        let units = [view::Unit::Branches, view::Unit::Blocks, view::Unit::Instructions];
        let options = view::TailOptions {
            unit: *units.get(usize::from(given.unit)).ok_or(Outcome::Invalid)?,
            fold: !given.unfolded,
            fault: given.has_fault.then_some(given.fault),
            limit: if given.limit == 0 { view::TailOptions::DEFAULT.limit } else { given.limit },
            guests: &[],
        };
        let mut buffer = Buffer::new(buffer, size, ptrail_tail_size(1))?;
        let (slot, line) = (buffer.take()?, buffer.take()?.write(Line { bytes: [0; _], used: 0 }));
        let records = buffer.fill(&Record::BLANK);
        handle.write(open(slot, || Tail {
            tail: view::Tail::new(records, &options),
            names: None,
            line,
        }));
        Ok(Outcome::Ok)
    })
}

/// Ends a tail. Its buffer is the caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_tail_deinit(tail: *mut Tail) -> Outcome {
    unsafe { close(tail) }
}

/// Finds the tail of the decoder's trace, wherever the decoder stood. After `PTRAIL_STATUS_MORE`,
/// call again with the same decoder, and do not use that in between.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_tail_run(
    tail: *mut Tail,
    decoder: *mut Decoder,
    budget: u64,
) -> Outcome {
    answer(|| {
        let (tail, Decoder(decoder)) = unsafe { (object(tail)?, object(decoder)?) };
        let budget = &mut budget_of(budget);
        let names = match decoder {
            Kind::Pt(decoder) => tail.tail.poll(decoder, budget).map(|()| *decoder.code()),
            Kind::Bts(decoder) => decoder.tail(&mut tail.tail, budget),
        };
        let Poll::Ready(names) = names else { return Ok(Outcome::More) };
        tail.names = Some(names);
        Ok(Outcome::Ok)
    })
}

/// Gives each line of the report on a finished tail to `print`, with no line end, and cut at 511
/// bytes. The names come from the code of the decoder, which itself is no longer needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_tail_report(
    tail: *mut Tail,
    print: Option<unsafe extern "C" fn(context: *mut c_void, line: *const c_char)>,
    context: *mut c_void,
) -> Outcome {
    answer(|| {
        let (Tail { tail, names, line }, print) =
            (unsafe { object(tail) }?, print.ok_or(Outcome::Null)?);
        let report = Report::tail(tail, names.as_ref().ok_or(Outcome::OutOfOrder)?);
        // Neither a `Line` nor the names can fail.
        _ = report.lines(&mut |text| {
            write!(line, "{text}")?;
            unsafe { print(context, line.finish()) };
            Ok(())
        });
        Ok(Outcome::Ok)
    })
}

impl Annotate for Code {
    fn symbol(&self, out: &mut dyn Write, space: &AddressSpace, address: u64) -> fmt::Result {
        let Some((start, _, name)) = self.symbol(space, address) else { return Ok(()) };
        out.write_str(name)?;
        let offset = address.wrapping_sub(start);
        let Some(top) = offset.checked_ilog2() else { return Ok(()) };
        // By hand, because `core::fmt` would pass the limit on the stack.
        out.write_str("+0x")?;
        let digit = |place: u32| char::from_digit((offset >> (4 * place)) as u32 & 0xf, 16);
        (0..=top / 4).rev().filter_map(digit).try_for_each(|digit| out.write_char(digit))
    }
}

/// A C string that drops what does not fit.
struct Line {
    bytes: [u8; 512],
    used: usize,
}

impl Line {
    /// Gives the string, and begins the next.
    fn finish(&mut self) -> *const c_char {
        let end = core::mem::take(&mut self.used).min(self.bytes.len() - 1);
        self.bytes.iter_mut().skip(end).take(1).for_each(|byte| *byte = 0);
        self.bytes.as_ptr().cast()
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (slot, byte) in self.bytes.iter_mut().skip(self.used).zip(text.bytes()) {
            *slot = byte;
            self.used += 1;
        }
        Ok(())
    }
}
