//! `ptrail export`.

use ptrail::capture::{Form, Reason, Symbol};
use ptrail_tests::generator::Reloaded;

use super::{case, written};
use crate::support::{Desk, SAMPLE, observed, sample_file};

#[test]
fn a_raw_trace_goes_round_and_keeps_its_names() {
    let desk = Desk::new();
    desk.run(&format!("export {SAMPLE} --to ptrail -o capture")).clean();
    desk.run("export capture --to console -o log").clean();
    desk.run("export log --to ptrail -o again").clean();
    desk.run("export again --to raw -o raw").clean();
    assert!(desk.read("raw") == sample_file("sample.pt"));
    assert!(desk.run("insns --format addr log").clean() == observed());
    for command in ["insns", "branches --format json", "stats"] {
        let expected = desk.run(&format!("{command} {SAMPLE}")).clean();
        assert_eq!(desk.run(&format!("{command} again")).clean(), expected);
    }
}

#[cfg(unix)]
#[test]
fn the_output_is_private_and_whole_or_absent() {
    use std::os::unix::fs::PermissionsExt;
    let desk = Desk::new();
    desk.write("out", "precious");
    desk.run("export sample.pt --to ptrail -o out").assert_fails(1, "no code at");
    assert_eq!(desk.read("out"), b"precious");
    desk.run(&format!("export {SAMPLE} --to ptrail -o out")).clean();
    assert_eq!(desk.path().join("out").metadata().unwrap().permissions().mode() & 0o077, 0);
    desk.run(&format!("export {SAMPLE} --to raw -o absent/out")).assert_fails(1, "absent/out");
    assert_eq!(desk.path().read_dir().unwrap().count(), 3);
}

#[test]
fn a_damaged_capture_is_never_made_to_look_sound() {
    let (desk, case) = (Desk::new(), case(1));
    let log = String::from_utf8(written(&case.capture(), Form::Console { dump: 1 })).unwrap();
    // The body of a trace record begins with the bytes 5 and 0.
    let lost = log.lines().filter(|line| line.contains(":BQ")).nth(6).unwrap();
    desk.write("log", log.replace(lost, ""));
    desk.run("export log --to console -o out").assert_fails(1, "can only be copied");
    desk.run("export log --to ptrail -o out").output();
    desk.run("verify out").assert_fails(1, "is missing");

    assert!(desk.run("export log --to raw -o raw").stderr.contains("newest unbroken part"));
    let raw = desk.read("raw");
    assert!(
        !raw.is_empty()
            && raw.len() < case.recording.trace.len()
            && case.recording.trace.ends_with(&raw)
    );
}

#[test]
fn raw_takes_one_stream() {
    let (desk, case, thread) = (Desk::new(), case(1), Reloaded::new(10));
    let mut capture = thread.capture();
    capture.streams.extend(case.capture().streams);
    desk.run_on("export --to raw -o raw", written(&capture, Form::File))
        .assert_fails(2, "--core or --tid");
    desk.run("export input --to raw -o raw --tid 41").output();
    assert!(desk.read("raw") == thread.trace);
}

#[test]
fn names_from_a_capture_stay_text() {
    let (desk, thread, name) = (Desk::new(), Reloaded::new(10), "\x1b[2Jname");
    let mut capture = thread.capture();
    (capture.producer, capture.streams[0].stream.name, capture.modules[0].path) =
        (name, name, name);
    capture.reason = Some(Reason { message: name, ..Reason::default() });
    capture.symbols[0] = Symbol { name, ..capture.symbols[0] };
    for (command, count) in [("info", 4), ("branches", 20)] {
        let text = desk.run_on(command, written(&capture, Form::File)).output();
        assert!(!text.contains('\x1b') && text.matches("[2Jname").count() >= count, "{text}");
    }
}
