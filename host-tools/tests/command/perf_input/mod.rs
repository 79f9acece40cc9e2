//! perf.data as input.
//!
//! Most traces here run through four bytes of NOPs. The files `ones`, `twos` and `fours` have NOPs
//! of those lengths, so the number of instructions shows whose code was used.

mod binaries;
mod container;
mod corpus;
mod kernel;
mod limits;
mod setup;
mod tasks;
mod trace;

use std::fs;
use std::path::Path;
use std::process::Command;

use ptrail_tools::files::Files;
use ptrail_tools::input::{self, elf};
use ptrail_tools::perf_data::{Attribute, Mapped, Origin, PerfData, Record, TraceInfo, config};
use ptrail_tools::recording::Recording;

use crate::support::{Desk, Run, json_lines};

const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// A clock with a tick for each nanosecond.
const TIMED: TraceInfo<'_> = TraceInfo {
    bts: false,
    time: Some([0, 1, 0]),
    switches: 0,
    snapshots: false,
    per_cpu: false,
    tsc_ratio: (0, 0),
    nominal_ratio: 0,
    filter: "",
};

const USER: Attribute = Attribute {
    config: config::TSC,
    exclude_user: false,
    exclude_kernel: true,
    timed: true,
    per_cpu: true,
    switches: false,
    sample_size: 0,
};

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("ones", [0x90].repeat(64));
    desk.write("twos", [0x66, 0x90].repeat(32));
    desk.write("fours", [0x0f, 0x1f, 0x40, 0x00].repeat(16));
    desk
}

/// A PSB+ with tracing off.
fn psb(tsc: u64) -> Vec<u8> {
    [&PSB[..], &[0x19], &tsc.to_le_bytes()[..7], &[0x99, 0x01, 0x02, 0x23]].concat()
}

/// Tracing goes on at `from`, and off before `to`.
fn run(from: u64, to: u64) -> Vec<u8> {
    [&[0xd1][..], &from.to_le_bytes(), &[0xdd], &to.to_le_bytes(), &[0x01]].concat()
}

/// For each time and address, a PSB+ and the four bytes there.
fn visits(visits: &[(u64, u64)]) -> Vec<u8> {
    visits.iter().flat_map(|&(tsc, at)| [psb(tsc), run(at, at + 4)].concat()).collect()
}

/// The main thread of `pid` on CPU 0.
const fn at(pid: u32, time: u64) -> Origin {
    Origin { pid, tid: pid, time, cpu: 0 }
}

const fn mmap(path: &str, address: u64) -> Record<'_> {
    Record::Mmap(Mapped { address, size: 64, file_offset: 0, path })
}

/// A file in the making.
struct File(PerfData);

impl File {
    fn new(attribute: Attribute, info: TraceInfo<'_>) -> Self {
        Self(PerfData::new(attribute)).with(Origin::NOBODY, Record::TraceInfo(info))
    }

    /// User code with time, in which process 1 has `path` at 0x1000.
    fn of(path: &str) -> Self {
        Self::new(USER, TIMED).with(at(1, 0), mmap(path, 0x1000))
    }

    fn with(mut self, origin: Origin, record: Record<'_>) -> Self {
        self.0.push(origin, &record);
        self
    }

    /// Adds trace of the thread `tid`, at `offset` in its buffer.
    fn piece(self, tid: u32, offset: usize, bytes: &[u8]) -> Self {
        let record = Record::Trace { queue: tid, offset: offset as u64, reference: 1, bytes };
        self.with(Origin { tid, ..Origin::NOBODY }, record)
    }

    fn thread(self, tid: u32, bytes: &[u8]) -> Self {
        self.piece(tid, 0, bytes)
    }

    fn cpu(self, cpu: u32, bytes: &[u8]) -> Self {
        let record = Record::Trace { queue: cpu, offset: 0, reference: 1, bytes };
        self.with(Origin { cpu, ..Origin::NOBODY }, record)
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.write_file(&mut bytes).unwrap();
        bytes
    }

    /// Saves it as `p`.
    fn save(&self, desk: &Desk) {
        desk.write("p", self.bytes());
    }

    /// Saves it, and gives its [`flow`].
    fn flow(&self, desk: &Desk) -> String {
        self.save(desk);
        flow(desk, "p")
    }
}

/// The address of each instruction that ran, and the reason for each gap.
fn flow(desk: &Desk, arguments: &str) -> String {
    items(&desk.run(&format!("insns --format json {arguments}")))
}

fn items(run: &Run) -> String {
    assert!(matches!(run.status, Some(0 | 1)), "{run:?}");
    let items = json_lines(&run.stdout);
    let words = items.iter().filter_map(|item| match item["type"].as_str()? {
        "instruction" if item["inferred"] != true => item["ip"].as_str()?.strip_prefix("0x"),
        "gap" => item["reason"].as_str(),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}

fn recording(path: &Path) -> Recording {
    input::read(path, None, &Default::default(), &mut Files::default()).unwrap()
}

/// Assembles `source` as the file `name`, and gives its build id.
fn build(desk: &Desk, name: &str, source: &str, flags: &str) -> Vec<u8> {
    desk.write("source.s", source);
    let path = desk.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(desk.path()).args(["-nostdlib", "source.s", "-Wl,--build-id", "-o"]).arg(&path);
    assert!(cc.args(flags.split(' ')).status().unwrap().success());
    elf::build_id(&fs::read(path).unwrap()).unwrap().to_vec()
}

/// Copies the file `from` to `to`, and makes the directories on the way.
fn copy(desk: &Desk, from: &str, to: &str) {
    let to = desk.path().join(to);
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::copy(desk.path().join(from), to).unwrap();
}

/// Where the build-id cache at `root` has the file `name` of the build `id`.
fn cached(root: &str, id: &[u8], name: &str) -> String {
    format!("{root}/.build-id/{:02x}/{}/{name}", id[0], hex::encode(&id[1..]))
}
