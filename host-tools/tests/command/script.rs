//! `ptrail script` and `export --to perf`. The system check `perf` compares both with perf itself.

use ptrail::buffer::Fault;
use ptrail::capture::{self, Code, Module, Scope};
use ptrail::cpu::Mode;
use ptrail::flow::Config;
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tracer::{Style, Timing, Tracer};

use crate::support::{Desk, LOOP, SAMPLE, loop_trace, observed, squeezed, trace_loop};

const ADDRESS: u64 = 0x40_1000;

/// Saves a capture of thread 8 of process 7, whose [`LOOP`] came from the file at `path`.
fn save(desk: &Desk, trace: Pieces<'_>, path: &str) {
    let stream = capture::Stream::pt(0, &Config::DEFAULT);
    let stream = capture::Stream { pid: Some(7), tid: Some(8), name: "bell\x07", ..stream };
    let (scope, address, file_offset) = (Scope::process(7), ADDRESS, Some(0x1000));
    let capture = Capture {
        streams: vec![Traced::new(stream, trace)],
        code: vec![Code { scope, address, bytes: &LOOP, ..Code::default() }],
        modules: vec![Module {
            scope,
            address,
            size: 4096,
            file_offset,
            path,
            ..Module::default()
        }],
        ..Capture::default()
    };
    capture.save(&desk.path().join("run.ptrail")).unwrap();
}

fn succeed(desk: &Desk, arguments: &str) -> String {
    let run = desk.run(arguments);
    assert_eq!(run.status, Some(0), "{run:?}");
    run.stdout
}

#[test]
fn lines_have_the_columns_of_perf() {
    let desk = Desk::new();
    let trace = loop_trace(ADDRESS, Mode::Bits64, 2);
    save(&desk, Pieces::new([&trace[..]], false), "/bin/loop");
    let lines = succeed(&desk, "script run.ptrail --itrace=i1ib");
    let lines: Vec<_> = lines.lines().collect();
    assert_eq!(
        lines[2..4],
        [
            "       bell\\u{7}     8          1 instructions:u:            401001 \
             [unknown] (/bin/loop)",
            "       bell\\u{7}     8          1     branches:u:            401001 \
             [unknown] (/bin/loop) =>           401000 [unknown] (/bin/loop)",
        ]
    );
    let chosen = succeed(&desk, "script run.ptrail --itrace=bs1 -F pid,tid,flags,ip,insn");
    assert_eq!(
        squeezed(&chosen),
        ["7/8 jcc 401001 insn: 75 fd", "7/8 tr end async 401003 insn: c3"]
    );
}

#[test]
fn periods_and_call_chains_follow_the_flow() {
    let desk = Desk::new();
    let every_third: Vec<_> =
        observed().lines().skip(2).step_by(3).map(|ip| format!("3 {ip}")).collect();
    let sampled = desk.run(&format!("script {SAMPLE} --itrace=i3i -F period,ip")).clean();
    assert_eq!(squeezed(&sampled), every_third);

    let chains = desk.run(&format!("script {SAMPLE} --itrace=i1ig3 -F ip,sym")).clean();
    let names =
        |chain: &str| chain.split_whitespace().skip(1).step_by(2).collect::<Vec<_>>().join(" ");
    assert!(
        chains.split("\n\n").any(|chain| names(chain) == "multiply apply evaluate"),
        "{chains}"
    );
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let desk = Desk::new();
    for (flags, cause) in [
        ("--itrace=iy", "'y' (cycle samples)"),
        ("--itrace=bq", "'q' (decoding without code)"),
        ("--itrace=i10b", "i10 needs a unit"),
        ("--itrace=g1025", "from 1 to 1024"),
        ("--itrace=s", "'s' needs a number"),
        ("--itrace=i99999999999999999999i", "too large"),
        ("--itrace=e-x", "the flags of 'e'"),
        ("-F ip,srcline", "\"srcline\" is not supported"),
        ("-F ip,+sym", "a + or a -"),
        ("-F -sym", "\"symoff\" needs \"sym\""),
    ] {
        desk.run(&format!("script {SAMPLE} {flags}")).assert_fails(2, cause);
    }
}

#[test]
fn an_export_reads_back_and_replaces_nothing() {
    let desk = Desk::new();
    let export = format!("export {SAMPLE} --to perf -o out");
    assert!(desk.run(&export).stderr.contains("--symfs out/symfs"));
    std::fs::remove_file(desk.path().join("sample.elf")).unwrap();
    assert_eq!(desk.run("insns out --symfs out/symfs --format addr").clean(), observed());
    desk.run("export out --symfs out/symfs --to perf -o out")
        .assert_fails(1, "new or empty folder");
    desk.run("export out --symfs out/symfs --to perf -o sample.pt").assert_fails(1, "new or empty");
    assert_eq!(desk.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_path_in_the_input_cannot_lead_out_of_the_export() {
    let trace = loop_trace(ADDRESS, Mode::Bits64, 2);
    for path in ["/../../escaped", "../../escaped", "", "/", "/a\0b", "/.debug/x"] {
        let desk = Desk::new();
        save(&desk, Pieces::new([&trace[..]], false), path);
        succeed(&desk, "export run.ptrail --to perf -o out");
        assert!(desk.path().join("out/symfs/moved/0").is_file(), "{path}");
        let addresses = desk.run("insns out --symfs out/symfs --format addr").clean();
        assert_eq!(addresses, "401000\n401001\n".repeat(2));
    }
}

#[test]
fn holes_and_snapshots_keep_the_flow() {
    let desk = Desk::new();
    let timing = Timing { tsc: true, ..Timing::default() };
    let style = Style { timing, psb_period: 128, ..Style::default() };
    let bytes = trace_loop(ADDRESS, Mode::Bits64, 12_000, style).output().to_vec();
    let mut trace = Pieces::new([&bytes[..1001]], false);
    trace.skip_to(1500, Fault::NotCaptured);
    trace.push(&bytes[1500..]);
    save(&desk, trace, "/bin/loop");
    let lines = |input: &str| succeed(&desk, &format!("script {input} --itrace=i1ie -F ip"));
    let before = lines("run.ptrail");
    assert_eq!(before.matches("Lost trace data").count(), 1);
    assert!(!succeed(&desk, "script run.ptrail --itrace=i1ie-l -F ip").contains("Lost"));
    for (folder, flags) in [("whole", ""), ("snapshots", "--snapshots 300")] {
        succeed(&desk, &format!("export run.ptrail --to perf -o {folder} {flags}"));
        assert!(lines(&format!("{folder} --symfs {folder}/symfs")) == before, "{folder}");
    }
}
