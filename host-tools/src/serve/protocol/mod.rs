//! gdb's remote protocol, with the additions that LLDB needs, for a process that never runs.

mod btrace;
mod replay;
mod transfer;
mod wire;

use std::io::{self, BufRead, Write};

use ptrail::collect::Collector;
use ptrail::collect::lldb::{self, Errors};

use self::btrace::Btrace;
use self::replay::Replay;
use self::transfer::Document;
pub use self::wire::LARGEST_PACKET;
use self::wire::Wire;
use super::Process;

/// A reply, or one of the fixed ones below.
type Reply<T = Vec<u8>> = Result<T, &'static [u8]>;

const OK: &str = "OK";
const UNKNOWN: &[u8] = b"";
const REFUSED: &[u8] = b"E01";
const MALFORMED: &[u8] = b"E03";

const FEATURES: &str = "QStartNoAckMode+;qXfer:features:read+;qXfer:exec-file:read+;\
    qXfer:auxv:read+;qXfer:libraries-svr4:read+;Qbtrace:pt+;Qbtrace:bts+;Qbtrace:off+;\
    Qbtrace-conf:pt:size+;Qbtrace-conf:bts:size+;qXfer:btrace:read+;qXfer:btrace-conf:read+";

/// How many threads or CPUs LLDB can trace at once.
const MOST_TRACES: usize = 4096;

/// Serves `process` to the debugger at the other end of `reader` and `writer`, until that leaves.
///
/// A malformed packet gets an error reply. One that is cut short, or is larger than
/// [`LARGEST_PACKET`], ends the talk with an error.
pub fn talk(process: &Process<'_>, reader: impl BufRead, writer: impl Write) -> io::Result<()> {
    let mut wire = Wire::new(reader, writer);
    let mut session = Session::new(process);
    while let Some(packet) = wire.receive()? {
        wire.send(&session.answer(&packet).unwrap_or_else(Vec::from))?;
        match &packet[..] {
            b"QStartNoAckMode" => wire.acknowledges = false,
            [b'k'] | [b'D', ..] => break,
            _ => {}
        }
    }
    Ok(())
}

/// What one client has chosen.
struct Session<'p, 'a> {
    process: &'p Process<'a>,
    /// The places of the thread that it asks about, and of the one that it would run.
    thread: usize,
    resumed: usize,
    is_lldb: bool,
    /// Whether LLDB has been told which file is the program.
    has_program: bool,
    errors: Errors,
    collector: Collector<Replay<'p, 'a>, MOST_TRACES>,
    btrace: Btrace,
    document: Document,
}

impl<'p, 'a> Session<'p, 'a> {
    fn new(process: &'p Process<'a>) -> Self {
        Self {
            process,
            thread: 0,
            resumed: 0,
            is_lldb: false,
            has_program: false,
            errors: Errors::Numbers,
            collector: Collector::new(Replay::new(process)),
            btrace: Btrace::default(),
            document: Document::default(),
        }
    }

    fn answer(&mut self, packet: &[u8]) -> Reply {
        let mut reply = Vec::new();
        if lldb::answer(&mut self.collector, packet, self.errors, &mut |it| reply.extend(it)) {
            return Ok(reply);
        }
        // Only writes are binary, and those are refused whatever they hold.
        let packet = String::from_utf8_lossy(packet);
        let (letter, rest) = packet.split_at_checked(1).ok_or(UNKNOWN)?;
        Ok(Vec::from(match letter {
            "q" | "Q" | "v" => return self.answer_by_name(&packet),
            "?" => self.stop_at(0, "") + if self.is_lldb { "library:;" } else { "" },
            "H" => self.choose(rest).map(|()| OK.into())?,
            "T" => self.place(rest).map(|_| OK.into())?,
            "g" => self.registers(),
            "p" => self.register(number(rest)?),
            "m" => {
                let (address, size) = range(rest)?;
                let bytes = self.process.read(address, size.min(LARGEST_PACKET as u64 / 2));
                Some(hex::encode(bytes)).filter(|text| !text.is_empty()).ok_or(REFUSED)?
            }
            "M" | "X" | "G" | "P" => return Err(REFUSED),
            // Nothing runs. A debugger looks for its breakpoints in the history by itself.
            "Z" | "z" if rest.starts_with(['0', '1']) => OK.into(),
            "c" | "C" | "s" | "S" => self.stop_at(self.resumed, "replaylog:end;"),
            "D" => OK.into(),
            "k" => "X09".into(),
            _ => return Err(UNKNOWN),
        }))
    }

