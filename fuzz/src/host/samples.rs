//! Sound recordings and requests, from which the seeds are made and against which `remote` talks.

use ptrail::buffer::Format;
use ptrail::capture::{Cause, Code, Options, Reason, Stream, Symbol, ThreadName};
use ptrail::cpu::WallClock;
use ptrail::view::{Switch, Thread};
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tests::generator::{BtsCase, Recipe, Reloaded, Shape};

/// What gdb and LLDB ask, with a packet on each line.
pub const TALKS: &[&str] = &[
    "qSupported:multiprocess+\nQStartNoAckMode\nHg0\nqXfer:features:read:target.xml:0,fff\n?\n\
     qfThreadInfo\nqsThreadInfo\nqAttached\nqC\nqOffsets\ng\np10\nm7000003e,40\nT29\n\
     qThreadExtraInfo,29\nqXfer:auxv:read::0,1000\nqXfer:exec-file:read::0,fff\n\
     qXfer:libraries-svr4:read::0,fff\nZ0,1000,1\nHc-1\ns\nM1000,1:90\nD",
    "Qbtrace-conf:pt:size=0x4000\nQbtrace:pt\nqXfer:btrace-conf:read::0,fff\n\
     qXfer:btrace:read:all:0,20\nqXfer:btrace:read:all:20,ffff\nqXfer:btrace:read:delta:0,fff\n\
     Qbtrace:off\nQbtrace:bts\nqXfer:btrace:read:new:0,ffff\nk",
    r#"QEnableErrorStrings
qHostInfo
qRegisterInfo0
qThreadStopInfo29
jLLDBTraceSupported
jLLDBTraceStart:{"type":"intel-pt","tids":[41],"iptTraceSize":4096,"enableTsc":true,"psbPeriod":null}]
jLLDBTraceGetState:{"type":"intel-pt"}]
jLLDBTraceGetBinaryData:{"type":"intel-pt","kind":"iptTrace","tid":41,"cpuId":null}]
jLLDBTraceGetBinaryData:{"type":"intel-pt","kind":"procfsCpuInfo"}]
jLLDBTraceStop:{"type":"intel-pt","tids":[41]}]"#,
    r#"jLLDBTraceStart:{"type":"intel-pt","iptTraceSize":4096,"enableTsc":true,"perCpuTracing":true,"processBufferSizeLimit":99999,"disableCgroupTracing":false}]
jLLDBTraceGetState:{"type":"intel-pt"}]
jLLDBTraceGetBinaryData:{"type":"intel-pt","kind":"iptTrace","cpuId":0}]
jLLDBTraceGetBinaryData:{"type":"intel-pt","kind":"perfContextSwitchTrace","cpuId":0}]
jLLDBTraceStop:{"type":"intel-pt"}]"#,
];

/// Each line as a packet of gdb's remote protocol.
pub fn frames(lines: &[u8]) -> Vec<u8> {
    let frame = |packet: &[u8]| {
        let sum = packet.iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte));
        [b"$", packet, format!("#{sum:02x}").as_bytes()].concat()
    };
    lines.split(|&byte| byte == b'\n').flat_map(frame).collect()
}

/// How many kinds of [`capture`] there are.
pub const KINDS: u64 = 4;

/// A capture: of a thread whose code changes, of a CPU that switches threads, of a crash, or of BTS.
pub fn capture(seed: u64, options: Options) -> Vec<u8> {
    let shape = Shape { several_spaces: false, several_modes: false, stack_tricks: true };
    let mut recipe =
        Recipe { steps: 150, shape, filtered: false, stopped: false, ..Recipe::new(seed) };
    (recipe.style.timing.tsc, recipe.style.psb_period) = (true, 128);
    recipe.style.timing.clock.reference_tsc = 1 << 20;
    let (reloaded, case, bts) = (Reloaded::new(12), recipe.build(), BtsCase::new(seed, 80));
    let mut capture = if seed.is_multiple_of(KINDS) { reloaded.capture() } else { case.capture() };
    let flow = &case.recording.flow;
    match seed % KINDS {
        1 => {
            let threads = [41, 42].map(|tid| Thread { pid: 40, tid });
            let turns = flow.iter().step_by(40).zip(threads.iter().cycle());
            let switch = |(time, thread)| Switch { time, thread: Some(thread) };
            capture.streams[0].switches = turns.map(|(at, &it)| switch((at.time, it))).collect();
            capture.threads =
                threads.map(|thread| ThreadName { thread, from: 0, name: "worker" }).into();
            capture.wall_clock = Some(WallClock::TICKS);
        }
        2 => {
            let ip = case.recording.transfers.last().map(|transfer| transfer.0);
            let (cause, number, stream) = (Cause::EXCEPTION, Some(14), Some(0));
            capture.reason =
                Some(Reason { cause, number, stream, ip, address: None, message: "oops" });
            let symbol = |code: &Code| Symbol {
                address: code.address,
                size: 200,
                name: "_ZN1a1bE",
                ..Symbol::default()
            };
            capture.symbols = capture.code.iter().map(symbol).collect();
        }
        3 => {
            let stream = Stream {
                format: Format::Bts(bts.layout).into(),
                cpu: Some(0),
                ..Stream::pt(0, &bts.config)
            };
            let code = bts.program.modules.iter().map(|it| Code {
                address: it.base,
                bytes: it.bytes(),
                ..Code::default()
            });
            let streams = vec![Traced::new(stream, Pieces::new([&bts.trace[..]], false))];
            capture = Capture { streams, code: code.collect(), ..Capture::default() };
        }
        _ => {}
    }
    let mut file = Vec::new();
    capture.write(&mut file, options).unwrap();
    file
}
