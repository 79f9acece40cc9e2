//! A linked program's functions and constants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{SectionKind, SymbolKind};

pub struct Symbol {
    pub name: String,
    pub size: u64,
}

pub struct Function {
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub instructions: Vec<Instruction>,
}

pub struct Program {
    /// The bytes of all the sections that are loaded from the file.
    pub size: u64,
    pub symbols: Vec<Symbol>,
    pub functions: BTreeMap<u64, Function>,
    /// The functions whose address is in the code or the data: all that an indirect call can reach.
    pub address_taken: BTreeSet<u64>,
    starts: BTreeMap<String, u64>,
}

impl Program {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes)?;
        // Anything else has addresses that only relocations give.
        ensure!(
            file.architecture() == Architecture::X86_64
                && file.kind() == ObjectKind::Executable
                && file.section_by_name(".dynamic").is_none(),
            "it is not an x86-64 program that is linked statically, at a fixed address"
        );

        let (mut symbols, mut functions, mut starts) = (vec![], BTreeMap::new(), BTreeMap::new());
        for symbol in file.symbols().filter(|symbol| symbol.size() > 0) {
            let name = format!("{:#}", rustc_demangle::demangle(symbol.name()?));
            let (start, size) = (symbol.address(), symbol.size());
            if let (SymbolKind::Text, Some(section)) = (symbol.kind(), symbol.section_index()) {
                let code = file.section_by_index(section)?.data_range(start, size)?;
                let code = code.with_context(|| format!("{name} lies outside its section"))?;
                let instructions =
                    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
                let function =
                    Function { name: name.clone(), start, end: start + size, instructions };
                functions.insert(start, function);
                starts.insert(name.clone(), start);
            }
            symbols.push(Symbol { name, size });
        }

        let instructions = functions.values().flat_map(|function| &function.instructions);
        let mut address_taken: BTreeSet<u64> = instructions.flat_map(constants).collect();
        let mut size = 0;
        for section in file.sections() {
            let within = |segment: object::Segment<'_, '_>| {
                (segment.address()..segment.address() + segment.size()).contains(&section.address())
            };
            if file.segments().any(within) {
                let data = section.data()?;
                size += data.len() as u64;
                if section.kind() != SectionKind::Text {
                    address_taken.extend(data.array_windows().map(|&b| u64::from_le_bytes(b)));
                }
            }
        }
        address_taken.retain(|address| functions.contains_key(address));
        Ok(Self { size, symbols, functions, address_taken, starts })
    }

    pub fn function_named(&self, name: &str) -> Result<&Function> {
        let start =
            self.starts.get(name).with_context(|| format!("no function is named {name}"))?;
        Ok(&self.functions[start])
    }
}

/// The numbers in an instruction that may be addresses, but for the target of a direct branch.
fn constants(instruction: &Instruction) -> impl Iterator<Item = u64> {
    (0..instruction.op_count()).filter_map(|operand| match instruction.op_kind(operand) {
        OpKind::Memory => Some(instruction.memory_displacement64()),
        _ => instruction.try_immediate(operand).ok(),
    })
}
