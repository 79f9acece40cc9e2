//! `tail`, `calls`, and the pictures of `export`.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod deaths;
mod names;
mod patches;
mod pictures;
mod tail;

use ptrail::capture::{self, Cause, Code, Options, Reason, Scope, Symbol};
use ptrail::flow::Config;
use ptrail::x86;
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tracer::{Context, Instruction, PtTracer, Style, Timing, Tracer};

use crate::support::{Desk, squeezed};

/// The lines of a command that must succeed, whatever its notes.
#[track_caller]
fn show(desk: &Desk, arguments: &str) -> Vec<String> {
    let run = desk.run(arguments);
    assert_eq!(run.status, Some(0), "{run:?}");
    squeezed(&run.stdout)
}

/// A tracer that starts at `ip` and gives every branch its exact time, and how to decode it.
fn timed_tracer(ip: u64, time: u64) -> (PtTracer, Config) {
    let timing = Timing { tsc: true, mtc: true, cyc_threshold: Some(0), ..Timing::default() };
    let mut config = Config::DEFAULT;
    config.events.clock = timing.clock;
    let mut tracer = PtTracer::new(Style { timing, ..Style::default() }).unwrap();
    tracer.advance_to(time);
    tracer.start(ip, Context::KERNEL);
    (tracer, config)
}

/// Traces the instruction that `code` begins with, which is at `address` and goes on to `next`.
fn execute(tracer: &mut PtTracer, code: &[u8], address: u64, next: u64) {
    let decoded = x86::decode(code, ptrail::cpu::Mode::Bits64).unwrap();
    let (length, class, target) = (decoded.length, decoded.class, decoded.target(address));
    tracer.execute(&Instruction { address, length, class, target }, next).unwrap();
}

/// `outer` at 0x1000 is `call rax; jmp rbx`. `inner` at 0x1004 and `handler` at 0x1008 are
/// `nop; nop; nop; ret`.
const CODE: &[u8] = b"\xff\xd0\xff\xe3\x90\x90\x90\xc3\x90\x90\x90\xc3";

/// Writes `crash.ptrail`, whose three functions have these `names`. Core 0 calls `inner` twice.
/// Core 1 does so 4,000 ticks later, and faults in it the second time. Each instruction takes
/// 10,000 ticks.
fn write_crash(desk: &Desk, names: [&str; 3]) {
    const LAP: [u64; 6] = [0x1000, 0x1004, 0x1005, 0x1006, 0x1007, 0x1002];
    let streams = [0, 1].map(|cpu: u32| {
        let mut time = 1_000_000 + 4000 * u64::from(cpu);
        let (mut tracer, config) = timed_tracer(0x1000, time);
        let mut run = |tracer: &mut PtTracer, way: &[u64]| {
            for pair in way.windows(2) {
                time += 10_000;
                tracer.advance_to(time);
                execute(tracer, &CODE[pair[0] as usize - 0x1000..], pair[0], pair[1]);
            }
        };
        if cpu == 0 {
            run(&mut tracer, &LAP.repeat(2));
            tracer.stop(0x1002);
        } else {
            run(&mut tracer, &LAP.repeat(2)[..9]);
            tracer.transfer(0x1005, 0x1008, Context::KERNEL);
            run(&mut tracer, &[0x1008, 0x1009, 0x100a]);
            tracer.stop(0x100a);
        }
        let stream = capture::Stream { cpu: Some(cpu), ..capture::Stream::pt(cpu, &config) };
        Traced::new(stream, Pieces::copy_of(&tracer.output().to_vec()[..]))
    });
    let symbols = (0..).zip(names).map(|(index, name)| Symbol {
        scope: Scope::ALL,
        from: 0,
        address: 0x1000 + 4 * index,
        size: 4,
        name,
    });
    let (cause, number, stream, ip) = (Cause::EXCEPTION, Some(14), Some(1), Some(0x1005));
    let capture = Capture {
        reason: Some(Reason { cause, number, stream, ip, address: None, message: names[0] }),
        streams: streams.into(),
        code: vec![Code { address: 0x1000, bytes: CODE, ..Code::default() }],
        symbols: symbols.filter(|symbol| !symbol.name.is_empty()).collect(),
        ..Capture::default()
    };
    let mut file = Vec::new();
    capture.write(&mut file, Options::default()).unwrap();
    desk.write("crash.ptrail", file);
}

/// A desk with that capture, under plain names.
pub fn crashed() -> Desk {
    let desk = Desk::new();
    write_crash(&desk, ["outer", "inner", "handler"]);
    desk
}

/// The title of each frame of a flame graph, as the SVG has it, in order of the alphabet.
fn flame_titles(desk: &Desk, arguments: &str) -> Vec<String> {
    let svg = desk.run(&format!("export {arguments} --to flamegraph -o -")).clean();
    let titles = svg.split("<title>").skip(1).map(|rest| rest.split_once("</title>").unwrap().0);
    let mut titles: Vec<_> = titles.map(|it| it.rsplit_once(" instr").unwrap().0.into()).collect();
    titles.sort();
    titles
}
