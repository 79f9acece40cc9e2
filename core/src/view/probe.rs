//! A look at code that the flow did not run.

use super::Site;
use crate::buffer::Trace;
use crate::cpu::{AddressSpace, Mode};
use crate::flow::{CodeSegment, Decoder, Instruction};
use crate::image::{self, Code};
use crate::x86::{self, MAX_LENGTH};

/// The most instructions in a loop that is recognised as silent.
const LONGEST_SPIN: usize = 64;

/// The code of one address space and mode.
pub(super) struct Probe<'a, C> {
    code: &'a mut C,
    space: &'a AddressSpace,
    mode: Mode,
    segment: CodeSegment,
}

impl<'a, C: Code> Probe<'a, C> {
    pub fn new<T: Trace>(
        decoder: &'a mut Decoder<'_, T, C>,
        space: &'a AddressSpace,
        mode: Mode,
    ) -> Self {
        Self { segment: decoder.config().segment, code: decoder.code_mut(), space, mode }
    }

    /// The code at `ip`, as far as there is any.
    pub fn bytes<'b>(&mut self, ip: u64, buffer: &'b mut [u8]) -> &'b [u8] {
        let address = ip.wrapping_add(self.segment.hidden_base(self.mode));
        image::read_across_pages(self.code, self.space, address, buffer)
    }

    pub fn has_code(&mut self, ip: u64) -> bool {
        !self.bytes(ip, &mut [0]).is_empty()
    }

    #[inline(never)]
    pub fn instruction(&mut self, ip: u64) -> Option<Instruction> {
        let decoded = x86::decode(self.bytes(ip, &mut [0; MAX_LENGTH]), self.mode).ok()?;
        let origin = self.segment.origin(self.mode, ip);
        let target = decoded.target(ip.wrapping_sub(origin)).map(|to| to.wrapping_add(origin));
        Some(Instruction { ip, length: decoded.length, class: decoded.class, target })
    }

    pub fn site(&mut self, ip: u64) -> Site {
        if !self.has_code(ip) {
            return Site::NoCode;
        }
        let mut at = ip;
        for _ in 0..LONGEST_SPIN {
            let Some(next) = self.instruction(at).filter(|next| !next.class.needs_trace()) else {
                break;
            };
            at = next.target.unwrap_or(next.end());
            if at == ip {
                return Site::SilentLoop;
            }
        }
        Site::Plain
    }
}
