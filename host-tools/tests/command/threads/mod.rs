//! Threads on CPUs that switch: the split, the flags that select, bundles and the thread decoder.

mod bundles;
mod history;
mod selection;
mod split;

use ptrail::capture::{self, Code, Scope, Symbol, ThreadName};
use ptrail::cpu::WallClock;
use ptrail::flow::Config;
use ptrail::view::{Switch, Thread};
use ptrail_capture::{Capture, Pieces, Traced};

use crate::support::{Desk, json_lines};

const ONE: Thread = Thread { pid: 10, tid: 11 };
const TWO: Thread = Thread { pid: 20, tid: 21 };

/// What the two processes have at 0x1000. The first is `nop; call 0x1007; ret; syscall; ret`, of
/// which the last returns to the first `ret`. The second is `xor eax, eax; syscall`.
const CODE_ONE: &[u8] = b"\x90\xe8\x01\0\0\0\xc3\x0f\x05\xc3";
const CODE_TWO: &[u8] = b"\x31\xc0\x0f\x05";

/// Packets, written by hand.
#[derive(Default)]
struct Packets(Vec<u8>);

impl Packets {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn time(self, tsc: u64) -> Self {
        self.bytes(&[0x19]).bytes(&tsc.to_le_bytes()[..7])
    }

    /// A PSB+ with tracing off.
    fn sync(self, tsc: u64) -> Self {
        self.bytes(&[0x02, 0x82].repeat(8)).time(tsc).bytes(&[0x99, 0x01, 0x02, 0x23])
    }

    fn enable(self, ip: u64) -> Self {
        self.bytes(&[0x71]).bytes(&ip.to_le_bytes()[..6])
    }

    fn tip(self, ip: u64) -> Self {
        self.bytes(&[0x6d]).bytes(&ip.to_le_bytes()[..6])
    }

    fn disable(self) -> Self {
        self.bytes(&[0x01])
    }
}

fn switches(list: &[(u64, Thread)]) -> Vec<Switch> {
    list.iter().map(|&(time, thread)| Switch { time, thread: Some(thread) }).collect()
}

/// A desk with `run.ptrail`. On core 1, `ONE` runs up to its system call at time 100, and `TWO` at
/// time 200, with no PSB between them. On core 0, `ONE` returns twice at time 300.
fn desk() -> Desk {
    desk_with(|_| {})
}

fn desk_with(change: impl FnOnce(&mut Capture<'_>)) -> Desk {
    let first = Packets::default().sync(100).enable(0x1000).disable();
    let first = first.time(200).enable(0x1000).disable();
    let second = Packets::default().sync(300).enable(0x1009).tip(0x1006).disable();
    let stream = |cpu, trace, list: &[_]| {
        let stream =
            capture::Stream { cpu: Some(cpu), ..capture::Stream::pt(cpu, &Config::DEFAULT) };
        Traced { switches: switches(list), ..Traced::new(stream, Pieces::new([trace], false)) }
    };
    let at = |thread: Thread| (Scope::process(thread.pid), 0x1000);
    let code = |(scope, address), bytes| Code { scope, address, bytes, ..Code::default() };
    let symbol = |(scope, address), name| Symbol { scope, address, size: 16, name, from: 0 };
    let mut capture = Capture {
        streams: vec![
            stream(0, &second.0[..], &[(290, ONE)]),
            stream(1, &first.0[..], &[(90, ONE), (200, TWO)]),
        ],
        code: vec![code(at(ONE), CODE_ONE), code(at(TWO), CODE_TWO)],
        symbols: vec![symbol(at(ONE), "first"), symbol(at(TWO), "second")],
        threads: vec![ThreadName { thread: TWO, from: 0, name: "a;b\x1b" }],
        // Two ticks to the nanosecond, from one second on.
        wall_clock: Some(WallClock::new(1, 1, 1_000_000_000)),
        ..Capture::default()
    };
    change(&mut capture);
    let desk = Desk::new();
    capture.save(&desk.path().join("run.ptrail")).unwrap();
    desk
}

/// The thread, the address and the text of each instruction that `insns` lists with `arguments`.
fn ran(desk: &Desk, arguments: &str) -> Vec<String> {
    let run = desk.run(&format!("insns --format json {arguments}"));
    assert_eq!(run.status, Some(0), "{run:?}");
    let lines = json_lines(&run.stdout).into_iter().filter(|line| line["type"] == "instruction");
    lines.map(|it| format!("{} {} {}", it["tid"], it["ip"], it["text"]).replace('"', "")).collect()
}

/// What [`ran`] gives for all of `run.ptrail`.
const RAN: [&str; 7] = [
    "11 0x1009 ret",
    "11 0x1006 ret",
    "11 0x1000 nop",
    "11 0x1001 call 0x1007",
    "11 0x1007 syscall",
    "21 0x1000 xor eax, eax",
    "21 0x1002 syscall",
];
