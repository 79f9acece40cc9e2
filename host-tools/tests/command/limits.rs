//! Small inputs that ask for much, under the caps on memory and time.

use ptrail::capture::{Code, Module, Scope, Stream, ThreadName};
use ptrail::cpu::Mode;
use ptrail::flow::Config;
use ptrail::view::{Switch, Thread};
use ptrail_capture::{Capture, Pieces, Traced};
use serde_json::json;

use crate::support::{Desk, LOOP, SAMPLE, loop_trace};

/// The fields of a program header: type and flags, offset, address twice, size twice, alignment.
type Segment = [u64; 7];

const CODE: Segment = [5 << 32 | 1, 0, 0x1000, 0x1000, 64, 64, 0];

/// An ELF file of the type `kind` with `names` for a string table, and so many `symbols` at 0x1000
/// that all have its first name.
fn elf(kind: u8, segments: &[Segment], symbols: usize, names: &[u8]) -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let table =
        [vec![0; 24], words(&[1 << 48 | 0x12 << 32 | 1, 0x1000, 4]).repeat(symbols)].concat();
    let names = [b"\0", names, b"\0"].concat();
    let (count, size) = (segments.len() as u64, table.len() as u64);
    let at = 64 + 4 * 64 + 56 * count;
    // The first section has the number of segments.
    let sections = [
        [0, 0, 0, 0, 0, count << 32, 0, 0],
        [1 << 32, 6, 0x1000, 0, 64, 0, 0, 0],
        [2 << 32, 0, 0, at, size, 1 << 32 | 3, 0, 24],
        [3 << 32, 0, 0, at + size, names.len() as u64, 0, 0, 0],
    ];
    [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
        &[kind, 0, 0x3e, 0, 1, 0, 0, 0],
        &words(&[0, 64 + 4 * 64, 64]),
        [0, 0, 64, 56, 0xffff, 64, 4, 3].map(u16::to_le_bytes).as_flattened(),
        &words(sections.as_flattened()),
        &words(segments.as_flattened()),
        &table,
        &names,
    ]
    .concat()
}

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("loop", LOOP);
    desk.write("loop.pt", loop_trace(0x1000, Mode::Bits64, 3));
    desk
}

const LOOPING: &str = "insns loop.pt --elf file --code loop@0x1000";

#[test]
fn an_elf_file_may_not_say_the_same_thing_without_end() {
    let desk = desk();
    desk.write("file", elf(2, &[CODE], 1000, b"name"));
    assert!(desk.run_capped(LOOPING).clean().contains("<name>"));
    let note = [4, 0, 0, 0, 1 << 20, 0, 4];
    for (file, cause) in [
        (elf(2, &[CODE], 50_000, &vec![b'n'; 1 << 20]), "its names and notes"),
        (elf(2, &vec![note; 60_000], 0, b""), "its names and notes"),
        (elf(2, &vec![CODE; 65_536], 0, b""), "more than 65535 segments"),
    ] {
        desk.write("file", file);
        desk.run_capped(LOOPING).assert_fails(1, cause);
    }
}

#[test]
fn a_name_that_would_demangle_to_terabytes_is_shown_as_it_is() {
    let (desk, mut name) = (desk(), String::from("_Z1f1A1BIS_S_E"));
    // Each template has the one before it for both of its arguments.
    for digit in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
        name += &format!("S0_IS{digit}_S{digit}_E");
    }
    desk.write("file", elf(2, &[CODE], 1, &name.as_bytes()[..25]));
    assert!(desk.run_capped(LOOPING).clean().contains("f(A, B<A, A>, B<B<A, A>, B<A, A> >)"));
    desk.write("file", elf(2, &[CODE], 1, name.as_bytes()));
    assert!(desk.run_capped(LOOPING).clean().contains(&name));
}

#[test]
fn a_dump_may_not_have_the_same_bytes_at_every_address() {
    let segment = |index: u64| [1, 0, 0, index << 32, 1 << 20, 1 << 20, 0];
    let desk = desk();
    desk.write("file", elf(4, &Vec::from_iter((0..60_000).map(segment)), 0, b""));
    desk.run_capped("info file").assert_fails(1, "its segments come to more than 2 times its size");
}

fn bundle(desk: &Desk, threads: usize, modules: usize) {
    let module = |n| json!({"systemPath": "file", "loadAddress": 0x1000 * (n + 1)});
    let process = json!({
        "pid": 1,
        "threads": Vec::from_iter((0..threads).map(|tid| json!({"tid": tid, "iptTrace": "loop.pt"}))),
        "modules": Vec::from_iter((0..modules).map(module)),
    });
    let cpu = json!({"vendor": "", "family": 6, "model": 0, "stepping": 0});
    let bundle = json!({"type": "intel-pt", "cpuInfo": cpu, "processes": [process]});
    desk.write("trace.json", bundle.to_string());
}

