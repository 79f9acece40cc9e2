//! The report's layout, annotations and writers.

use std::cell::Cell;
use std::fmt::{self, Display, Write};

use ptrail::cpu::{AddressSpace, Mode};
use ptrail::image::{Patch, Patched, Section, Sections};
use ptrail::view::{Annotate, Disassembly, Report, Role, Tail, TailOptions, Unit};

use crate::machine::{BASE, CALL_RAX, Cpu, Text, squeeze, timed, with_tail};

fn text() -> Text {
    Text::new().jnz(BASE, BASE).put(0x1006, CALL_RAX)
}

fn with_crash<R>(size: usize, unit: Unit, work: impl FnOnce(&Tail<'_>) -> R) -> R {
    let trace = Cpu::new(&text(), timed()).go(&[BASE, BASE, 0x1006, 0]).interrupt(0x8000).stop();
    with_tail(
        &trace,
        &text(),
        size,
        &TailOptions { unit, fault: Some(0), ..Default::default() },
        work,
    )
}

fn symbol(out: &mut dyn Write, _: &AddressSpace, address: u64) -> fmt::Result {
    if address >> 12 == 1 { write!(out, "poll+{}", address - BASE) } else { Ok(()) }
}

#[test]
fn it_has_columns_times_and_names() {
    let expected = "\
tail: 5 entries, the whole trace; ticks from TSC 0xf4268
        -40  event     tracing on at 0x1000 poll+0
        -30  branch    0x1000 poll+0 -> 0x1000 poll+0
        -30  loop      the last entry ran 2 times
          0  call      0x1006 poll+6 -> 0x0
          0  FAULT     0x0 (not completed: no code there) -> 0x8000
no code at the last address: the call at 0x1006 poll+6 led there
";
    let report = with_crash(9, Unit::Branches, |tail| Report::tail(tail, &symbol).to_string());
    assert_eq!(report, expected);
}

#[test]
fn a_writer_gets_the_same_bytes_and_may_fail() {
    with_crash(9, Unit::Branches, |tail| {
        let (report, mut buffer) = (Report::tail(tail, &symbol), [0; 1000]);
        let text = report.to_string();
        assert_eq!(report.write_to(&mut &mut buffer[..text.len()]), Ok(()));
        assert_eq!(&buffer[..text.len()], text.as_bytes());
        assert!(matches!(report.write_to(&mut &mut buffer[..text.len() - 1]), Err(Some(_))));
    });
}

struct Host;

impl Annotate for Host {
    fn symbol(&self, out: &mut dyn Write, _: &AddressSpace, _: u64) -> fmt::Result {
        out.write_str("é\x1b[2J\n\u{202e}")
    }

    fn notes(
        &self,
        _: &AddressSpace,
        address: u64,
        line: &mut dyn FnMut(&dyn Display) -> fmt::Result,
    ) -> fmt::Result {
        if address == 0x1006 { line(&"poll.c:7\r") } else { Ok(()) }
    }

    fn paint(&self, role: Role) -> &str {
        if role == Role::Alarm { "\x1b[31m" } else { "" }
    }
}

#[test]
fn the_host_adds_notes_colour_and_instructions_and_names_stay_text() {
    let text = text();
    let annotate = Disassembly::new(&text, Host);
    let report =
        with_crash(2, Unit::Instructions, |tail| Report::tail(tail, &annotate).to_string());
    let expected = [
        "0 call 0x1006 é?[2J??: call rax",
        "poll.c:7?",
        "0 \x1b[31mFAULT 0x0 é?[2J?? (not completed: no code there) -> 0x8000 é?[2J??",
    ];
    assert_eq!(squeeze(&report)[1..4], expected);
}

#[test]
fn instruction_text_follows_the_time_and_so_do_the_other_annotations() {
    struct Clock<'a>(&'a Cell<Option<u64>>);

    impl Annotate for Clock<'_> {
        fn turn_to(&self, _: Option<u32>, time: Option<u64>) {
            self.0.set(time);
        }

        fn lane(&self) -> &str {
            "tid"
        }
    }

    let (sections, now) = ([Section::new(BASE, &[0xc3])], Cell::new(None));
    let patches = Vec::from_iter(Patch::split(100, BASE, &[0x90], &[0xc3]).unwrap());
    let code = Patched::new(Sections::new(&sections), &patches).unwrap();
    let annotate = Disassembly::new(code, Clock(&now));
    for (time, expected) in [(99, "nop"), (100, "ret")] {
        let mut text = String::new();
        annotate.turn_to(None, Some(time));
        annotate.instruction(&mut text, &AddressSpace::default(), Mode::Bits64, BASE).unwrap();
        assert_eq!((&*text, now.get()), (expected, Some(time)));
    }
    assert_eq!(annotate.lane(), "tid");
}
