//! Idioms that are known by their code, with no need of symbols.

use crate::flow::Instruction;
use crate::image::Code;
use crate::view::probe::Probe;
use crate::x86::Class;

/// The most bytes of a speculation trap: `pause; lfence; jmp` and the padding after it.
const LONGEST_TRAP: u64 = 32;

/// The length of the commonest call.
const DIRECT_CALL: u64 = 5;

/// What a direct call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To call a function.
    Call,
    /// To fetch its own address, or to stuff the return predictor. It never returns.
    Nothing,
    /// To have its return address overwritten, which makes the next `ret` an indirect jump.
    Retpoline,
}

/// Whether `call` goes so short a way that its purpose is in question.
pub(super) fn is_hop(call: &Instruction) -> bool {
    call.target.is_some_and(|target| target.wrapping_sub(call.end()) <= LONGEST_TRAP)
}

impl<C: Code> Probe<'_, C> {
    /// The purpose of a call that [`is_hop`].
    pub(super) fn purpose(&mut self, call: &Instruction) -> Purpose {
        let target = call.target.unwrap_or(0);
        if target == call.end() {
            return Purpose::Nothing;
        }
        let buffer = &mut [0; 5];
        // No function begins with `mov [rsp], reg`, which overwrites its return address.
        if let [0x48 | 0x4c, 0x89, modrm, 0x24, ..] | [0x89, modrm, 0x24, ..] =
            self.bytes(target, buffer)
            && modrm & 0xc7 == 4
        {
            return Purpose::Retpoline;
        }
        // A lone `int3`, or `pause; lfence`. More `int3` are padding after a call with no return.
        // A trap never runs, so a capture may lack it.
        let is_trap = match self.bytes(call.end(), buffer) {
            [] | [0xcc, ..] => target == call.end().wrapping_add(1),
            bytes => matches!(bytes, [0xf3, 0x90, 0x0f, 0xae, 0xe8]),
        };
        if is_trap { Purpose::Nothing } else { Purpose::Call }
    }

    /// Whether the instruction at `ip` only passes control on, as those of thunks do.
    pub(super) fn is_passage(&mut self, ip: u64) -> bool {
        self.instruction(ip).is_some_and(|next| match next.class {
            Class::Jump | Class::IndirectJump | Class::Return => true,
            Class::Call => is_hop(&next) && self.purpose(&next) == Purpose::Retpoline,
            _ => false,
        })
    }

    /// Whether `ip` can be a true return address. A capture may lack a call that came before its trace.
    pub(super) fn may_follow_call(&mut self, ip: u64) -> bool {
        let lacks_call = (1..=DIRECT_CALL).any(|back| !self.has_code(ip.wrapping_sub(back)));
        (lacks_call && self.has_code(ip)) || self.follows_call(ip)
    }

    /// Whether a call ends at `ip`.
    pub(super) fn follows_call(&mut self, ip: u64) -> bool {
        (2..9).any(|length| {
            self.instruction(ip.wrapping_sub(length)).is_some_and(|call| {
                matches!(call.class, Class::Call | Class::IndirectCall) && call.end() == ip
            })
        })
    }
}
