//! LLDB's five `jLLDBTrace*` packets, answered from a [`Collector`].
//!
//! The stub around it owns the connection: the `$`, the `#`, the checksum and the acknowledgements.
//!
//! ```
//! use ptrail::collect::lldb::{Errors, answer};
//! use ptrail::collect::{Backend, Collector};
//!
//! fn reply(stub: &mut Collector<impl Backend, 64>, packet: &[u8], send: fn(&[u8])) {
//!     let mut sum = 0_u8;
//!     send(b"$");
//!     answer(stub, packet, Errors::Numbers, &mut |bytes| {
//!         sum = bytes.iter().fold(sum, |sum, byte| sum.wrapping_add(*byte));
//!         send(bytes);
//!     });
//!     send(format!("#{sum:02x}").as_bytes());
//! }
//! ```

mod data;
mod reply;
mod request;
mod state;

use core::fmt::{self, Write};

use self::data::Data;
pub use self::data::switch_record;
pub use self::reply::escape;
use self::reply::{Sink, Text, hex};
use self::request::{Malformed, Request};
use super::{Backend, Collector, Plan, Refusal, Settings, Target};

/// How the client takes errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Errors {
    /// As `Exx`.
    Numbers,
    /// With the cause after that, once it has sent `QEnableErrorStrings`.
    Strings,
}

/// Answers `packet` and says so, or writes nothing if it is none of the five.
///
/// The packet is what came between `$` and `#`, with or without its escapes undone. The reply goes
/// to `out` in pieces, escaped, and a trace goes straight from its buffer.
pub fn answer<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    packet: &[u8],
    errors: Errors,
    out: &mut dyn FnMut(&[u8]),
) -> bool {
    let mut parts = packet.splitn(2, |&byte| byte == b':');
    let handle: Handler<B, N> = match parts.next().unwrap_or_default() {
        b"jLLDBTraceSupported" => supported,
        b"jLLDBTraceStart" => start,
        b"jLLDBTraceStop" => stop,
        b"jLLDBTraceGetState" => get_state,
        b"jLLDBTraceGetBinaryData" => get_binary_data,
        _ => return false,
    };
    let mut has_begun = false;
    let outcome = handle(collector, Request(parts.next().unwrap_or_default()), &mut |bytes| {
        has_begun |= !bytes.is_empty();
        escape(bytes, out);
    });
    // A reply that has begun cannot be taken back. If it ends short, the client sees that.
    if let (Err(failure), false) = (outcome, has_begun) {
        out(if matches!(failure, Failure::Refused(_)) { b"E01" } else { b"E03" });
        if errors == Errors::Strings {
            out(b";");
            let _only_the_text_is_lost = write!(Text(&mut |text| hex(text, out)), "{failure}");
        }
    }
    true
}

type Outcome<B> = Result<(), Failure<<B as Backend>::Error>>;
type Handler<B, const N: usize> = fn(&mut Collector<B, N>, Request<'_>, Sink<'_>) -> Outcome<B>;

fn supported<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    _: Request<'_>,
    out: Sink<'_>,
) -> Outcome<B> {
    collector.support()?;
    out(br#"{"name":"intel-pt","description":"Intel Processor Trace"}"#);
    Ok(())
}

/// What all the other packets check first.
fn check<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    request: Request<'_>,
) -> Outcome<B> {
    if request.text("type")? != b"intel-pt" {
        return Err(Failure::Type);
    }
    Ok(collector.support()?)
}

fn start<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    request: Request<'_>,
    out: Sink<'_>,
) -> Outcome<B> {
    check(collector, request)?;
    let settings = Settings {
        size: Some(request.number("iptTraceSize")?.ok_or(Malformed::Key("iptTraceSize"))?),
        tsc: request.flag("enableTsc")?.ok_or(Malformed::Key("enableTsc"))?,
        psb_period: request.number("psbPeriod")?,
        cgroup: request.flag("disableCgroupTracing")? != Some(true),
    };
    match request.ids("tids")? {
        Some(threads) => collector.start_threads(threads, &settings)?,
        None => collector.start_process(Plan {
            settings,
            per_cpu: request.flag("perCpuTracing")? == Some(true),
            limit: request.number("processBufferSizeLimit")?,
        })?,
    }
    out(b"OK");
    Ok(())
}

fn stop<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    request: Request<'_>,
    out: Sink<'_>,
) -> Outcome<B> {
    check(collector, request)?;
    match request.ids("tids")? {
        Some(threads) => collector.stop_threads(threads)?,
        None => collector.clear(),
    }
    out(b"OK");
    Ok(())
}

fn get_state<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    request: Request<'_>,
    out: Sink<'_>,
) -> Outcome<B> {
    check(collector, request)?;
    // The first pass finds any error while there can still be an error reply.
    state::write(collector, &mut |_| ())?;
    Ok(state::write(collector, out)?)
}

fn get_binary_data<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    request: Request<'_>,
    out: Sink<'_>,
) -> Outcome<B> {
    check(collector, request)?;
    let (kind, cpu) = (request.text("kind")?, request.number("cpuId")?);
    let target = cpu.map(Target::Cpu).or(request.number("tid")?.map(Target::Thread));
    let offered = [target.map(Data::Trace), cpu.map(Data::Switches), Some(Data::CpuInfo)];
    let data = offered.into_iter().flatten().find(|data| data.kind().as_bytes() == kind);
    Ok(data.ok_or(Failure::Kind)?.write(collector, out)?)
}

enum Failure<E> {
    Malformed(Malformed),
    Type,
    Kind,
    Refused(Refusal<E>),
}

impl<E> From<Malformed> for Failure<E> {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl<E> From<Refusal<E>> for Failure<E> {
    fn from(refusal: Refusal<E>) -> Self {
        Self::Refused(refusal)
    }
}

impl<E: fmt::Display> fmt::Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(Malformed::Json) => f.write_str("the request's JSON is malformed"),
            Self::Malformed(Malformed::Key(key)) => write!(f, "the request has no valid {key}"),
            Self::Type => f.write_str("the only type of trace is intel-pt"),
            Self::Kind => f.write_str(
                "the kinds of data are iptTrace with a tid or a cpuId, perfContextSwitchTrace with \
                 a cpuId, and procfsCpuInfo",
            ),
            Self::Refused(refusal) => refusal.fmt(f),
        }
    }
}
