//! Instruction text, by iced-x86.

extern crate alloc;

use alloc::string::String;
use core::cell::RefCell;
use core::fmt::{self, Display, Write};

use iced_x86::{Decoder, DecoderOptions, FastFormatter};

use super::{Annotate, Role};
use crate::cpu::{AddressSpace, Mode};
use crate::image::{self, Code, Travel};
use crate::x86::MAX_LENGTH;

/// Adds instruction text to other annotations.
///
/// Unlike the rest of this crate, iced-x86 can panic, takes a lock at its first use, and needs
/// about 400 KB of heap and 5 KB of stack.
#[derive(Debug)]
pub struct Disassembly<C, A> {
    code: RefCell<C>,
    others: A,
}

impl<C: Code, A: Annotate> Disassembly<C, A> {
    /// The text of the instructions in `code` as it was when they ran, and all else from `others`.
    pub const fn new(code: C, others: A) -> Self {
        Self { code: RefCell::new(code), others }
    }
}

impl<C: Code, A: Annotate> Annotate for Disassembly<C, A> {
    fn turn_to(&self, cpu: Option<u32>, time: Option<u64>) {
        if let (Some(time), Ok(mut code)) = (time, self.code.try_borrow_mut()) {
            while let Travel::Changed(_) = code.travel(time) {}
        }
        self.others.turn_to(cpu, time);
    }

    fn lane(&self) -> &str {
        self.others.lane()
    }

    fn instruction(
        &self,
        out: &mut dyn Write,
        space: &AddressSpace,
        mode: Mode,
        ip: u64,
    ) -> fmt::Result {
        let mut code = self.code.try_borrow_mut().map_err(|_| fmt::Error)?;
        let mut buffer = [0; MAX_LENGTH];
        let bytes = image::read_across_pages(&mut *code, space, ip, &mut buffer);
        let instruction = Decoder::with_ip(mode.bits(), bytes, ip, DecoderOptions::NONE).decode();
        if instruction.is_invalid() {
            return Ok(());
        }
        let (mut formatter, mut text) = (FastFormatter::new(), String::new());
        formatter.options_mut().set_use_hex_prefix(true);
        formatter.options_mut().set_uppercase_hex(false);
        formatter.options_mut().set_space_after_operand_separator(true);
        formatter.format(&instruction, &mut text);
        out.write_str(&text)
    }

    fn symbol(&self, out: &mut dyn Write, space: &AddressSpace, address: u64) -> fmt::Result {
        self.others.symbol(out, space, address)
    }

    fn notes(
        &self,
        space: &AddressSpace,
        address: u64,
        line: &mut dyn FnMut(&dyn Display) -> fmt::Result,
    ) -> fmt::Result {
        self.others.notes(space, address, line)
    }

    fn paint(&self, role: Role) -> &str {
        self.others.paint(role)
    }
}
