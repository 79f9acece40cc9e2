//! `ptrail verify` passes what is sound and fails on each kind of change.

use object::{Object, ObjectSection};
use ptrail::capture::{Code, Form, Format, Frame, Module, Reader, Record, Stream};
use ptrail_capture::{Loaded, Pieces, Traced};
use ptrail_tests::generator::{Recipe, Reloaded, seeds};

use super::{case, written};
use crate::support::{Desk, SAMPLE, sample_file};

/// The file with each body as `change` leaves it, and with new numbers and checksums. An empty body
/// is left out.
fn forged(file: &[u8], mut change: impl FnMut(Record<'_>, &mut Vec<u8>)) -> Vec<u8> {
    let bodies = Reader::new(file).unwrap().map(|frame| {
        let (original, mut body) = (frame.clone().unwrap().body, frame.unwrap().body.to_vec());
        change(Record::parse(original).unwrap(), &mut body);
        body
    });
    let mut forged = file[..9].to_vec();
    for (number, body) in (0..).zip(bodies.filter(|body| !body.is_empty())) {
        Frame { number, body: &body }.emit(|bytes| forged.extend(bytes));
    }
    assert_ne!(forged, file);
    forged
}

/// Changes the code byte at `address`, which is at the end of its record's body.
fn poke(file: &[u8], address: u64, byte: u8) -> Vec<u8> {
    forged(file, |record, body| {
        if let Record::Code(code) = record
            && let Some(index) =
                address.checked_sub(code.address).filter(|at| *at < code.bytes.len() as u64)
        {
            let start = body.len() - code.bytes.len();
            body[start + index as usize] = byte;
        }
    })
}

#[test]
fn every_legal_trace_verifies() {
    let desk = Desk::new();
    for seed in seeds(40) {
        let run = desk.run_on("verify", written(&Recipe::new(seed).build().capture(), Form::File));
        assert_eq!(run.status, Some(0), "seed {seed}: {run:?}");
    }
}

#[test]
fn a_changed_byte_or_a_missing_record_fails() {
    let (desk, file) = (Desk::new(), written(&case(1).capture(), Form::File));
    let mut start = 9;
    let mut kinds_tried = 0_u32;
    for frame in Reader::new(&file).unwrap().map(Result::unwrap) {
        let end = start + frame.body.len() + 11;
        if kinds_tried & 1 << frame.body[0] == 0 {
            let mut changed = file.clone();
            changed[end - 5] ^= 1;
            desk.run_on("verify", changed)
                .assert_fails(1, &format!("damaged from byte {start:#x}"));
            let missing = format!("record {} is missing", frame.number);
            let cause = if end == file.len() { "cut off" } else { &missing };
            desk.run_on("verify", [&file[..start], &file[end..]].concat()).assert_fails(1, cause);
        }
        (start, kinds_tried) = (end, kinds_tried | 1 << frame.body[0]);
    }
    assert_eq!(kinds_tried.count_ones(), 6);
}

#[test]
fn recomputed_checksums_do_not_help() {
    let (desk, thread) = (Desk::new(), Reloaded::new(1000));
    let file = written(&thread.capture(), Form::File);
    assert!(desk.run_on("verify", &file).clean().contains("thread 41 (emulated)"));
    let digests = Loaded::read(&file).unwrap().digests;
    let stretch = digests.iter().find(|digest| digest.instructions > 100).unwrap();
    let first = format!("the stretch from offset {:#x}", stretch.start);
    let fails = |cause: &str, change: &dyn Fn(Record<'_>, &mut Vec<u8>)| {
        desk.run_on("verify", forged(&file, change)).assert_fails(1, cause);
    };

    // Six laps become five, or two instructions one. Neither leaves a gap.
    fails(&first, &|record, body| {
        if matches!(record, Record::Trace(trace) if trace.offset == stretch.start) {
            *body.iter_mut().rfind(|byte| **byte == 0xfe).unwrap() = 0x7e;
        }
    });
    desk.run_on("verify", poke(&file, Reloaded::ADDRESS, 0x66)).assert_fails(1, &first);
    fails(&first, &|record, body| {
        *body.last_mut().unwrap() ^= u8::from(record == Record::Digest(*stretch));
    });

    let without = |cause: &str, lost: &dyn Fn(Record<'_>) -> bool| {
        fails(cause, &|record, body| body.truncate(if lost(record) { 0 } else { usize::MAX }));
    };
    without(
        "the capture lacks",
        &|record| matches!(record, Record::Trace(trace) if trace.offset == stretch.start),
    );
    without("no code at", &|record| matches!(record, Record::Code(code) if code.from == 0));
    without("on the target", &|record| matches!(record, Record::Patch(_)));
    without("description of stream 1", &|record| matches!(record, Record::Stream(_)));
    for digest in [digests[0], digests[2], digests[digests.len() - 1]] {
        without("have no digest", &|record| record == Record::Digest(digest));
    }
    without("no digest", &|record| matches!(record, Record::Digest(_) | Record::Trace(_)));
}

#[test]
fn it_names_what_a_limit_left_out() {
    let (desk, file) = (Desk::new(), written(&case(1).capture(), Form::File));
    desk.run_on(&format!("export --to ptrail -o small --limit {}", file.len() * 2 / 3), file)
        .output();
    let oldest = Loaded::read(&desk.read("small")).unwrap().digests[0].start;
    let left_out =
        format!("the stretches from offset 0x0 to {oldest:#x}, which the size limit left out");
    assert!(desk.run("verify small").clean().contains(&left_out));
    desk.run("export small --to console -o again").output();
    desk.run("verify again").clean();
}

#[test]
fn elf_lists_the_bytes_that_differ() {
    let desk = Desk::new();
    desk.run(&format!("export {SAMPLE} --to ptrail -o capture")).clean();
    assert!(desk.run("verify capture --elf sample.elf").clean().contains("equal sample.elf"));
    desk.run("verify capture --elf sample.elf@0x9000000").assert_fails(1, "none of the captured");

    let (capture, mut elf) = (desk.read("capture"), desk.read("sample.elf"));
    let code = Loaded::read(&capture)
        .unwrap()
        .capture
        .code
        .into_iter()
        .find(|code| code.bytes.len() == 64)
        .unwrap();
    let offset = elf.windows(64).position(|window| window == code.bytes).unwrap();
    elf[offset + 2] ^= 0xff;
    desk.write("other.elf", elf);
    let run = desk.run("verify capture --elf other.elf");
    run.assert_fails(1, "differs from other.elf in 1 of");
    let (address, byte) = (code.address + 2, code.bytes[2]);
    assert!(run.stdout.contains(&format!("{address:#x}: captured {byte:02x}, file {:02x}", !byte)));
}

#[test]
fn elf_is_put_where_the_capture_has_it() {
    let (desk, elf, thread) = (Desk::new(), sample_file("sample.elf"), Reloaded::new(10));
    let elf = object::File::parse(&elf[..]).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    for file_offset in [None, text.file_range().map(|(offset, _)| offset)] {
        let (mut capture, address) = (thread.capture(), 0x5555_0000 + text.address());
        capture.code.push(Code { address, bytes: text.data().unwrap(), ..Code::default() });
        let path = "/bin/sample.elf";
        capture.modules.push(Module {
            address,
            size: text.size(),
            file_offset,
            path,
            ..Module::default()
        });
        // With a stream of an unknown format all code is written, whether it ran or not.
        let stream = Stream { id: 9, format: Format(200), ..Stream::default() };
        capture.streams.push(Traced::new(stream, Pieces::default()));
        let report = desk.run_on("verify --elf sample.elf", written(&capture, Form::File)).clean();
        assert!(
            report.contains(&format!("{} bytes of captured code equal", text.size())),
            "{report}"
        );
    }
}

#[test]
fn what_is_no_capture_is_refused() {
    let desk = Desk::new();
    desk.run("verify sample.pt").assert_fails(1, "no capture");
    desk.run_on("verify", b"\x89PTRAIL\n\x02").assert_fails(1, "of version 2");
}
