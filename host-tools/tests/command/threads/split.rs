//! Whose each instruction is, and which code it runs.

use std::ops::ControlFlow;

use ptrail::capture::Scope;
use ptrail::flow::{Block, Detail, Gap, Sink};
use ptrail::view::Thread;
use ptrail_tools::decode::{Decoding, Follower, Order};
use ptrail_tools::recording::{Bytes, MappedFile, Mapping, Origin, Poke, Recording, Stream};

use super::{CODE_ONE, CODE_TWO, ONE, Packets, RAN, TWO, desk, desk_with, ran, switches};
use crate::support::{json_lines, squeezed};

#[test]
fn each_process_runs_its_own_code_at_the_same_address() {
    let desk = desk();
    assert_eq!(ran(&desk, "run.ptrail"), RAN);
    desk.run("verify run.ptrail").clean();
    desk.run("export run.ptrail --to console -o log").clean();
    assert_eq!(ran(&desk, "log"), RAN);
}

#[test]
fn every_view_names_the_thread() {
    let (desk, two) = (desk(), r"thread 21 of process 20 (a;b\u{1b})");
    let text = squeezed(&desk.run("insns run.ptrail").clean());
    let place = text.iter().position(|line| *line == format!("-- {two} --")).unwrap();
    assert_eq!(
        text[place + 1..][..2],
        ["[enabled ip=0x1000 <second>]", "1000 second xor eax, eax"]
    );
    for command in ["branches", "calls", "tail", "tail --merge", "stats", "info"] {
        let text = desk.run(&format!("{command} run.ptrail")).clean();
        assert!(
            text.contains(two) && text.contains("thread 11 of process 10"),
            "{command}: {text}"
        );
    }
    for (format, name) in [("perfetto", two), ("flamegraph", &two.replace(';', "\u{37e}"))] {
        desk.run(&format!("export run.ptrail --to {format} -o picture")).clean();
        let picture = std::fs::read(desk.path().join("picture")).unwrap();
        assert!(String::from_utf8_lossy(&picture).contains(name), "{format}");
    }
    let stats = &json_lines(&desk.run("stats run.ptrail --format json").clean())[0];
    let counts = stats["threads"].as_array().unwrap().iter();
    let counts: Vec<_> = counts.map(|it| format!("{} {}", it["tid"], it["instructions"])).collect();
    assert_eq!(counts, ["11 5", "21 2"]);
}

#[test]
fn a_stack_goes_with_its_thread_to_another_cpu() {
    let stacks = squeezed(&desk().run("calls run.ptrail --stack").clean());
    let frames = |title: &str| {
        let after = stacks.iter().skip_while(|line| !line.contains(title)).skip(2);
        after.take_while(|line| !line.starts_with("==")).count()
    };
    // The first has returned from all. The second came from untraced code, and is in a system call.
    assert_eq!((frames("thread 11"), frames("thread 21")), (0, 2), "{stacks:#?}");
}

/// The stream, the thread and the address of each instruction.
#[derive(Default)]
struct Listener(Vec<(usize, u32, u64)>, (usize, u32));

impl Follower<'_> for Listener {
    fn enter(&mut self, origin: Origin<'_>) {
        self.1 = (origin.index, origin.thread.map_or(0, |thread| thread.tid));
    }
}

impl Sink for Listener {
    fn block(&mut self, _: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.0.extend(detail.instructions.map(|it| (self.1.0, self.1.1, it.ip)));
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        panic!("{gap}")
    }
}

fn follow(recording: &Recording, order: Order) -> Vec<(usize, u32, u64)> {
    let mut listener = Listener::default();
    Decoding::new(recording).follow(order, &mut listener);
    listener.0
}

fn cpu(trace: Packets, list: &[(u64, Thread)]) -> Stream {
    Stream { switches: switches(list), ..Stream::new(trace.0.into()) }
}

fn file(pid: u32, from: u64, address: u64, code: &'static [u8]) -> MappedFile {
    MappedFile { scope: Scope::process(pid), from, until: None, address, bytes: code.into() }
}

#[test]
fn streams_merge_by_time() {
    let runs = |times: &[u64]| {
        let start = Packets::default().sync(times[0]);
        times.iter().fold(start, |trace, &time| trace.time(time).enable(time).disable())
    };
    let streams =
        vec![cpu(runs(&[20, 30, 60]), &[(0, ONE)]), cpu(runs(&[10, 40, 50]), &[(0, TWO)])];
    let mut recording = Recording { streams, ..Recording::default() };
    recording.image.mappings.push(Mapping::new(0, b"\x0f\x05".repeat(32).into()));
    let merged = [(1, 21, 10), (0, 11, 20), (0, 11, 30), (1, 21, 40), (1, 21, 50), (0, 11, 60)];
    assert_eq!(follow(&recording, Order::ByTime), merged);
}

