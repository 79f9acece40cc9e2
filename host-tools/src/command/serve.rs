//! `ptrail serve`.

use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::crash::FaultFlags;
use crate::decode::Decoding;
use crate::input::Input;
use crate::message::some_of;
use crate::output::Output;
use crate::serve::{Listener, Process, talk};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  gdb -ex 'target remote | ptrail serve crash.ptrail' -ex 'record btrace' -ex reverse-stepi
  ptrail serve perf.data --pid 4242 --listen 1234
  lldb -o 'gdb-remote 1234' -o 'process trace start' -o 'thread trace dump instructions'";

/// Show a trace to gdb or LLDB, as a process that has stopped at its end
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Listen on this port of 127.0.0.1, or on any for 0 [default: talk on standard input and output]
    #[arg(long, value_name = "PORT", value_parser = port)]
    listen: Option<u16>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fault: FaultFlags,
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "expected a port alone, up to 65535; the address is always 127.0.0.1")
}

impl Serve {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        if self.listen.is_none() && self.input.path.as_os_str() == "-" {
            let cause = "the debugger is on standard input; name a file, or use --listen";
            return Err(Error::Usage(cause.into()));
        }
        let recording = self.input.open_with_binaries(out)?;
        let decoding = Decoding::new(&recording);
        let faults = recording.streams.iter().map(|stream| self.fault.offset(&decoding, stream));
        let mut process = Process::new(&recording, faults.collect())?;
        let folder = private_folder().map_err(|cause| Error::file(&std::env::temp_dir(), cause))?;
        process.offer_symbols(folder.path()).map_err(|cause| Error::file(folder.path(), cause))?;
        introduce(&process, out);

        let Some(port) = self.listen else {
            return talk(&process, io::stdin().lock(), out)
                .map_err(|cause| Error::file(Path::new("the debugger"), cause));
        };
        let failure = |cause| Error::file(Path::new(&format!("port {port}")), cause);
        let listener = Listener::bind(port).map_err(failure)?;
        out.note(format_args!("listening on {}", listener.address().map_err(failure)?));
        Err(failure(listener.serve(&process)))
    }
}

/// Says what the debugger cannot.
fn introduce(process: &Process<'_>, out: &mut Output) {
    out.note(format_args!("stopped by {}", process.reason()));
    if process.others().next().is_some() {
        let (pid, others) = (process.pid(), some_of(process.others()));
        out.note(format_args!("this is process {pid}; --pid chooses another: {others}"));
    }
    if let Some(address) = process.changed_code() {
        out.note(format_args!(
            "the code at {address:#x} changed, and a debugger can see only its last version; what \
             ran in an older one is a gap"
        ));
    }
}

/// A folder that only its owner can enter. It is also removed if a signal ends the server, as one
/// always does a server that listens.
fn private_folder() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("ptrail-").tempdir()?;
    let path = folder.path().to_owned();
    let leave = move || std::process::exit(std::fs::remove_dir_all(&path).is_err().into());
    ctrlc::set_handler(leave).map_err(io::Error::other)?;
    Ok(folder)
}
