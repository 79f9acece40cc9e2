//! Running the command, and making input for it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use ptrail::cpu::Mode;
use ptrail_tracer::{Context, Instruction, PtTracer, Style, Tracer};
use serde_json::Value;
use tempfile::TempDir;

/// The arguments that name the sample and its code.
pub const SAMPLE: &str = "sample.pt --elf sample.elf";

/// A folder to run the command in, which holds the sample.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        for name in ["sample.pt", "sample.elf"] {
            desk.write(name, sample_file(name));
        }
        desk
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), bytes).unwrap();
    }

    /// The command with these arguments, which are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ptrail"));
        command.current_dir(self.path()).args(arguments.split_whitespace());
        command
    }

    /// The same with 1 GiB of addresses and 20 seconds of CPU time, after the shell's `prelude`.
    pub fn capped(&self, prelude: &str, arguments: &str) -> Command {
        let script = format!("ulimit -v 1048576\nulimit -t 20\n{prelude}\nexec timeout 300 \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-ec", &script, "sh", env!("CARGO_BIN_EXE_ptrail")]);
        command.current_dir(self.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run_capped(&self, arguments: &str) -> Run {
        self.capped("", arguments).output().unwrap().into()
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.run_with(arguments, [""; 0])
    }

    /// Runs with `more` arguments, which are taken as they are.
    pub fn run_with(&self, arguments: &str, more: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.command(arguments).args(more).output().unwrap().into()
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code();
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    /// The output of a run that must succeed with no notes.
    #[track_caller]
    pub fn clean(self) -> String {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, cause: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(cause), "{cause}: {self:?}");
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The lines of `text`, with one space between the columns.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

pub fn sample_file(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/sample").join(name)).unwrap()
}

/// The addresses that the sample was seen to execute, one a line.
pub fn observed() -> String {
    String::from_utf8(sample_file("observed.txt")).unwrap()
}

/// `nop; jne` back to it; `ret`.
pub const LOOP: [u8; 4] = [0x90, 0x75, 0xfd, 0xc3];

/// Traces `laps` of [`LOOP`] at `address`. Lap `n`, counted from 1, ends at TSC `1000 * n`.
pub fn trace_loop(address: u64, mode: Mode, laps: u64, style: Style) -> PtTracer {
    let class = ptrail::x86::Class::Conditional;
    let branch = Instruction { address: address + 1, length: 2, class, target: Some(address) };
    let mut tracer = PtTracer::new(style).unwrap();
    tracer.start(address, Context { mode, ..Context::USER });
    for lap in 1..=laps {
        tracer.advance_to(1000 * lap);
        tracer.execute(&branch, if lap < laps { address } else { branch.end() }).unwrap();
    }
    tracer.stop(branch.end());
    tracer
}

/// The trace of that loop in the default style.
pub fn loop_trace(address: u64, mode: Mode, laps: u64) -> Vec<u8> {
    trace_loop(address, mode, laps, Style::default()).output().to_vec()
}

/// PSB, PSBEND, MODE.Exec for 64 bits, and TIP.PGE at 0x1000.
pub fn enabled_at_0x1000() -> Vec<u8> {
    [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x99, 0x01, 0x31, 0x00, 0x10]].concat()
}
