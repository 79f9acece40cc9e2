//! The views as text, the same on a serial console and in the host's terminal.

mod annotate;
mod calls;
#[cfg(feature = "disasm")]
mod disasm;
mod line;
mod pen;
mod wording;

use core::cell::RefCell;
use core::fmt::{self, Display};

pub use annotate::{Annotate, Role};
#[cfg(feature = "disasm")]
pub use disasm::Disassembly;
use line::{Content, Line};

use super::{Record, Site, Stack, Step, Tail, Timeline, What};
use crate::cpu::AddressSpace;

type Emit<'a> = dyn FnMut(&dyn Display) -> fmt::Result + 'a;

/// A view as lines of text. It allocates nothing and buffers nothing.
///
/// ```text
/// tail: 4 entries, oldest first; ticks from TSC 0x5f3a91c40
///       -1800  branch    0xffffffffc0201032 poll+0x22 -> 0xffffffffc0201018 poll+0x8
///        -200  loop      the last entry ran 310 times
///           0  call      0xffffffffc020103b poll+0x2b -> 0x0
///           0  FAULT     0x0 (not completed: no code there) -> 0xffffffff82001280 page_fault
/// no code at the last address: the call at 0xffffffffc020103b poll+0x2b led there
/// ```
pub struct Report<'a, S> {
    subject: S,
    annotate: &'a dyn Annotate,
}

/// What a [`Report`] can be about.
pub trait Subject {
    /// Calls `emit` with each line.
    #[doc(hidden)]
    fn lines(&self, annotate: &dyn Annotate, emit: &mut Emit<'_>) -> fmt::Result;
}

impl<'a, 't> Report<'a, &'a Tail<'t>> {
    /// The report on a finished tail.
    pub const fn tail(tail: &'a Tail<'t>, annotate: &'a dyn Annotate) -> Self {
        Self { subject: tail, annotate }
    }
}

impl<'a, 't, 'r> Report<'a, RefCell<Timeline<'t, &'r [Record]>>> {
    /// The report on several processors' tails. Writing it uses the timeline up.
    pub const fn timeline(
        timeline: Timeline<'t, &'r [Record]>,
        annotate: &'a dyn Annotate,
    ) -> Self {
        Self { subject: RefCell::new(timeline), annotate }
    }
}

impl<'a, 's> Report<'a, &'a Stack<'s>> {
    /// A backtrace.
    pub const fn stack(stack: &'a Stack<'s>, annotate: &'a dyn Annotate) -> Self {
        Self { subject: stack, annotate }
    }
}

impl<'a, 's> Report<'a, (&'a Step<'s>, Option<u64>)> {
    /// One line of the indented call trace. With an `origin` it has a time, in ticks from there.
    pub const fn step(step: &'a Step<'s>, annotate: &'a dyn Annotate, origin: Option<u64>) -> Self {
        Self { subject: (step, origin), annotate }
    }
}

impl<S: Subject> Report<'_, S> {
    /// Calls `emit` with each line, which has no line end. This suits a log that adds prefixes.
    pub fn lines(&self, emit: &mut dyn FnMut(&dyn Display) -> fmt::Result) -> fmt::Result {
        self.subject.lines(self.annotate, emit)
    }

    /// Writes the report. The error is the writer's, or `None` if the writer took no more bytes or
    /// an annotation failed.
    #[cfg(feature = "embedded-io")]
    pub fn write_to<W: embedded_io::Write>(&self, writer: &mut W) -> Result<(), Option<W::Error>> {
        use fmt::Write;

        struct Bytes<'w, W: embedded_io::Write>(&'w mut W, Option<W::Error>);

        impl<W: embedded_io::Write> Write for Bytes<'_, W> {
            // `write_all` panics if a writer takes nothing.
            fn write_str(&mut self, text: &str) -> fmt::Result {
                let mut rest = text.as_bytes();
                while !rest.is_empty() {
                    let written = self.0.write(rest).map_err(|error| self.1 = Some(error));
                    let count = written.ok().filter(|count| *count > 0).ok_or(fmt::Error)?;
                    rest = rest.get(count..).unwrap_or_default();
                }
                Ok(())
            }
        }

        let mut bytes = Bytes(writer, None);
        self.lines(&mut |line| writeln!(bytes, "{line}")).map_err(|_| bytes.1)
    }

    /// Logs the report through `defmt`, a frame for each line.
    #[cfg(feature = "defmt")]
    pub fn log(&self) -> fmt::Result {
        self.lines(&mut |line| {
            defmt::println!("{}", defmt::Display2Format(line));
            Ok(())
        })
    }
}

