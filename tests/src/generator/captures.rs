//! Generated cases as captures.

use ptrail::capture::{Code, Module, Patch, Scope, Stream, Symbol};
use ptrail::flow::Config;
use ptrail::x86::Class;
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tracer::{Context, Instruction, PtTracer, Style, Timing, Tracer};

use super::Case;

impl Case {
    /// What a decoder must be told of the trace.
    pub fn config(&self) -> Config {
        self.recipe.style.decoder_config()
    }

    /// The trace as that of CPU 0, with all of the program.
    pub fn capture(&self) -> Capture<'_> {
        let stream = Stream { cpu: Some(0), emulated: true, ..Stream::pt(0, &self.config()) };
        let code = self.program.modules.iter().map(|module| Code {
            scope: Scope { cr3: module.cr3, ..Scope::ALL },
            address: module.base,
            bytes: module.bytes(),
            ..Code::default()
        });
        Capture {
            producer: "generator",
            streams: vec![Traced::new(stream, Pieces::new([&self.recording.trace[..]], false))],
            code: code.collect(),
            ..Capture::default()
        }
    }
}

/// A thread that runs a loop, then another library's loop at the same address, and then that loop
/// with a patch. All three fit the same packets, so the wrong code gives a false flow and no gap.
#[derive(Clone, Debug)]
pub struct Reloaded {
    /// The packets.
    pub trace: Vec<u8>,
    /// The address of each instruction that ran.
    pub addresses: Vec<u64>,
    config: Config,
}

impl Reloaded {
    /// Where the loops are.
    pub const ADDRESS: u64 = 0x7000_003e;
    /// Three `nop`s, two, and one, each before a `jne` back.
    const LOOPS: [[u8; 5]; 3] = [
        [0x90, 0x90, 0x90, 0x75, 0xfb],
        [0x66, 0x90, 0x90, 0x75, 0xfb],
        [0x0f, 0x1f, 0x00, 0x75, 0xfb],
    ];

    /// Runs `laps` of each loop, at the TSC values of one, two and three million.
    pub fn new(laps: usize) -> Self {
        let timing = Timing { tsc: true, ..Timing::default() };
        let mut tracer =
            PtTracer::new(Style { timing, psb_period: 64, ..Style::default() }).unwrap();
        let (start, mut addresses) = (Self::ADDRESS, Vec::new());
        let branch = Instruction {
            address: start + 3,
            length: 2,
            class: Class::Conditional,
            target: Some(start),
        };
        for (phase, offsets) in (1..).zip([&[0, 1, 2, 3][..], &[0, 2, 3], &[0, 3]]) {
            tracer.advance_to(phase * 1_000_000);
            tracer.start(start, Context::USER);
            tracer.psb();
            for _ in 0..laps {
                tracer.execute(&branch, start).unwrap();
                addresses.extend(offsets.iter().map(|offset| start + offset));
            }
            tracer.stop(start);
        }
        let mut config = Config::DEFAULT;
        config.events.clock = timing.clock;
        Self { trace: tracer.output().to_vec(), addresses, config }
    }

    /// The trace as stream 1, of thread 41 in process 40, with the history of its code.
    pub fn capture(&self) -> Capture<'_> {
        let (scope, address, [first, second, patched]) =
            (Scope::process(40), Self::ADDRESS, &Self::LOOPS);
        let stream = Stream {
            pid: Some(40),
            tid: Some(41),
            name: "worker",
            emulated: true,
            ..Stream::pt(1, &self.config)
        };
        let mut capture = Capture { producer: "generator", ..Capture::default() };
        capture.streams.push(Traced::new(stream, Pieces::new([&self.trace[..]], false)));
        for (from, until, bytes, name, path, build_id) in [
            (0, Some(1_500_000), first, "first_loop", "/lib/first.so", &[0x11; 20]),
            (1_500_000, None, second, "second_loop", "/lib/second.so", &[0x22; 20]),
        ] {
            capture.code.push(Code { scope, from, until: None, address, bytes });
            capture.symbols.push(Symbol { scope, from, address, size: 5, name });
            let (address, size, file_offset) = (address & !0xfff, 0x1000, Some(0x1000));
            capture.modules.push(Module {
                scope,
                from,
                until,
                address,
                size,
                file_offset,
                path,
                build_id,
            });
        }
        capture.patches.push(Patch {
            scope,
            time: 2_500_000,
            address,
            old: &second[..3],
            new: &patched[..3],
        });
        capture
    }
}
