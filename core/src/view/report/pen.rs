//! The pieces that lines are made of. Numbers are written here because `core::fmt`'s padding takes
//! several frames of stack.

use core::fmt::{Formatter, Result, Write};

use super::annotate::Foreign;
use super::{Annotate, Role};
use crate::cpu::{AddressSpace, Mode};

/// The width of the column that says what happened.
const VERB_WIDTH: usize = 10;

pub(super) struct Pen<'a, 'f> {
    pub out: &'a mut Formatter<'f>,
    pub annotate: &'a dyn Annotate,
}

impl Pen<'_, '_> {
    #[inline(never)]
    pub fn text(&mut self, text: &str) -> Result {
        self.out.write_str(text)
    }

    #[inline(never)]
    pub fn paint(&mut self, role: Role) -> Result {
        self.out.write_str(self.annotate.paint(role))
    }

    #[inline(never)]
    pub fn spaces(&mut self, count: usize) -> Result {
        (0..count).try_for_each(|_| self.text(" "))
    }

    /// Writes the word that begins a line's text, padded to its column.
    #[inline(never)]
    pub fn verb(&mut self, role: Role, verb: &str) -> Result {
        self.paint(role)?;
        self.text(verb)?;
        self.paint(Role::Plain)?;
        self.spaces(VERB_WIDTH.saturating_sub(verb.len()).max(1))
    }

    /// Writes `before` and a decimal number.
    #[inline(never)]
    pub fn decimal(&mut self, before: &str, value: u64) -> Result {
        self.text(before)?;
        (0..digits(value))
            .rev()
            .try_for_each(|place| self.digit((0..place).fold(value, |rest, _| rest / 10) % 10))
    }

    /// Writes `before` and a hexadecimal number.
    #[inline(never)]
    pub fn hex(&mut self, before: &str, value: u64) -> Result {
        self.text(before)?;
        self.text("0x")?;
        let highest = value.checked_ilog2().unwrap_or(0) / 4;
        (0..highest + 1).rev().try_for_each(|place| self.digit(value >> (4 * place) & 0xf))
    }

    fn digit(&mut self, value: u64) -> Result {
        self.out.write_char(char::from_digit(value as u32, 16).unwrap_or('?'))
    }

    /// Writes `before`, an address and its name.
    #[inline(never)]
    pub fn address(&mut self, before: &str, space: &AddressSpace, address: u64) -> Result {
        self.hex(before, address)?;
        self.paint(Role::Symbol)?;
        self.annotate.symbol(&mut Foreign { out: self.out, lead_in: " " }, space, address)?;
        self.paint(Role::Plain)
    }

    /// Writes where something went.
    pub fn target(&mut self, space: &AddressSpace, to: Option<u64>) -> Result {
        match to {
            Some(to) => self.address(" -> ", space, to),
            None => self.text(" -> ?"),
        }
    }

    /// Writes the text of an instruction, if there is any.
    #[inline(never)]
    pub fn instruction(&mut self, space: &AddressSpace, mode: Mode, ip: u64) -> Result {
        self.annotate.instruction(&mut Foreign { out: self.out, lead_in: ": " }, space, mode, ip)
    }
}

/// How many decimal digits `value` has.
pub(super) fn digits(value: u64) -> usize {
    value.checked_ilog10().unwrap_or(0) as usize + 1
}
