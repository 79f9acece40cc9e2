//! The kinds of line in a report.

use core::fmt::{self, Display, Result, Write};

use super::annotate::Foreign;
use super::pen::{Pen, digits};
use super::wording::verb;
use super::{Annotate, Role};
use crate::cpu::AddressSpace;
use crate::view::{Beginning, Frame, Moment, Record, Step, Tail};
use crate::x86::Class;

/// The width of the column of times, and of a processor's number.
const TIME_WIDTH: usize = 11;
const CPU_WIDTH: usize = 3;

/// One line, without its end.
pub(super) struct Line<'a> {
    pub content: Content<'a>,
    pub annotate: &'a dyn Annotate,
    /// The time that others are given relative to. Without one there is no column of times.
    pub end: Option<u64>,
}

pub(super) enum Content<'a> {
    TailHeading(&'a Tail<'a>),
    FaultNotFound(u64),
    Record {
        record: &'a Record,
        is_fault: bool,
    },
    /// The branch in this record led to an address with no code.
    Culprit {
        record: &'a Record,
        class: Class,
        ip: u64,
    },
    Note(&'a dyn Display),
    TimelineHeading,
    Reach {
        cpu: u32,
        time: Option<u64>,
    },
    Moment(&'a Moment<'a>),
    Step(&'a Step<'a>),
    StackHeading,
    Frame(&'a Frame, &'a AddressSpace),
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> Result {
        let pen = &mut Pen { out: f, annotate: self.annotate };
        match self.content {
            Content::TailHeading(tail) => {
                pen.paint(Role::Heading)?;
                pen.decimal("tail: ", tail.records().len() as u64)?;
                pen.text(if tail.records().len() == 1 { " entry" } else { " entries" })?;
                pen.text(match tail.beginning() {
                    Beginning::Full => ", oldest first",
                    Beginning::Trace => ", the whole trace",
                    Beginning::Limit => ", back to the search limit",
                })?;
                self.end_heading(pen)
            }
            Content::FaultNotFound(ip) => {
                pen.hex("no fault at ", ip)?;
                pen.text(" was found, so nothing is trimmed")
            }
            Content::Record { record, is_fault } => {
                self.time(pen, record.time)?;
                pen.record(record, is_fault)
            }
            Content::Culprit { record, class, ip } => {
                pen.paint(Role::Alarm)?;
                pen.text("no code at the last address: the ")?;
                pen.text(verb(class))?;
                pen.paint(Role::Plain)?;
                pen.address(" at ", &record.space, ip)?;
                pen.text(" led there")
            }
            Content::Note(note) => {
                self.time(pen, None)?;
                pen.verb(Role::Plain, "")?;
                pen.paint(Role::Aside)?;
                write!(Foreign { out: pen.out, lead_in: "  " }, "{note}")?;
                pen.paint(Role::Plain)
            }
            Content::TimelineHeading => {
                pen.paint(Role::Heading)?;
                pen.text("timeline: ~ marks what is too close to order")?;
                self.end_heading(pen)
            }
            Content::Reach { cpu, time } => {
                self.time(pen, time)?;
                self.cpu(pen, cpu, false)?;
                pen.text(match time {
                    Some(_) => "its ring reaches back to here",
                    None => "how far back its ring reaches is unknown",
                })
            }
            Content::Step(step) => {
                self.time(pen, step.time)?;
                pen.step(step)
            }
            Content::StackHeading => {
                pen.paint(Role::Heading)?;
                pen.text("call stack, innermost first; ? marks what is doubtful")?;
                self.end_heading(pen)
            }
            Content::Frame(frame, space) => {
                pen.text(if frame.doubtful { "? " } else { "  " })?;
                pen.frame(space, frame)
            }
            Content::Moment(moment) => {
                self.time(pen, moment.record.time)?;
                self.cpu(pen, moment.cpu, moment.unordered)?;
                pen.record(moment.record, false)?;
                pen.text(if moment.first { " (its first entry)" } else { "" })
            }
        }
    }
}

impl Line<'_> {
    fn end_heading(&self, pen: &mut Pen<'_, '_>) -> Result {
        self.end.map_or(Ok(()), |end| pen.hex("; ticks from TSC ", end))?;
        pen.paint(Role::Plain)
    }

    #[inline(never)]
    fn time(&self, pen: &mut Pen<'_, '_>, time: Option<u64>) -> Result {
        let Some(end) = self.end else { return pen.spaces(2) };
        let Some(time) = time else { return pen.spaces(TIME_WIDTH + 2) };
        let (sign, distance) = (if time < end { "-" } else { " " }, time.abs_diff(end));
        pen.spaces(TIME_WIDTH.saturating_sub(1 + digits(distance)))?;
        pen.paint(Role::Aside)?;
        pen.decimal(sign, distance)?;
        pen.paint(Role::Plain)?;
        pen.spaces(2)
    }

    fn cpu(&self, pen: &mut Pen<'_, '_>, cpu: u32, unordered: bool) -> Result {
        pen.text(if unordered { "~" } else { " " })?;
        pen.decimal(self.annotate.lane(), cpu.into())?;
        pen.spaces(1 + CPU_WIDTH.saturating_sub(digits(cpu.into())))
    }
}
