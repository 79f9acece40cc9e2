//! A kernel's patch log, through its exporter, into every command.

use std::mem::MaybeUninit;

use ptrail::Budget;
use ptrail::capture::{Exporter, Live, Options, Stream, Writer};
use ptrail::image::{PatchLog, Section, Sections};
use ptrail_capture::Loaded;
use ptrail_tracer::Tracer;

use super::{execute, flame_titles, show, timed_tracer};
use crate::support::{Desk, json_lines};

/// The instruction that changes. It straddles two of the exporter's cells.
const SITE: u64 = 0x103e;
/// After it come `jmp rax`, which leads back, and a function that only returns.
const BACK: u64 = SITE + 5;
const FUNCTION: u64 = BACK + 2;
const REST: &[u8] = b"\xff\xe0\xc3";

/// What the site is, for three laps each.
const VERSIONS: [(&[u8], &str); 4] = [
    (b"\xb8\x01\0\0\0", "mov eax, 1"),
    (b"\xb8\x02\0\0\0", "mov eax, 2"),
    (b"\xe8\x02\0\0\0", "call 0x1045"),
    (b"\xb8\x03\0\0\0", "mov eax, 3"),
];

fn capture() -> Vec<u8> {
    let (mut time, mut log) = (1_000_000, PatchLog::<8>::new());
    let (mut tracer, config) = timed_tracer(SITE, time);
    assert!(log.append(time, 0x9000, b"never", b"ran!!"));
    for (number, (site, text)) in VERSIONS.into_iter().enumerate() {
        if number > 0 {
            assert!(log.append(time + 500, SITE, VERSIONS[number - 1].0, site));
        }
        for _ in 0..3 {
            time += 1000;
            tracer.advance_to(time);
            if text.starts_with("call") {
                execute(&mut tracer, site, SITE, FUNCTION);
                execute(&mut tracer, &REST[2..], FUNCTION, BACK);
            } else {
                execute(&mut tracer, site, SITE, BACK);
            }
            execute(&mut tracer, REST, BACK, SITE);
        }
    }
    tracer.stop(SITE);

    let (trace, live) = (tracer.output().to_vec(), [VERSIONS[3].0, REST].concat());
    let sections = [Section::new(SITE, &live)];
    let (mut file, mut arena) = (vec![0; 4096], vec![MaybeUninit::uninit(); 1 << 16]);
    let mut writer = Writer::new(&mut file[..], Options::default());
    writer.begin("a kernel").unwrap();
    let code = Live::new(log.over(Sections::new(&sections)), ());
    let mut exporter = Exporter::init(&mut arena, code).unwrap();
    let (stream, mut trace) = (Stream::pt(0, &config), &trace[..]);
    let mut export = exporter.export(&stream, &mut trace, writer.room());
    Budget::finish(|budget| export.run(&mut writer, budget)).unwrap();
    writer.finish().unwrap();
    let size = writer.written() as usize;
    file[..size].into()
}

#[test]
fn every_command_sees_the_code_of_its_time() {
    let (desk, file) = (Desk::new(), capture());
    assert!(Loaded::read(&file).unwrap().capture.patches.iter().all(|it| it.address == SITE));
    desk.write("first", file);
    desk.run("export first --to console -o second").clean();
    let expected: Vec<_> = VERSIONS.iter().flat_map(|(_, text)| [*text; 3]).collect();
    for input in ["first", "second"] {
        let lines = |command: &str| show(&desk, &format!("{command} {input}"));
        let after = |command: &str, start: &str| -> Vec<String> {
            lines(command)
                .iter()
                .filter_map(|line| Some(line.split_once(start)?.1.into()))
                .collect()
        };
        desk.run(&format!("verify {input}")).clean();
        assert_eq!(after("insns", "103e "), expected);
        assert_eq!(after("tail -n 99 --no-fold --unit instructions", "0x103e: ")[..12], expected);
        let json = json_lines(&lines("insns --format json").join("\n"));
        let at_site = json.iter().filter(|it| it["type"] == "instruction" && it["ip"] == "0x103e");
        assert_eq!(at_site.map(|it| it["text"].as_str().unwrap()).collect::<Vec<_>>(), expected);
        assert_eq!(after("branches", "103e "), ["call -> 1045"; 3]);
        assert_eq!(after("calls", "call 0x1045 "), ["from 0x103e"; 3]);
        let stats = &json_lines(&lines("stats --format json").concat())[0];
        assert_eq!((&stats["instructions"], &stats["gaps"]), (&27.into(), &0.into()));
        assert!(flame_titles(&desk, input).contains(&"0x1045 (3".into()));
    }
}