impl<S: Subject> Display for Report<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines(&mut |line| writeln!(f, "{line}"))
    }
}

impl Subject for &Tail<'_> {
    fn lines(&self, annotate: &dyn Annotate, emit: &mut Emit<'_>) -> fmt::Result {
        let (records, found) = (self.records(), self.fault_offset().is_some());
        let end = records.last().and_then(|record| record.time);
        let mut line = Line { content: Content::TailHeading(self), annotate, end };
        emit(&line)?;
        for (index, record) in records.iter().enumerate() {
            annotate.turn_to(None, record.time);
            line.content =
                Content::Record { record, is_fault: found && index + 1 == records.len() };
            emit(&line)?;
            notes(&line, record, emit)?;
        }
        line.content = match (self.fault().filter(|_| !found), culprit(records)) {
            (Some(ip), _) => Content::FaultNotFound(ip),
            (None, Some(culprit)) => culprit,
            (None, None) => return Ok(()),
        };
        emit(&line)
    }
}

impl Subject for RefCell<Timeline<'_, &[Record]>> {
    fn lines(&self, annotate: &dyn Annotate, emit: &mut Emit<'_>) -> fmt::Result {
        let mut timeline = self.try_borrow_mut().map_err(|_| fmt::Error)?;
        let end = timeline.end();
        let line = |content| Line { content, annotate, end };
        emit(&line(Content::TimelineHeading))?;
        for lane in timeline.lanes() {
            emit(&line(Content::Reach { cpu: lane.cpu, time: lane.reach }))?;
        }
        while let Some(moment) = timeline.next_moment() {
            annotate.turn_to(Some(moment.cpu), moment.record.time);
            let line = Line { content: Content::Moment(&moment), annotate, end };
            emit(&line)?;
            notes(&line, moment.record, emit)?;
        }
        Ok(())
    }
}

impl Subject for &Stack<'_> {
    fn lines(&self, annotate: &dyn Annotate, emit: &mut Emit<'_>) -> fmt::Result {
        emit(&Line { content: Content::StackHeading, annotate, end: None })?;
        for frame in self.frames() {
            let line = Line { content: Content::Frame(&frame, &self.space), annotate, end: None };
            emit(&line)?;
            frame.from.map_or(Ok(()), |from| notes_at(&line, &self.space, from, emit))?;
        }
        Ok(())
    }
}

impl Subject for (&Step<'_>, Option<u64>) {
    fn lines(&self, annotate: &dyn Annotate, emit: &mut Emit<'_>) -> fmt::Result {
        annotate.turn_to(None, self.0.time);
        emit(&Line { content: Content::Step(self.0), annotate, end: self.1 })
    }
}

/// Emits the caller's lines about `record`, which `above` has shown.
#[inline(never)]
fn notes(above: &Line<'_>, record: &Record, emit: &mut Emit<'_>) -> fmt::Result {
    let address = match &record.what {
        What::Branch(branch) => branch.from,
        What::Block(block) => block.ip,
        What::Instruction { instruction, .. } => instruction.ip,
        What::Seen(ip) | What::Spin(ip) | What::Interrupt { at: ip, .. } => *ip,
        _ => return Ok(()),
    };
    notes_at(above, &record.space, address, emit)
}

fn notes_at(
    above: &Line<'_>,
    space: &AddressSpace,
    address: u64,
    emit: &mut Emit<'_>,
) -> fmt::Result {
    let Line { annotate, end, .. } = *above;
    annotate.notes(space, address, &mut |note| {
        emit(&Line { content: Content::Note(note), annotate, end })
    })
}

/// The branch that took the flow to where it ended for want of code.
#[inline(never)]
fn culprit(records: &[Record]) -> Option<Content<'_>> {
    let (last, earlier) = records.split_last()?;
    let What::Interrupt { at, site: Site::NoCode, .. } = last.what else { return None };
    // Event Trace puts the vector in between.
    let record = earlier.iter().rfind(|record| !matches!(record.what, What::Event { .. }))?;
    let (class, ip, to) = match &record.what {
        What::Branch(branch) => (branch.class, branch.from, branch.to),
        What::Block(block) => (block.class, block.last_ip, block.next),
        What::Instruction { instruction: last, .. } => (last.class, last.ip, Some(at)),
        _ => return None,
    };
    (class.is_branch() && to == Some(at)).then_some(Content::Culprit { record, class, ip })
}
