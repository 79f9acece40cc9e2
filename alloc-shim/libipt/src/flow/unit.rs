//! `struct pt_insn` and `struct pt_block`: the units in which the two decoders deliver the flow.

use core::ffi::c_int;

use ptrail::cpu::Mode;
use ptrail::x86::{Class, MAX_LENGTH};

use crate::abi::{Error, Options, exec_mode};
use crate::image::{View, words};

const SPECULATIVE: u8 = 1;
const TRUNCATED: u8 = 2;

/// `enum pt_insn_class`, by [`Class`].
const CLASSES: [u8; 16] = {
    let (mut table, mut index) = ([1; 16], 0);
    let all = [
        (Class::Call, 2),
        (Class::IndirectCall, 2),
        (Class::Return, 3),
        (Class::Jump, 4),
        (Class::IndirectJump, 4),
        (Class::Conditional, 5),
        (Class::FarCall, 6),
        (Class::Interrupt, 6),
        (Class::FarReturn, 7),
        (Class::VmEntry, 7),
        (Class::FarJump, 8),
        (Class::Ptwrite, 9),
    ];
    while index < all.len() {
        table[all[index].0 as usize] = all[index].1;
        index += 1;
    }
    table
};

/// What events say of the instructions after them.
#[derive(Clone, Copy)]
pub struct Setting {
    pub mode: Mode,
    pub speculative: bool,
}

pub trait Unit: Copy {
    const OPTIONS: Options;
    /// Whether it holds any number of instructions, and not just one.
    const IS_BLOCK: bool;
    /// The answer to a request for one before the decoder is synchronised.
    const UNSYNCHRONISED: Error;

    /// A unit at `ip` that has no instruction yet.
    fn new(ip: u64, isid: c_int, setting: Setting) -> Self;

    fn isid(&self) -> c_int;

    /// Whether the callback still gives the bytes that it has.
    fn is_current(&self, view: &View) -> bool;

    /// Adds `count` instructions, of which the last is at `ip`.
    fn extend(&mut self, count: u32, ip: u64, class: Class);

    /// Notes the bytes of the last instruction.
    fn set_code(&mut self, length: u8, bytes: [u64; 2], truncated: bool);
}

/// An instruction's 15 bytes, and its length.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Code(u64, u64);

impl Code {
    #[inline(always)]
    fn new(length: u8, [low, high]: [u64; 2]) -> Self {
        Self(low, high | u64::from(length) << 56)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Insn {
    ip: u64,
    isid: c_int,
    mode: u32,
    class: u32,
    code: Code,
    flags: u32,
}

impl Unit for Insn {
    const OPTIONS: Options = Options::INSTRUCTIONS;
    const IS_BLOCK: bool = false;
    const UNSYNCHRONISED: Error = Error::NOT_ENABLED;

    #[inline(always)]
    fn new(ip: u64, isid: c_int, Setting { mode, speculative }: Setting) -> Self {
        let flags = if speculative { SPECULATIVE.into() } else { 0 };
        Self { ip, isid, mode: exec_mode(mode), flags, ..Self::default() }
    }

    fn isid(&self) -> c_int {
        self.isid
    }

    #[inline(always)]
    fn is_current(&self, view: &View) -> bool {
        let (mut bytes, Code(low, high)) = ([0; MAX_LENGTH], self.code);
        let whole =
            view.call_back(self.ip, &mut bytes).is_ok_and(|count| count as u64 >= high >> 56);
        whole && words(&bytes) == [low, high & u64::MAX >> 8]
    }

    #[inline(always)]
    fn extend(&mut self, _: u32, _: u64, class: Class) {
        self.class = CLASSES[class as usize].into();
    }

    #[inline(always)]
    fn set_code(&mut self, length: u8, bytes: [u64; 2], truncated: bool) {
        self.code = Code::new(length, bytes);
        self.flags |= if truncated { TRUNCATED.into() } else { 0 };
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Block {
    ip: u64,
    last_ip: u64,
    isid: c_int,
    mode: u32,
    class: u32,
    count: u16,
    code: Code,
    flags: u16,
}

impl Unit for Block {
    const OPTIONS: Options = Options::BLOCKS;
    const IS_BLOCK: bool = true;
    const UNSYNCHRONISED: Error = Error::NO_SYNC;

    #[inline(always)]
    fn new(ip: u64, isid: c_int, Setting { mode, speculative }: Setting) -> Self {
        let flags = if speculative { SPECULATIVE.into() } else { 0 };
        Self { ip, isid, mode: exec_mode(mode), flags, ..Self::default() }
    }

    #[inline(always)]
    fn isid(&self) -> c_int {
        self.isid
    }

    /// It has none.
    fn is_current(&self, _: &View) -> bool {
        false
    }

    #[inline(always)]
    fn extend(&mut self, count: u32, ip: u64, class: Class) {
        self.count += count as u16;
        (self.last_ip, self.class) = (ip, CLASSES[class as usize].into());
    }

    /// A block has the bytes only if its section does not.
    #[inline(always)]
    fn set_code(&mut self, length: u8, bytes: [u64; 2], truncated: bool) {
        if truncated {
            (self.code, self.flags) = (Code::new(length, bytes), self.flags | u16::from(TRUNCATED));
        }
    }
}
