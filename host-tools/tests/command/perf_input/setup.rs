//! What the file says of how it was traced.

use ptrail::cpu::{AddressRange, ClockParameters, Model, RangeUse, WallClock};

use super::*;

fn read(file: &File) -> Recording {
    let desk = desk();
    file.save(&desk);
    recording(&desk.path().join("p"))
}

#[test]
fn the_model_the_clocks_and_return_compression_come_from_the_file() {
    let config = config::TSC | config::MTC | config::NO_RETURN_COMPRESSION | 9 << 14;
    // 2.4 GHz, of which the file states no nominal ratio.
    let info = TraceInfo { time: Some([31, 894_784_853, 5]), tsc_ratio: (200, 2), ..TIMED };
    let trace = Record::Trace { queue: 0, offset: 0, reference: 7 << 56, bytes: &psb(9) };
    let mut file = File::new(Attribute { config, ..USER }, info).with(at(1, 0), trace);
    file.0.cpuid = Some("GenuineIntel,6,92,9".into());
    let recording = read(&file);
    let config = recording.streams[0].config;
    assert_eq!(config.events.errata, Model { family: 6, model: 92, stepping: 9 }.errata());
    assert!(!config.events.errata.is_empty() && !config.return_compression);
    let clock = ClockParameters {
        mtc_frequency: 9,
        tsc_numerator: 200,
        tsc_denominator: 2,
        nominal_ratio: 24,
        reference_tsc: 7 << 56,
    };
    assert_eq!(config.events.clock, clock);
    assert_eq!(recording.wall_clock, Some(WallClock::new(31, 894_784_853, 5)));
    assert!(read(&File::of("ones").thread(1, &psb(9))).streams[0].config.return_compression);
}

#[test]
fn filters_become_the_addresses_of_each_process() {
    let filter = "filter 0x2010/0x10@/lib, stop 0xffffffff81000000/0x100";
    let library =
        |address| Record::Mmap(Mapped { address, size: 64, file_offset: 0x2000, path: "/lib" });
    let file = File::new(USER, TraceInfo { filter, ..TIMED })
        .with(at(1, 0), library(0x7000))
        .with(at(2, 0), library(0x9000));
    let streams = read(&file.thread(1, &psb(1)).thread(2, &psb(1)).thread(3, &psb(1))).streams;
    let range = |purpose, first, size: u64| AddressRange { purpose, first, last: first + size - 1 };
    let stop = range(RangeUse::Stop, 0xffff_ffff_8100_0000, 0x100);
    assert_eq!(streams[0].config.filters.0[..2], [range(RangeUse::Filter, 0x7010, 16), stop]);
    assert_eq!(streams[1].config.filters.0[..2], [range(RangeUse::Filter, 0x9010, 16), stop]);
    assert_eq!(streams[2].config.filters, Default::default());
}

#[test]
fn the_records_times_are_converted_to_the_tsc() {
    // Two ticks to a nanosecond, and a zero that is negative.
    let info = TraceInfo { time: Some([1, 1, 1000u64.wrapping_neg()]), ..TIMED };
    let file = File::new(USER, info)
        .with(at(1, 500), mmap("twos", 0x1000))
        .with(at(1, 0), mmap("fours", 0x1000))
        .thread(1, &visits(&[(2999, 0x1000), (3000, 0x1010)]));
    assert_eq!(file.flow(&desk()), "1000 1010 1012");
}

#[test]
fn info_describes_the_file() {
    let desk = desk();
    let mut file = File::of("ones").with(at(1, 0), Record::Comm { name: "a\x1b[m", exec: false });
    file.0.cpuid = Some("GenuineIntel,6,78,3".into());
    file.thread(1, &psb(1)).save(&desk);
    let expected = [
        "format perf.data",
        "processor 6/78/3",
        "trace Intel PT, user",
        "thread 1 32 bytes",
        "task 1/1 a\\u{1b}[m",
        "binary ones",
    ];
    assert_eq!(crate::support::squeezed(&desk.run("info p").clean()), expected);
}