#[test]
fn a_bundle_may_not_name_the_same_file_without_end() {
    let desk = desk();
    bundle(&desk, 64, 0);
    desk.run_capped("info .").clean();
    bundle(&desk, 65, 0);
    desk.run_capped("info .").assert_fails(1, "threads[64].iptTrace: ./loop.pt: it is named more");

    desk.write("file", elf(2, &vec![CODE; 60_000], 0, b""));
    bundle(&desk, 1, 10_000);
    assert!(desk.run_capped("info .").clean().contains("pass the limit of 1048576 segments"));

    let deep = r#"{"tscPerfZeroConversion": {"timeZero": "#.to_owned() + &"[".repeat(1 << 20);
    desk.write("trace.json", deep);
    desk.run_capped("info .").assert_fails(1, "recursion limit exceeded");
}

fn save(desk: &Desk, capture: Capture<'_>) {
    let code = vec![Code { address: 0x1000, bytes: &LOOP, ..Code::default() }];
    Capture { code, ..capture }.save(&desk.path().join("capture")).unwrap();
}

fn traced(stream: Stream<'static>, trace: &'static [u8]) -> Traced<'static> {
    Traced::new(stream, Pieces::new([trace], false))
}

#[test]
fn a_file_in_very_many_places_is_shared_or_refused() {
    let (desk, trace) = (desk(), loop_trace(0x1000, Mode::Bits64, 3).leak());
    let source = (0..10_000).map(|n| format!("f{n}: nop\n")).collect::<String>();
    desk.write("many.s", source);
    let mut cc = std::process::Command::new("cc");
    cc.current_dir(desk.path()).args([
        "-nostdlib",
        "-shared",
        "-Wl,--build-id",
        "many.s",
        "-ofile",
    ]);
    assert!(cc.status().unwrap().success());
    let file = std::fs::read(desk.path().join("file")).unwrap();
    let build_id = ptrail_tools::input::elf::build_id(&file).unwrap();
    let module = |pid| Module {
        scope: Scope::process(pid),
        address: 0x1000,
        size: 0x1000,
        path: "file",
        build_id,
        ..Module::default()
    };
    let stream = Stream { pid: Some(7), tid: Some(7), ..Stream::pt(0, &Config::DEFAULT) };
    let (streams, modules) = (vec![traced(stream, trace)], (0..20_000).map(module).collect());
    save(&desk, Capture { streams, modules, ..Capture::default() });
    assert!(desk.run_capped("tail capture").clean().contains("f1"));
    desk.run_capped("tail capture --elf file").assert_fails(1, "has it in 20000 places");
}

#[test]
fn many_streams_take_little_memory_each() {
    let (desk, trace) = (desk(), &*loop_trace(0x1000, Mode::Bits64, 3).leak());
    let stream = |id| traced(Stream { tid: Some(id), ..Stream::pt(id, &Config::DEFAULT) }, trace);
    save(&desk, Capture { streams: (0..8193).map(stream).collect(), ..Capture::default() });
    for command in ["stats", "calls", "tail", "script"] {
        desk.run_capped(&format!("{command} capture")).clean();
    }
    desk.run_capped("tail capture --merge").assert_fails(2, "at most 8192 streams");
}

#[test]
fn many_threads_take_little_time_and_memory_each() {
    let (desk, trace) = (desk(), loop_trace(0x1000, Mode::Bits64, 3).leak());
    let thread = |tid| Thread { pid: 1, tid };
    let mut cpu = traced(Stream { cpu: Some(0), ..Stream::pt(0, &Config::DEFAULT) }, trace);
    cpu.switches.push(Switch { time: 0, thread: Some(thread(1)) });
    let threads = (0..400_000).map(|tid| ThreadName { thread: thread(tid), from: 0, name: "t" });
    save(&desk, Capture { streams: vec![cpu], threads: threads.collect(), ..Capture::default() });
    assert!(desk.run_capped("info capture").clean().contains("thread 399999 of process 1 (t)"));
    desk.run_capped("calls capture").clean();
}

#[test]
fn numbers_in_flags_are_refused_before_memory_runs_out() {
    let desk = desk();
    desk.run_capped(&format!("tail {SAMPLE} -n 10000001")).assert_fails(2, "at most 10000000");
    desk.run_capped(&format!("tail {SAMPLE} -n 10000000")).assert_fails(2, "give a lower -n");
    if cfg!(target_arch = "x86_64") {
        let record = "record --backend software -o out --ring";
        desk.run_capped(&format!("{record} 0x100000000 true")).assert_fails(2, "too large");
        desk.run_capped(&format!("{record} 0xffffffff true"))
            .assert_fails(2, "no memory for a ring");
    }
}

#[test]
fn a_large_file_of_the_wrong_type_is_not_copied() {
    let desk = desk();
    // As UTF-8 it would be three times as large, and it has no line feed.
    desk.write("file", vec![0xff; 16 << 20]);
    for (arguments, cause) in
        [("info file", "no PSB"), ("info loop.pt --symbols file", "no symbols")]
    {
        let output = desk.capped("ulimit -v 65536", arguments).output().unwrap();
        crate::support::Run::from(output).assert_fails(1, cause);
    }
}
