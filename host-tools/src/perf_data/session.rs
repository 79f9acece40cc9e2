//! How perf sees a recording as a whole.

use ptrail::buffer::Format;
use ptrail::cpu::WallClock;

use crate::decode::lowest_tsc;
use crate::recording::{Recording, Source, is_kernel};

/// What `perf record` would have been told, to make a recording.
#[derive(Clone, Debug)]
pub struct Session {
    /// Whether the trace is BTS.
    pub bts: bool,
    /// Whether the trace has time.
    pub timed: bool,
    /// Whether each CPU has a buffer, and not each thread.
    pub per_cpu: bool,
    /// Whether the kernel was left out.
    pub user_only: bool,
    /// The recording's clock, or else a nanosecond for each tick.
    pub clock: WallClock,
    /// The maximum non-turbo ratio, or else perf's guess at it.
    pub nominal_ratio: u8,
    /// As [`PerfEvents::modifiers`](crate::recording::PerfEvents::modifiers).
    pub modifiers: String,
    /// The length of the longest name of a recorded event.
    pub longest_name: usize,
}

impl Session {
    /// The session of `recording`.
    pub fn of(recording: &Recording) -> Self {
        let (streams, image) = (&recording.streams, &recording.image);
        let code = image.captured.code().chain(image.mapped.code()).map(|code| code.address);
        let mut addresses = (image.mappings.iter().map(|mapping| mapping.address))
            .chain(image.modules.iter().map(|module| module.address))
            .chain(code);
        let bts = streams.iter().any(|stream| stream.format != Format::Pt);
        let stated = recording.perf_events.as_ref();
        let user_only = stated.map_or_else(
            || image.dumped.is_none() && !addresses.any(is_kernel),
            |events| !events.traces_kernel,
        );
        let mut session = Self {
            modifiers: stated.map_or(if user_only { ":u" } else { "" }, |it| &it.modifiers).into(),
            longest_name: 0,
            bts,
            timed: !bts
                && stated.is_none_or(|events| events.timed)
                && streams.iter().any(|stream| lowest_tsc(stream).is_some()),
            per_cpu: streams.iter().any(|stream| matches!(stream.source, Some(Source::Cpu(_)))),
            user_only,
            clock: recording.wall_clock.unwrap_or(WallClock::TICKS),
            nominal_ratio: streams.first().map_or(0, |s| s.config.events.clock.nominal_ratio),
        };
        session.longest_name = stated.map_or(session.event_name().len(), |it| it.longest_name);
        if session.nominal_ratio == 0 {
            session.nominal_ratio =
                (session.tsc_hz().saturating_add(50_000_000) / 100_000_000) as u8;
        }
        session
    }

    /// The event's name.
    pub fn event_name(&self) -> String {
        let unit = if self.bts { "intel_bts" } else { "intel_pt" };
        format!("{unit}//{}", if self.user_only { "u" } else { "" })
    }

    /// The ticks in a second.
    pub const fn tsc_hz(&self) -> u64 {
        WallClock { zero: 0, ..self.clock }.tsc(1_000_000_000)
    }

    /// The first nanosecond that perf turns back into no less than `tsc`. Zero stays zero, which
    /// stands for the time before all else.
    pub const fn record_time(&self, tsc: u64) -> u64 {
        let time = self.clock.nanoseconds(tsc);
        if tsc == 0 || !self.timed {
            0
        } else {
            time.wrapping_add((self.clock.tsc(time) < tsc) as u64)
        }
    }
}
