//! The threads, the code and the history that are served.

use std::fs::File;
use std::ops::ControlFlow;

use ptrail::cpu::Mode;
use ptrail::flow::{Block, Detail, Gap, Sink};
use ptrail_tests::generator::{Recipe, seeds};
use ptrail_tools::decode::Decoding;
use ptrail_tools::recording::{MappedFile, Mapping, Recording, Source, Stream};
use ptrail_tools::serve::Process;
use ptrail_tracer::{Overflows, Style, Timing, Tracer};

use super::{ask, frame, looped, replies};
use crate::support::{LOOP, loop_trace, trace_loop};

/// The first thread's `btrace` document, read in pieces.
fn btrace(process: &Process<'_>, format: &str) -> String {
    let reads = (0..40).map(|piece| format!("qXfer:btrace:read:all:{:x},1000", piece * 0x1000));
    let packets: Vec<_> = [format!("Qbtrace:{format}")].into_iter().chain(reads).collect();
    let replies = ask(process, &packets.iter().map(|it| &**it).collect::<Vec<_>>());
    let last = replies.iter().position(|reply| reply.starts_with('l')).unwrap();
    replies[1..=last].iter().map(|reply| &reply[1..]).collect()
}

/// The blocks of a `btrace` document, oldest first.
fn blocks(document: &str) -> Vec<(u64, u64)> {
    let values = document.split('"').filter_map(|value| value.strip_prefix("0x"));
    let values: Vec<_> = values.map(|value| u64::from_str_radix(value, 16).unwrap()).collect();
    values.chunks(2).rev().map(|pair| (pair[0], pair[1])).collect()
}

/// Addresses, and `None` for gaps.
#[derive(Default)]
struct Flow(Vec<Option<u64>>);

impl Sink for Flow {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.0.extend(detail.instructions.map(|it| (!block.inferred).then_some(it.ip)));
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.0.push(None);
        ControlFlow::Continue(())
    }
}

#[test]
fn pt_in_any_style_is_served_as_plain_pt_with_the_same_flow() {
    for seed in seeds(40) {
        let mut recipe = Recipe { stopped: false, ..Recipe::new(seed) };
        recipe.shape.several_spaces = false;
        recipe.style.overflows =
            (seed % 3 == 0).then_some(Overflows { period: 500, steps: 20, skd010: false });
        let case = recipe.build();
        let config = case.recipe.style.decoder_config();
        let stream = Stream { config, ..Stream::new(case.recording.trace.clone().into()) };
        let mut recording = Recording { streams: vec![stream], ..Recording::default() };
        let code =
            case.program.modules.iter().map(|it| Mapping::new(it.base, it.bytes().to_vec().into()));
        recording.image.mappings.extend(code);
        let mut truth: Vec<_> = case.recording.addresses().into_iter().map(Some).collect();
        case.recording.overflows.iter().rev().for_each(|&at| truth.insert(at, None));
        truth.dedup_by(|a, b| a.is_none() && b.is_none());
        let truth: Vec<_> = truth.into_iter().skip_while(Option::is_none).collect();

        let Ok(process) = Process::new(&recording, Vec::new()) else {
            assert_eq!(truth, []);
            continue;
        };
        let document = btrace(&process, "pt");
        let raw = document.split_once("<raw>").unwrap().1.split_once('<').unwrap().0;
        let mut flow = Flow::default();
        Decoding::new(&recording).run(&Stream::new(hex::decode(raw).unwrap().into()), &mut flow);
        assert_eq!(flow.0, truth);
    }
}

