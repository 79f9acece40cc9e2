//! What iced-x86 says of an instruction, in the terms of the `x86` layer.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use ptrail::cpu::Mode;
use ptrail::x86::Class;

pub const MODES: [Mode; 3] = [Mode::Bits16, Mode::Bits32, Mode::Bits64];

/// The instruction at the start of `bytes`, unless it is invalid or AMD's XOP.
pub fn decode(bytes: &[u8], mode: Mode, ip: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(mode.bits(), bytes, ip, DecoderOptions::NONE).decode();
    let known = !instruction.is_invalid() && instruction.encoding() != iced_x86::EncodingKind::XOP;
    known.then_some(instruction)
}

pub fn class(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    let code = instruction.code();
    match instruction.mnemonic() {
        Mov if instruction.op0_register() == Register::CR3 => Class::MovCr3,
        Vmptrld => Class::Vmptrld,
        Ptwrite => Class::Ptwrite,
        Jmp if code.is_jmp_short_or_near() => Class::Jump,
        Jmp if code.is_jmp_near_indirect() => Class::IndirectJump,
        Jmp => Class::FarJump,
        Call if code.is_call_near() => Class::Call,
        Call if code.is_call_near_indirect() => Class::IndirectCall,
        Call | Syscall | Sysenter | Vmcall => Class::FarCall,
        Ret => Class::Return,
        Int | Int1 | Int3 => Class::Interrupt,
        Retf | Iret | Iretd | Iretq | Sysret | Sysretq | Sysexit | Sysexitq => Class::FarReturn,
        Erets | Eretu | Uiret => Class::FarReturn,
        Vmlaunch | Vmresume => Class::VmEntry,
        Ud0 | Ud1 | Ud2 => Class::Undefined,
        _ if instruction.flow_control() == FlowControl::ConditionalBranch => Class::Conditional,
        _ => Class::Other,
    }
}
