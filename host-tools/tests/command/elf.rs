//! Every kind of ELF file, and the names in them.

use std::process::Command;

use ptrail::cpu::Mode;
use ptrail_tools::recording::{Symbol, Symbols};

use crate::support::{Desk, json_lines, loop_trace, sample_file, squeezed};

const SOURCE: &str = "
    .globl _start
    .type _start, @function
_start: nop
    .size _start, 1
_ZN5space5inner4spinEv: jne _start
    ret
";

/// Builds `out`, whose code lies 0x1000 bytes past the first segment's start if that is at `base`.
fn link(desk: &Desk, flags: &str, base: u64) {
    desk.write("loop.s", SOURCE);
    let mut cc = Command::new("cc");
    cc.current_dir(desk.path()).args(["-nostdlib", "loop.s", "-o", "out"]).args(flags.split(' '));
    assert!(
        cc.arg(format!("-Wl,-Ttext-segment={base:#x},-Ttext={:#x}", base + 0x1000))
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn executables_pies_and_shared_objects_load_in_both_widths() {
    let desk = Desk::new();
    for (width, mode) in [("-m64", Mode::Bits64), ("-m32", Mode::Bits32)] {
        for (kind, linked, suffix) in [
            ("-static", 0x7000_0000, ""),
            ("-static", 0x40_0000, "@0x70000000"),
            ("-pie", 0, "@0x70000000"),
            ("-shared -Wl,-Bsymbolic", 0, "@0x70000000"),
        ] {
            link(&desk, &format!("{width} {kind}"), linked);
            desk.write("t.pt", loop_trace(0x7000_1000, mode, 1));
            let mut text = squeezed(&desk.run(&format!("insns t.pt --elf out{suffix}")).clean());
            text.retain(|line| !line.starts_with('['));
            let jump = "70001001 space::inner::spin() jne 0x70001000 <_start>";
            assert_eq!(text, ["70001000 _start nop", jump], "{width} {kind}");
        }
    }
}

#[test]
fn a_stripped_library_keeps_its_exported_names_and_an_object_file_is_refused() {
    let desk = Desk::new();
    desk.write("t.pt", loop_trace(0x1000, Mode::Bits64, 1));
    link(&desk, "-shared -Wl,-Bsymbolic -s", 0);
    let text = squeezed(&desk.run("insns t.pt --elf out").clean());
    assert_eq!(text[2..4], ["1000 _start nop", "1001 jne 0x1000 <_start>"]);
    link(&desk, "-c", 0);
    desk.run("insns t.pt --elf out").assert_fails(1, "no executable segment");
}

#[test]
fn names_stay_text() {
    let desk = Desk::new();
    let mut elf = sample_file("sample.elf");
    let at = elf.windows(8).position(|name| name == b"multiply").unwrap();
    elf[at..at + 8].copy_from_slice(b"\x1b\n\"\xc2\x9b\x7f\xff\\");
    desk.write("sample.elf", elf);
    let shown = "\\u{1b}\\n\"\\u{9b}\\u{7f}\u{fffd}\\";
    for command in ["insns", "branches", "packets"] {
        let text = desk.run(&format!("{command} sample.pt --elf sample.elf")).clean();
        assert!(text.contains(shown) && !text.contains(|c: char| c.is_control() && c != '\n'));
    }
    let lines = json_lines(&desk.run("insns sample.pt --elf sample.elf --format json").clean());
    assert!(lines.iter().any(|line| line["symbol"] == shown));
    desk.run_with("insns", ["\x1b[2J\u{202e}"]).assert_fails(1, "\\u{1b}[2J\\u{202e}: No such");
}

#[test]
fn only_mangled_names_are_demangled() {
    for (raw, name) in [
        ("_ZN4core3mem4swap17h0123456789abcdefE", "core::mem::swap"),
        ("_RNvC5crate4main", "crate::main"),
        ("_ZNK3Foo3barEi", "Foo::bar(int) const"),
        ("f", "f"),
        ("_Z!", "_Z!"),
    ] {
        assert_eq!(Symbol::new(0, 1, raw.into()).name(), name);
    }
}

#[test]
fn an_address_gets_the_innermost_symbol_that_holds_it() {
    let mut symbols = Symbols::default();
    symbols.extend([
        Symbol::new(0x120, 0x10, "inner".into()),
        Symbol::new(0x100, 0x40, "outer".into()),
        Symbol::label(0x100, 0x1000, "alias".into()),
        Symbol::label(0x80, 0x1000, "label".into()),
    ]);
    let found = [0x7f, 0xff, 0x100, 0x12f, 0x130, 0x140]
        .map(|address| symbols.locate(address).map(|at| at.to_string()).unwrap_or_default());
    assert_eq!(found, ["", "label+0x7f", "outer", "inner+0xf", "outer+0x30", ""]);
}
