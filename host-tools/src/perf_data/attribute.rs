//! How tracing was set up, in perf's terms.

use bytes::BufMut;

use super::{put_text, put_words};

/// The bits of [`Attribute::config`] for PT, which are those of `RTIT_CTL`.
pub mod config {
    /// CYC packets.
    pub const CYC: u64 = 1 << 1;
    /// Power events.
    pub const POWER_EVENTS: u64 = 1 << 4;
    /// MTC packets.
    pub const MTC: u64 = 1 << 9;
    /// TSC packets.
    pub const TSC: u64 = 1 << 10;
    /// No return compression.
    pub const NO_RETURN_COMPRESSION: u64 = 1 << 11;
    /// The field that holds the frequency of MTC packets.
    pub const MTC_FREQUENCY: u64 = 0xf << 14;
}

/// The number of the tracing unit, which differs from machine to machine.
const PMU_TYPE: u32 = 8;

/// The event that a file's records belong to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attribute {
    /// The bits of [`config`].
    pub config: u64,
    /// Whether user code was not traced.
    pub exclude_user: bool,
    /// Whether the kernel was not traced.
    pub exclude_kernel: bool,
    /// Whether records state their time.
    pub timed: bool,
    /// Whether records state their CPU.
    pub per_cpu: bool,
    /// Whether context switches were recorded.
    pub switches: bool,
    /// The most bytes of trace in a sample, or zero if samples carry none.
    pub sample_size: u32,
}

impl Attribute {
    pub(super) const SIZE: usize = 128;

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let bits = |bits: &[(u32, bool)]| {
            bits.iter().map(|&(bit, set)| u64::from(set) << bit).sum::<u64>()
        };
        // IP, TID and IDENTIFIER, then TIME, CPU and AUX.
        let sample_type =
            0x10003 + bits(&[(2, self.timed), (7, self.per_cpu), (20, self.sample_size > 0)]);
        // mmap, comm, task, sample_id_all and mmap2 are always set.
        let flags: u64 = 0x84_2300
            + bits(&[(4, self.exclude_user), (5, self.exclude_kernel), (26, self.switches)]);
        // Without the kernel goes the hypervisor, and with it go guests: perf then calls its samples
        // `branches:u` and `branches`.
        let flags = flags
            + bits(&[(6, self.exclude_kernel), (20, !self.exclude_kernel && !self.exclude_user)]);
        out.put_u32_le(PMU_TYPE);
        out.put_u32_le(Self::SIZE as u32);
        put_words(out, &[self.config, 1, sample_type, 0, flags]);
        put_words(out, &[0, 0, 0, 0, 0, 0, 0, 0, self.sample_size.into(), 0]);
    }
}

/// What a decoder needs to know: the content of an `AUXTRACE_INFO` record.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceInfo<'a> {
    /// Whether the trace is BTS. Only `time` and `snapshots` then count.
    pub bts: bool,
    /// The shift, the multiplier and the zero that turn a TSC into nanoseconds.
    pub time: Option<[u64; 3]>,
    /// The records that tell of switches: 0 for none, 2 for `SWITCH`, 3 for `SWITCH_CPU_WIDE`.
    pub switches: u64,
    /// Whether the pieces of trace are snapshots, which may overlap or lie apart.
    pub snapshots: bool,
    /// Whether each CPU has a buffer, and not each thread.
    pub per_cpu: bool,
    /// TSC ticks to crystal ticks.
    pub tsc_ratio: (u32, u32),
    /// The maximum non-turbo ratio.
    pub nominal_ratio: u8,
    /// The address filters, as the kernel takes them: `filter 0x1000/0x200`.
    pub filter: &'a str,
}

impl TraceInfo<'_> {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let [shift, mult, zero] = self.time.unwrap_or([0, 1, 0]);
        let kind = if self.bts { 2 } else { 1 };
        put_words(out, &[kind, PMU_TYPE.into(), shift, mult, zero, self.time.is_some().into()]);
        if self.bts {
            return out.put_u64_le(self.snapshots.into());
        }
        put_words(out, &[config::TSC, config::NO_RETURN_COMPRESSION, self.switches]);
        put_words(out, &[self.snapshots.into(), self.per_cpu.into()]);
        put_words(out, &[config::MTC, config::MTC_FREQUENCY]);
        put_words(out, &[self.tsc_ratio.0.into(), self.tsc_ratio.1.into(), config::CYC]);
        put_words(out, &[self.nominal_ratio.into(), self.filter.len() as u64]);
        if !self.filter.is_empty() {
            put_text(out, self.filter);
        }
        // No Event Trace.
        out.put_u64_le(0);
    }
}