#[test]
fn the_thread_changes_at_the_branch_that_switches_whenever_that_was_recorded() {
    // `jmp rax` three times, `nop; jmp 0x2000`, and there `nop; jmp rax`.
    let trace = Packets::default().sync(100).enable(0x1000).tip(0x1002).time(200).tip(0x1004);
    let trace = trace.time(300).tip(0x1006).tip(0x1000).time(400).tip(0x1002).disable();
    let mut recording = Recording { streams: vec![cpu(trace, &[])], ..Recording::default() };
    let code = Bytes::from_static(b"\xff\xe0\xff\xe0\xff\xe0\x90\xe9\xf4\x0f\0\0");
    recording.image.mappings =
        vec![Mapping::new(0x1000, code), Mapping::new(0x2000, b"\x90\xff\xe0"[..].into())];
    let mut first_of_two = |address, time| {
        recording.switch_address = address;
        recording.streams[0].switches = switches(&[(0, ONE), (time, TWO), (time + 1, TWO)]);
        let flow = follow(&recording, Order::ByStream);
        assert!(flow.is_sorted_by_key(|it| it.1) && flow.len() == 9);
        flow.iter().find(|it| it.1 == TWO.tid).unwrap().2
    };
    assert_eq!([150, 350].map(|time| first_of_two(None, time)), [0x1002, 0x1000]);
    assert_eq!([150, 350].map(|time| first_of_two(Some(0x2000), time)), [0x2000; 2]);
}

#[test]
fn mapped_code_follows_a_new_mapping_and_a_patch() {
    let run = |trace: Packets, time| trace.time(time).enable(0x1000).disable();
    let trace = [100, 200, 300, 400].into_iter().fold(Packets::default().sync(50), run);
    let stream = cpu(trace, &[(0, ONE), (150, TWO), (250, ONE)]);
    let mut recording = Recording { streams: vec![stream], ..Recording::default() };
    let mapped = &mut recording.image.mapped;
    mapped.map(file(ONE.pid, 0, 0x1000, CODE_ONE));
    mapped.map(file(TWO.pid, 160, 0x1000, CODE_TWO));
    // The first process gets the other's code while it is off the CPU.
    mapped.map(file(ONE.pid, 180, 0x1000, CODE_TWO));
    let (old, new) = (CODE_TWO[..2].into(), b"\x90\x90"[..].into());
    mapped.patch(Poke { scope: Scope::process(ONE.pid), time: 350, address: 0x1000, old, new });
    let offsets: Vec<_> =
        follow(&recording, Order::ByStream).iter().map(|it| it.2 - 0x1000).collect();
    assert_eq!(offsets, [0, 1, 7, 0, 2, 0, 2, 0, 1, 2]);
}

#[test]
fn a_thousand_processes_with_hundreds_of_mappings_each_find_their_own() {
    let (mut recording, mut trace, mut list) =
        (Recording::default(), Packets::default().sync(1), vec![]);
    let library = Bytes::from([&[0x90; 1000][..], b"\x0f\x05", &[0; 2 << 20]].concat());
    for pid in 1..=1000_u32 {
        let (time, bytes) = (u64::from(pid) * 1000, library.slice(pid as usize..));
        for place in 1..=200 {
            let mapping = file(pid, time + place, place << 22, &[]);
            recording.image.mapped.map(MappedFile { bytes: bytes.clone(), ..mapping });
        }
        list.push((time, Thread { pid, tid: pid }));
        trace = trace.time(time + 500).enable(77 << 22).disable();
    }
    recording.streams.push(cpu(trace, &list));
    let flow = follow(&recording, Order::ByStream);
    let runs = flow.chunk_by(|a, b| a.1 == b.1).map(|run| (run[0].1, run.len() as u32));
    assert!(runs.eq((1..=1000).map(|pid| (pid, 1001 - pid))));
}

#[test]
fn a_limit_keeps_the_newest_switches() {
    let desk = desk_with(|capture| {
        let old = (0..5000).map(|round| (round / 100, if round % 2 == 0 { ONE } else { TWO }));
        capture.streams[1].switches.splice(..0, switches(&old.collect::<Vec<_>>()));
    });
    desk.run("export run.ptrail --to console --limit 8000 -o log").clean();
    assert_eq!(ran(&desk, "log"), RAN);
    assert!(desk.run("info log").clean().contains("under a size limit"));
}

#[test]
fn a_lost_switch_leaves_the_thread_unknown() {
    // With the same code in both processes, no digest gives the loss away.
    let desk = desk_with(|capture| {
        capture.code.truncate(1);
        capture.code[0].scope = Scope::ALL;
    });
    let log = desk.run("export run.ptrail --to console -o -").clean();
    let mut unknown = 0;
    for lost in 0..log.lines().count() {
        let kept = log.lines().enumerate().filter(|(number, _)| *number != lost);
        desk.write("log", kept.map(|(_, line)| format!("{line}\n")).collect::<String>());
        let lines = json_lines(&desk.run("insns log --core 1 --format json").stdout);
        let mut late = lines.iter().filter(|line| line["time"] == 200);
        assert!(late.clone().all(|line| line["tid"] != ONE.tid), "{lost}: {lines:#?}");
        unknown += usize::from(late.any(|line| line["tid"].is_null()));
    }
    assert!(unknown > 0);
}
