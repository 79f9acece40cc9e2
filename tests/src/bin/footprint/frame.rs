//! How deep one function goes into the stack, and how deep it is when it calls others.

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use crate::program::Function;

/// The size of a return address. Depths count it for the function that returns to it.
const RETURN_ADDRESS: i64 = 8;
/// A frame that grows past this does so in a loop.
const RUNAWAY: i64 = 1 << 20;

pub struct Call {
    /// The caller's bytes that lie above the callee's.
    pub depth: u64,
    /// `None` if it is indirect.
    pub target: Option<u64>,
}

pub struct Frame {
    pub size: u64,
    /// With the jumps that leave the function.
    pub calls: Vec<Call>,
}

impl Frame {
    pub fn of(function: &Function) -> Result<Self> {
        let mut frame = Self { size: 0, calls: Vec::new() };
        for (instruction, depth) in function.instructions.iter().zip(depths(function)?) {
            let Some(depth) = depth else { continue };
            let below = match instruction.memory_base() {
                Register::RSP => -(instruction.memory_displacement64() as i64).min(0),
                _ => 0,
            };
            frame.size = frame.size.max((depth + below).max(0) as u64);

            let target = direct_target(instruction);
            let depth = match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => depth,
                // With more on the stack, it cannot return: it goes through a jump table.
                FlowControl::IndirectBranch if depth <= RETURN_ADDRESS => 0,
                _ if target.is_some_and(|to| !(function.start..function.end).contains(&to)) => {
                    depth - RETURN_ADDRESS
                }
                _ => continue,
            };
            frame.calls.push(Call { depth: depth.max(0) as u64, target });
        }
        Ok(frame)
    }
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    Some(instruction.near_branch_target()).filter(|&target| target != 0)
}

/// The greatest depth before each instruction, or `None` if nothing leads to it.
fn depths(function: &Function) -> Result<Vec<Option<i64>>> {
    let code = &function.instructions;
    let mut depths = vec![None; code.len()];
    let mut table_depth = None;
    let mut pending = vec![(0, RETURN_ADDRESS)];
    loop {
        let Some((index, depth)) = pending.pop().or_else(|| {
            // Whatever is still unreached may be a case of a jump table.
            let unreached = |&index: &usize| depths[index].is_none() && !is_padding(&code[index]);
            (0..code.len()).find(unreached).zip(table_depth)
        }) else {
            return Ok(depths);
        };
        if index == code.len() || depths[index] >= Some(depth) {
            continue;
        }
        depths[index] = Some(depth);
        let instruction = &code[index];
        let place = || format!("{} at {:#x}", function.name, instruction.ip());
        let depth = depth + growth(instruction).with_context(place)?;
        ensure!(depth < RUNAWAY, "{}: the frame keeps growing", place());

        let flow = instruction.flow_control();
        match flow {
            FlowControl::IndirectBranch => table_depth = table_depth.max(Some(depth)),
            FlowControl::UnconditionalBranch | FlowControl::Return | FlowControl::Exception => {}
            _ => pending.push((index + 1, depth)),
        }
        let inside = |target: &u64| (function.start..function.end).contains(target);
        if let Some(target) = direct_target(instruction).filter(inside)
            && flow != FlowControl::Call
        {
            let index = code.binary_search_by_key(&target, Instruction::ip).ok();
            pending.push((index.context("a jump into an instruction").with_context(place)?, depth));
        }
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// At most how much deeper the stack is after the instruction.
fn growth(instruction: &Instruction) -> Result<i64> {
    ensure!(!instruction.is_invalid(), "an invalid instruction");
    let mut factory = InstructionInfoFactory::new();
    let written = instruction.op_count() > 0
        && instruction.op0_register().full_register() == Register::RSP
        && factory.info(instruction).op0_access() != OpAccess::Read;
    if !written {
        let returns = matches!(instruction.mnemonic(), Mnemonic::Call);
        return Ok(if returns { 0 } else { -i64::from(instruction.stack_pointer_increment()) });
    }
    let immediate = instruction.try_immediate(1).ok().map(|value| value as i64);
    Ok(match (instruction.mnemonic(), immediate, instruction.memory_base()) {
        (Mnemonic::Sub, Some(bytes), _) => bytes,
        (Mnemonic::Add, Some(bytes), _) => -bytes,
        // The stack is aligned to 8 already.
        (Mnemonic::And, Some(mask), _) if mask <= -8 => -mask - 8,
        (Mnemonic::Lea, _, Register::RSP) if instruction.memory_index() == Register::None => {
            -(instruction.memory_displacement64() as i64)
        }
        // An epilogue goes back up to its frame pointer.
        (Mnemonic::Lea, _, Register::RBP) => 0,
        (Mnemonic::Mov, ..) if instruction.op1_register() == Register::RBP => 0,
        _ => bail!("the stack pointer moves by an unknown amount"),
    })
}
