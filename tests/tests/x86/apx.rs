//! APX and other encodings that iced-x86 does not know.

use ptrail::cpu::Mode;
use ptrail::x86::{self, Class};

use crate::limits::assert_ends_after;
use crate::oracle;

/// Checks that `hex` is exactly one instruction of `class`, with no direct target.
fn check(hex: &str, class: Class) {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let mut bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
    let length = bytes.len();
    bytes.resize(24, 0x90);
    let ours = x86::decode(&bytes, Mode::Bits64).unwrap();
    assert_eq!((ours.length.into(), ours.class, ours.target(0)), (length, class, None), "{hex}");
    assert_ends_after(length, &bytes, Mode::Bits64);
}

#[test]
fn the_new_maps_have_the_lengths_that_llvm_gives() {
    let lines = include_str!("apx.txt").lines().filter(|line| !line.starts_with('#'));
    let cases: Vec<_> = lines.map(|line| line.split_once(' ').unwrap().0).collect();
    cases.iter().for_each(|hex| check(hex, Class::Other));
    assert_eq!(cases.len(), 135);
}

/// The comments are the text that LLVM 22.1.2 gives.
#[test]
fn rex2_instructions_have_their_class() {
    check("d500a10102030405060708", Class::IndirectJump); // jmpabs
    check("d510ffe0", Class::IndirectJump); // jmp r16
    check("d510ffd0", Class::IndirectCall); // call r16
    check("d510ff18", Class::FarCall); // call [r16]
    check("d510ff28", Class::FarJump); // jmp [r16]
    check("d59022d8", Class::MovCr3); // mov cr3, r16
    check("d590c730", Class::Vmptrld); // vmptrld qword ptr [r16]
    check("f3d598aee0", Class::Ptwrite); // ptwrite r16
    check("d51850", Class::Other); // pushp r16
    check("d518b80102030405060708", Class::Other); // movabs r16
}

/// Whether APX gives a meaning to `opcode` after REX2, other than `JMPABS`.
fn takes_rex2(escaped: bool, opcode: u8) -> bool {
    match (escaped, opcode >> 4) {
        (false, 0x4 | 0x7 | 0xa | 0xe) | (true, 0x3 | 0x8) => false,
        (false, _) => {
            let prefix =
                matches!(opcode, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
            !prefix && !matches!(opcode, 0x0f | 0x62 | 0xc4 | 0xc5 | 0xd5)
        }
        (true, _) => true,
    }
}

#[test]
fn rex2_means_what_rex_and_the_escape_mean() {
    let mut compared = 0;
    for prefix in [&[][..], &[0x66], &[0x67], &[0xf2], &[0xf3]] {
        for (escaped, w) in [(false, 0), (false, 8), (true, 0), (true, 8)] {
            let rex = &[0x40 | w, 0x0f][..1 + usize::from(escaped)];
            let rex2 = [0xd5, u8::from(escaped) << 7 | 0x30 | w];
            for start in (0..=u16::MAX).map(u16::to_le_bytes).filter(|s| takes_rex2(escaped, s[0]))
            {
                let with = |rex: &[u8]| [prefix, rex, &start, &[0x9d; 12]].concat();
                let Some(theirs) = oracle::decode(&with(rex), Mode::Bits64, 0) else { continue };
                let expected = (theirs.len() + rex2.len() - rex.len(), oracle::class(&theirs));
                let ours = x86::decode(&with(&rex2), Mode::Bits64).unwrap();
                assert_eq!((ours.length.into(), ours.class), expected, "{:02x?}", with(&rex2));
                compared += 1;
            }
        }
    }
    println!("compared {compared}");
    assert!(compared >= 700_000, "only {compared}");
}
