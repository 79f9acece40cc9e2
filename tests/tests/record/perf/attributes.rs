//! From sysfs and the flags to the attributes of an event.

use std::io;

use procfs_core::FromRead;
use procfs_core::process::MemoryMaps;
use ptrail::capture::Format;
use ptrail::collect::{Settings, Target};
use ptrail::cpu::{AddressFilters, AddressRange, RangeUse};
use ptrail_tools::record::perf::{PerfError, Pmu, Prepared, filter_text};
use ptrail_tools::style::Wishes;

use super::sysfs;

const BROADWELL: &[(&str, &str)] = &[
    ("type", "8"),
    ("format/pt", "config:0"),
    ("format/cyc", "config:1"),
    ("format/mtc", "config:9"),
    ("format/tsc", "config:10"),
    ("format/noretcomp", "config:11"),
    ("format/branch", "config:13"),
    ("format/mtc_period", "config:14-17"),
    ("format/cyc_thresh", "config:19-22"),
    ("format/psb_period", "config:24-27"),
    ("caps/psb_cyc", "0"),
    ("caps/mtc", "0"),
];

/// What Skylake adds.
const SKYLAKE: &[(&str, &str)] = &[
    ("caps/psb_cyc", "1"),
    ("caps/psb_periods", "3f"),
    ("caps/cycle_thresholds", "3fff"),
    ("caps/mtc", "1"),
    ("caps/mtc_periods", "249"),
    ("caps/num_address_ranges", "2"),
    ("tsc_art_ratio", "284:2"),
    ("max_nonturbo_ratio", "34"),
];

const TIMED: Settings = Settings { size: None, tsc: true, psb_period: None, cgroup: false };

fn prepare(more: &[(&str, &str)], settings: Settings, wishes: Wishes) -> Result<Prepared, String> {
    let tree = sysfs("intel_pt", &[BROADWELL, more].concat());
    let prepare = |pmu: Pmu| pmu.prepare(Target::Thread(1), &settings, &wishes);
    Pmu::find(tree.path(), false).and_then(prepare).map_err(|error| error.to_string())
}

fn ranges(ranges: &[(RangeUse, u64, u64)]) -> AddressFilters {
    let mut filters = AddressFilters::default();
    for (range, &(purpose, first, last)) in filters.0.iter_mut().zip(ranges) {
        *range = AddressRange { purpose, first, last };
    }
    filters
}

#[test]
fn the_configuration_follows_the_capabilities() {
    let config =
        |more, settings, wishes| prepare(more, settings, wishes).unwrap().attributes.config;
    let (usual, sparse) = (Wishes::default(), Settings { psb_period: Some(3), ..TIMED });
    // This is the default of perf itself on such a processor.
    assert_eq!(config(SKYLAKE, sparse, usual), 0x300_e601);
    assert_eq!(config(SKYLAKE, TIMED, usual), 0x100_e601);
    assert_eq!(config(SKYLAKE, Settings::default(), usual), 0x100_2001);
    assert_eq!(config(&[], TIMED, usual), 0x2401);
    let fine = Wishes { mtc_frequency: Some(9), cyc: Some(2), plain_returns: true, ..usual };
    assert_eq!(config(SKYLAKE, TIMED, fine), 0x112_6e03);

    let Prepared { attributes, stream } = prepare(SKYLAKE, TIMED, fine).unwrap();
    let flags = [attributes.disabled(), attributes.exclude_kernel(), attributes.exclude_user()];
    assert_eq!((attributes.type_, flags, attributes.context_switch()), (8, [1, 1, 0], 0));
    let decoding = stream.settings.config();
    let clock = decoding.events.clock;
    assert_eq!((clock.tsc_numerator, clock.tsc_denominator, clock.nominal_ratio), (284, 2, 34));
    assert_eq!((clock.mtc_frequency, decoding.return_compression), (9, false));
}

#[test]
fn bts_has_no_configuration() {
    let tree = sysfs("intel_bts", &[("type", "7")]);
    let pmu = Pmu::find(tree.path(), true).unwrap();
    let Prepared { attributes, stream } =
        pmu.prepare(Target::Thread(1), &TIMED, &Wishes::default()).unwrap();
    assert_eq!((attributes.type_, attributes.config, stream.format), (7, 0, Format::BTS64));
    assert!(matches!(Pmu::find(tree.path(), false), Err(PerfError::Absent { .. })));
}

#[test]
fn what_the_processor_lacks_is_named() {
    let usual = Wishes::default();
    let filters = ranges(&[(RangeUse::Filter, 1, 2); 3]);
    for (more, wishes, cause) in [
        (
            SKYLAKE,
            Wishes { mtc_frequency: Some(4), ..usual },
            "MTC frequency; it takes [0, 3, 6, 9]",
        ),
        (SKYLAKE, Wishes { filters, ..usual }, "has 2 address ranges"),
        (&[], Wishes { mtc: Some(true), ..usual }, "MTC frequency; it takes []"),
        (&[], Wishes { cyc: Some(0), ..usual }, "CYC threshold"),
        (&[("type", "eight")], usual, "type: cannot make sense of \"eight\""),
        (&[("format/tsc", "config1:10")], usual, "format/tsc"),
    ] {
        let error = prepare(more, TIMED, wishes).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn missing_permission_names_the_setting() {
    let (denied, not_permitted) =
        (io::Error::from_raw_os_error(13), io::Error::from_raw_os_error(1));
    let opening = PerfError::of_opening(denied, Target::Cpu(3), 0).to_string();
    assert!(opening.contains("CPU 3: set kernel.perf_event_paranoid to 0"), "{opening}");
    let mapping = PerfError::of_mapping(not_permitted, 4 << 20).to_string();
    assert!(mapping.contains("4096 KiB: raise kernel.perf_event_mlock_kb"), "{mapping}");
}

#[test]
fn address_ranges_become_offsets_in_files() {
    let maps = "00401000-00480000 r-xp 00001000 08:01 5 /bin/tool\n\
                00500000-00501000 r-xp 00000000 08:01 6 /my tools/lib\n\
                00600000-00601000 rwxp 00000000 00:00 0 \n";
    let maps = MemoryMaps::from_read(maps.as_bytes()).unwrap().0;
    let sound =
        ranges(&[(RangeUse::Filter, 0x40_1080, 0x40_10ff), (RangeUse::Stop, 0x47_ffff, 0x47_ffff)]);
    let text = filter_text(&sound, &maps).unwrap();
    assert_eq!(&*text, c"filter 0x1080/0x80@/bin/tool,stop 0x7ffff/0x1@/bin/tool");
    for (first, last) in [(0x40_1000, 0x48_0000), (0x50_0000, 0x50_0001), (0x60_0000, 0x60_0001)] {
        assert!(filter_text(&ranges(&[(RangeUse::Filter, first, last)]), &maps).is_err());
    }
}