#[test]
fn a_crash_comes_first_and_ends_at_its_fault() {
    let desk = crate::crash::crashed();
    let packets = ["?", "qfThreadInfo", "qThreadExtraInfo,2", "p10", "p0", "Qbtrace:bts"];
    let packets = [&packets[..], &["qXfer:btrace:read:all:0,1000", "Hg1", "p10"]].concat();
    desk.write("packets", packets.iter().flat_map(frame).collect::<Vec<_>>());
    let serve = |flags| {
        let mut command = desk.command(&format!("serve crash.ptrail {flags}"));
        let output =
            command.stdin(File::open(desk.path().join("packets")).unwrap()).output().unwrap();
        assert!(output.status.success());
        replies(&output.stdout)
    };
    let replies = serve("");
    let reason = hex::encode("exception 14 in core 1 at 0x1005: outer");
    assert!(replies[0].starts_with("T05thread:2;") && replies[0].contains(&reason), "{replies:?}");
    assert_eq!(
        replies[1..5],
        ["m2,1", &hex::encode("core 1"), "0510000000000000", &"x".repeat(16)]
    );
    let ran = [(0, 0), (4, 7), (2, 2), (0, 0), (4, 4), (5, 5)];
    assert_eq!(blocks(&replies[6]), ran.map(|(first, last)| (0x1000 + first, 0x1000 + last)));
    assert_eq!(replies[8], "0210000000000000");
    assert_eq!(serve("--no-trim")[3], "0a10000000000000");
}

#[test]
fn flow_in_an_older_version_of_the_code_is_a_gap() {
    let style = Style { timing: Timing { tsc: true, ..Timing::default() }, ..Style::default() };
    let mut tracer = trace_loop(0x2000, Mode::Bits64, 1, style);
    let class = ptrail::x86::Class::Conditional;
    let branch =
        ptrail_tracer::Instruction { address: 0x1001, length: 2, class, target: Some(0x1000) };
    for time in [10_000, 30_000] {
        tracer.advance_to(time);
        tracer.start(0x1000, ptrail_tracer::Context::USER);
        tracer.execute(&branch, 0x1003).unwrap();
        tracer.stop(0x1003);
    }
    let streams = vec![Stream::new(tracer.output().to_vec().into())];
    let mut recording = Recording { streams, ..Recording::default() };
    // `cld` takes the place of the `nop`.
    for (from, address, bytes) in
        [(0, 0x2000, &LOOP), (0, 0x1000, &LOOP), (20_000, 0x1000, b"\xfc\x75\xfd\xc3")]
    {
        let (scope, bytes) = (ptrail::capture::Scope::ALL, bytes[..].into());
        recording.image.mapped.map(MappedFile { scope, from, until: None, address, bytes });
    }
    let process = Process::new(&recording, Vec::new()).unwrap();
    assert_eq!(process.changed_code(), Some(0x1000));
    assert_eq!(ask(&process, &["m1000,1"]), ["fc"]);
    let gap = (1, 0);
    assert_eq!(
        blocks(&btrace(&process, "bts")),
        [(0x2000, 0x2001), gap, (0x1000, 0x1001), (0x1003, 0x1003)]
    );
}

#[test]
fn code_is_padded_to_the_end_of_its_line_and_no_further() {
    let recording = looped();
    let process = Process::new(&recording, Vec::new()).unwrap();
    assert_eq!(ask(&process, &["m1002,4", "m11ff,8", "mfff,8"]), ["fdc3cccc", "cc", "E01"]);
}

#[test]
fn one_process_is_served_and_the_others_are_named() {
    let mut recording = looped();
    let stream = |(pid, tid)| Stream {
        source: Some(Source::Thread(tid)),
        pid: Some(pid),
        ..Stream::new(loop_trace(0x1000, Mode::Bits32, 2).into())
    };
    recording.streams = [(7, 7), (9, 9), (7, 8)].map(stream).into();
    let process = Process::new(&recording, Vec::new()).unwrap();
    assert_eq!((process.pid(), process.others().collect()), (7, vec![9]));
    let replies = ask(&process, &["qfThreadInfo", "p8", "qXfer:features:read:target.xml:0,100"]);
    assert_eq!(
        replies,
        ["m7,8", "03100000", "l<target><architecture>i386</architecture></target>"]
    );
}

#[test]
fn threads_cannot_be_traced_per_cpu() {
    let recording = Recording { wall_clock: Some(ptrail::cpu::WallClock::TICKS), ..looped() };
    let start = r#"jLLDBTraceStart:{"type":"intel-pt","iptTraceSize":4096,"enableTsc":true,"perCpuTracing":true}]"#;
    let replies =
        ask(&Process::new(&recording, Vec::new()).unwrap(), &["QEnableErrorStrings", start]);
    assert!(
        replies[1].starts_with(&format!("E01;{}", hex::encode("the input has no trace of CPUs")))
    );
}