    fn answer_by_name(&mut self, packet: &str) -> Reply {
        let process = self.process;
        if let Some(id) = packet.strip_prefix("qThreadStopInfo") {
            return Ok(self.stop(self.place(id)?, "").into());
        }
        if let Some(register) = packet.strip_prefix("qRegisterInfo") {
            return self.describe_register(number(register)?);
        }
        let (name, rest) = packet.split_once([':', ',', ';']).unwrap_or((packet, ""));
        Ok(Vec::from(match name {
            "qSupported" => format!("PacketSize={LARGEST_PACKET:x};{FEATURES}"),
            "qXfer" => return self.transfer(rest),
            "Qbtrace" => return self.btrace.switch(self.thread, rest),
            "QStartNoAckMode" | "Qbtrace-conf" | "qSymbol" => OK.into(),
            "QEnableErrorStrings" => {
                self.errors = Errors::Strings;
                OK.into()
            }
            "qHostInfo" | "qProcessInfo" => {
                self.is_lldb = true;
                let name = if process.is_64_bit() { "x86_64" } else { "i386" };
                let size = process.word_size();
                let triple = hex::encode(format!("{name}-unknown-linux-gnu"));
                format!("pid:{:x};triple:{triple};ptrsize:{size};endian:little;", process.pid())
            }
            "qAttached" => "1".into(),
            "qOffsets" => format!("TextSeg={:x}", process.files.first().ok_or(UNKNOWN)?.address),
            "qC" => format!("QC{:x}", process.threads[self.thread].id),
            "qfThreadInfo" => {
                let ids = process.threads.iter().map(|thread| format!("{:x}", thread.id));
                format!("m{}", ids.collect::<Vec<_>>().join(","))
            }
            "qsThreadInfo" => "l".into(),
            "qThreadExtraInfo" => hex::encode(&process.threads[self.place(rest)?].name),
            _ => return Err(UNKNOWN),
        }))
    }

    /// The place of the thread with this id.
    fn place(&self, id: &str) -> Reply<usize> {
        let id = number(id)?;
        self.process.threads.iter().position(|thread| u64::from(thread.id) == id).ok_or(REFUSED)
    }

    fn choose(&mut self, choice: &str) -> Reply<()> {
        let (purpose, id) = choice.split_at_checked(1).ok_or(MALFORMED)?;
        let place = if matches!(id, "0" | "-1") { self.thread } else { self.place(id)? };
        match purpose {
            "g" => self.thread = place,
            "c" => self.resumed = place,
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    /// Reports a stop, which also turns the client's questions to that thread.
    fn stop_at(&mut self, place: usize, cause: &str) -> String {
        self.thread = place;
        self.stop(place, cause)
    }

    fn stop(&self, place: usize, cause: &str) -> String {
        let thread = &self.process.threads[place];
        let (signal, cause) = match (place, cause) {
            (0, "") => {
                (5, format!("reason:exception;description:{};", hex::encode(self.process.reason())))
            }
            (_, "") => (0, String::new()),
            _ => (5, cause.into()),
        };
        format!("T{signal:02x}thread:{:x};hexname:{};{cause}", thread.id, hex::encode(&thread.name))
    }

    /// The number of the instruction pointer.
    fn pointer(&self) -> u64 {
        // For gdb it follows the general registers, of which there are 16 or 8.
        if self.is_lldb { 0 } else { 2 * self.process.word_size() as u64 }
    }

    /// A trace tells of no register but the instruction pointer. LLDB is told of no other, and gdb
    /// that they are unavailable.
    fn register(&self, number: u64) -> String {
        let size = self.process.word_size();
        let ip = self.process.threads[self.thread].stop.ip.to_le_bytes();
        if number == self.pointer() { hex::encode(&ip[..size]) } else { "xx".repeat(size) }
    }

    fn registers(&self) -> String {
        (0..=self.pointer()).map(|number| self.register(number)).collect()
    }

    fn describe_register(&self, number: u64) -> Reply {
        let (name, bits) = if self.process.is_64_bit() { ("rip", 64) } else { ("eip", 32) };
        let text = format!(
            "name:{name};bitsize:{bits};offset:0;encoding:uint;format:hex;\
             set:General Purpose Registers;generic:pc;"
        );
        if number == 0 { Ok(text.into()) } else { Err(REFUSED) }
    }
}

fn number(text: &str) -> Reply<u64> {
    u64::from_str_radix(text, 16).map_err(|_| MALFORMED)
}

/// `START,SIZE`.
fn range(text: &str) -> Reply<(u64, u64)> {
    let (start, size) = text.split_once(',').ok_or(MALFORMED)?;
    Ok((number(start)?, number(size)?))
}
