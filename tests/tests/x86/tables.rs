//! Generates `core/src/x86/tables.rs`, and checks that the file is current.
//!
//! Each opcode is put to iced-x86 with a spread of modes, prefixes and ModRM bytes. It gets the first
//! form that explains every answer, or is marked irregular if none does.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use ptrail::cpu::Mode;
use ptrail::x86::Class;

use crate::oracle::{self, MODES};

const REGENERATE: &str = "PTRAIL_REGENERATE=1 cargo test -p ptrail-tests --test x86 tables";

/// The first bytes of EVEX, VEX and REX2. The samples would show only their older meanings.
const LONG_PREFIXES: [&[u8]; 4] = [&[0x62], &[0xc4], &[0xc5], &[0xd5]];

/// A kind of immediate: its variant in the core, its mark in the table, and its size in a sample.
type Immediate = (&'static str, &'static str, fn(&Sample) -> usize);

const IMMEDIATES: [Immediate; 9] = [
    ("None", "", |_| 0),
    ("Byte", "B", |_| 1),
    ("Word", "W", |_| 2),
    ("WordAndByte", "WB", |_| 3),
    ("Operand", "Z", |sample| sample.operand_size().min(4)),
    ("WideOperand", "V", Sample::operand_size),
    ("Address", "A", Sample::address_size),
    ("Relative", "R", |s| if s.mode == Mode::Bits64 { 4 } else { s.operand_size() }),
    ("FarPointer", "P", |sample| sample.operand_size() + 2),
];

/// One valid instruction with the opcode in question.
struct Sample {
    mode: Mode,
    prefix: &'static [u8],
    /// How many bytes the byte after the opcode stands for, if it is a ModRM byte.
    modrm_size: usize,
    /// How many bytes follow the opcode.
    tail: usize,
    class: Class,
}

impl Sample {
    fn operand_size(&self) -> usize {
        match (self.mode, self.prefix) {
            (_, [0x48]) => 8,
            (Mode::Bits16, [0x66]) => 4,
            (Mode::Bits16, _) | (_, [0x66]) => 2,
            _ => 4,
        }
    }

    fn address_size(&self) -> usize {
        match (self.mode, self.prefix) {
            (Mode::Bits32, [0x67]) => 2,
            (_, [0x67]) => 4,
            (mode, _) => mode.bits() as usize / 8,
        }
    }
}

fn samples(opcode: &[u8]) -> Vec<Sample> {
    let prefixes: [&[u8]; 6] = [&[], &[0x66], &[0x67], &[0xf2], &[0xf3], &[0x48]];
    // Every register form, and for each `reg` a memory form without and with a displacement byte.
    let memory = (0..8).flat_map(|reg| [(reg << 3, 1), (0x40 | reg << 3, 2)]);
    let modrms: Vec<_> = memory.chain((0xc0..=0xff).map(|modrm| (modrm, 1))).collect();
    let mut samples = Vec::new();
    for mode in MODES {
        for prefix in prefixes.into_iter().filter(|&p| p != [0x48] || mode == Mode::Bits64) {
            for &(modrm, modrm_size) in &modrms {
                // The filler is a valid last byte of a 3DNow! instruction.
                let bytes = [prefix, opcode, &[modrm], &[0x90; 12]].concat();
                samples.extend(oracle::decode(&bytes, mode, 0).map(|instruction| {
                    let tail = instruction.len() - prefix.len() - opcode.len();
                    Sample { mode, prefix, modrm_size, tail, class: oracle::class(&instruction) }
                }));
            }
        }
    }
    samples
}

fn class_mark(class: Class) -> &'static str {
    match class {
        Class::Other => "",
        Class::Jump => "JMP",
        Class::Call => "CALL",
        Class::Conditional => "JCC",
        Class::Return => "RET",
        Class::FarJump => "FJMP",
        Class::FarCall => "FCALL",
        Class::FarReturn => "FRET",
        Class::Interrupt => "INT",
        Class::Undefined => "UD",
        _ => panic!("no opcode was {class:?} throughout until now: give it a mark"),
    }
}

/// The name and the definition of the opcode's form, or `None` if it is irregular.
///
/// An unassigned opcode gets the first candidate, a lone ModRM byte, as most new instructions do.
fn form(opcode: &[u8]) -> Option<(String, String)> {
    if LONG_PREFIXES.contains(&opcode) {
        return None;
    }
    let samples = samples(opcode);
    let class = samples.first().map_or(Class::Other, |sample| sample.class);
    let mut candidates = [true, false].into_iter().flat_map(|m| IMMEDIATES.map(|kind| (m, kind)));
    let (modrm, (variant, mark, _)) = candidates.find(|&(modrm, (.., size))| {
        let tail = |sample: &Sample| usize::from(modrm) * sample.modrm_size + size(sample);
        samples.iter().all(|s| s.class == class && s.tail == tail(s))
    })?;
    let (constructor, modrm_mark) = if modrm { ("modrm", "M") } else { ("bare", "") };
    let name = match format!("{}_{modrm_mark}{mark}", class_mark(class)).trim_matches('_') {
        "" => "NONE".into(),
        name => name.into(),
    };
    Some((name, format!("Form::{constructor}(Immediate::{variant}, Class::{class:?})")))
}

fn generate() -> String {
    let mut legend = BTreeMap::new();
    let mut grid = String::new();
    for (name, escape) in [("ONE_BYTE", &[][..]), ("TWO_BYTE", &[0x0f])] {
        grid += &format!("\nstatic {name}: [Form; 256] = [\n");
        for first in (0..=0xff).step_by(8) {
            let mut row = format!("    /* {first:02X} */ ");
            for opcode in first..=first + 7 {
                let (name, definition) = form(&[escape, &[opcode]].concat())
                    .unwrap_or(("IRREGULAR".into(), "Form::IRREGULAR".into()));
                row += &format!("{:11}", format!("{name},"));
                legend.insert(name, definition);
            }
            grid += &format!("{}\n", row.trim_end());
        }
        grid += "];\n";
    }
    let constant = |(name, definition)| format!("const {name}: Form = {definition};\n");
    let legend: String = legend.into_iter().map(constant).collect();
    format!(
        "//! The form of each opcode. Generated from iced-x86; do not edit. To regenerate:
//!
//! ```text
//! {REGENERATE}
//! ```

use super::Class;
use super::form::{{Form, Immediate}};

{legend}
/// The form of `opcode` in the one-byte map, or in the `0F` map if `escaped`.
#[inline]
pub(super) fn form(escaped: bool, opcode: u8) -> Form {{
    let map = core::hint::select_unpredictable(escaped, &TWO_BYTE, &ONE_BYTE);
    map.get(usize::from(opcode)).copied().unwrap_or(IRREGULAR)
}}
{grid}"
    )
}

#[test]
fn the_checked_in_tables_are_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../core/src/x86/tables.rs");
    let generated = generate();
    if env::var_os("PTRAIL_REGENERATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let checked_in = fs::read_to_string(&path).unwrap();
    assert!(checked_in.lines().eq(generated.lines()), "the tables are stale; run {REGENERATE}");
}
