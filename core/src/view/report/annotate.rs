//! What the caller can add to a report.

use core::fmt::{self, Display, Write};

use crate::cpu::{AddressSpace, Mode};

/// The part that a piece of text plays in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// Ordinary text. It follows each of the others.
    Plain,
    /// A heading.
    Heading,
    /// A time, or another aside.
    Aside,
    /// The name of an address.
    Symbol,
    /// An event or a loop.
    Event,
    /// A fault or a gap.
    Alarm,
}

/// Adds names, source lines, instruction text and colour to a report. All of it is optional.
///
/// `()` adds nothing, and a closure like [`symbol`](Self::symbol) adds names. Control characters in
/// anything but [`paint`](Self::paint) are replaced, so that a name cannot drive the terminal.
pub trait Annotate {
    /// Says that the next lines are about this `time`, and in a timeline about this `cpu`. It matters
    /// where code or names have changed.
    fn turn_to(&self, cpu: Option<u32>, time: Option<u64>) {
        let _ = (cpu, time);
    }

    /// What a timeline calls its lanes, before their numbers.
    fn lane(&self) -> &str {
        "cpu"
    }

    /// Writes the name of `address`, such as `do_exit+0x1c`, if it has one.
    fn symbol(&self, out: &mut dyn Write, space: &AddressSpace, address: u64) -> fmt::Result {
        let _ = (out, space, address);
        Ok(())
    }

    /// Writes the text of the instruction at `ip`, if that is known.
    fn instruction(
        &self,
        out: &mut dyn Write,
        space: &AddressSpace,
        mode: Mode,
        ip: u64,
    ) -> fmt::Result {
        let _ = (out, space, mode, ip);
        Ok(())
    }

    /// Calls `line` for each line to go below the one about `address`, such as its place in the
    /// source and the functions inlined there.
    fn notes(
        &self,
        space: &AddressSpace,
        address: u64,
        line: &mut dyn FnMut(&dyn Display) -> fmt::Result,
    ) -> fmt::Result {
        let _ = (space, address, line);
        Ok(())
    }

    /// What to write before text in this role, such as a terminal's colour code.
    fn paint(&self, role: Role) -> &str {
        let _ = role;
        ""
    }
}

impl Annotate for () {}

impl<F: Fn(&mut dyn Write, &AddressSpace, u64) -> fmt::Result> Annotate for F {
    fn symbol(&self, out: &mut dyn Write, space: &AddressSpace, address: u64) -> fmt::Result {
        self(out, space, address)
    }
}

/// Passes on the caller's text without its control characters, and with a lead-in if there is any.
pub(super) struct Foreign<'a> {
    pub out: &'a mut dyn Write,
    pub lead_in: &'a str,
}

impl Write for Foreign<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|letter| {
            self.out.write_str(core::mem::take(&mut self.lead_in))?;
            let reorders = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            self.out.write_char(if letter.is_control() || reorders { '?' } else { letter })
        })
    }
}
