//! What must not be in the program at all, whether or not an entry leads to it.

use iced_x86::{CpuidFeature, Instruction, InstructionInfoFactory, Mnemonic, Register};

use crate::frame::direct_target;
use crate::program::Program;

pub fn allocators(program: &Program) -> Vec<String> {
    names(program, |name| {
        ["malloc", "calloc", "realloc", "free"].contains(&name)
            || name.trim_start_matches('<').starts_with("alloc::")
            || ["__rust_alloc", "__rust_dealloc", "GlobalAlloc"].iter().any(|n| name.contains(n))
    })
}

/// The panic machinery, and the calls that lead into it. `addr2line -i` gives their source lines.
pub fn panics(program: &Program) -> Vec<String> {
    let is_panic = |name: &str| {
        name.ends_with("rust_begin_unwind")
            || name.starts_with("core::") && (name.contains("panic") || name.contains("_fail"))
    };
    let mut findings = names(program, is_panic);
    for function in program.functions.values().filter(|function| !is_panic(&function.name)) {
        for instruction in &function.instructions {
            let callee = direct_target(instruction).and_then(|to| program.functions.get(&to));
            if let Some(callee) = callee.filter(|callee| is_panic(&callee.name)) {
                let at = instruction.ip();
                findings.push(format!("{} at {at:#x} calls {}", function.name, callee.name));
            }
        }
    }
    findings
}

/// The first in each function.
pub fn vector_instructions(program: &Program) -> Vec<String> {
    let first = program.functions.values().filter_map(|function| {
        let found = function.instructions.iter().find(|&found| touches_vector_state(found))?;
        Some(format!("{} at {:#x}: {:?}", function.name, found.ip(), found.mnemonic()))
    });
    first.collect()
}

fn touches_vector_state(instruction: &Instruction) -> bool {
    use CpuidFeature::{AVX, FPU, FPU287, FPU387, FXSR, MMX, XSAVE, XSAVEC, XSAVEOPT, XSAVES};
    let vector = |register: Register| {
        register.is_vector_register() || register.is_mm() || register.is_k() || register.is_tmm()
    };
    let implicit = [AVX, FPU, FPU287, FPU387, FXSR, MMX, XSAVE, XSAVEC, XSAVEOPT, XSAVES];
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_registers().iter().any(|used| vector(used.register()))
        || instruction.cpuid_features().iter().any(|feature| implicit.contains(feature))
        || matches!(instruction.mnemonic(), Mnemonic::Ldmxcsr | Mnemonic::Stmxcsr)
}

fn names(program: &Program, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    program.symbols.iter().map(|symbol| symbol.name.clone()).filter(|name| wanted(name)).collect()
}
