//! Every form of the file, whole and damaged.

use std::io::Write;

use ptrail_tools::input::perf;

use super::*;

const FLOW: &str = "1000 1002 1010 1012";

fn sample() -> File {
    File::of("twos").thread(1, &visits(&[(10, 0x1000), (20, 0x1010)]))
}

/// Trace, and `records` as perf compresses them: one stream that never ends, cut up at will.
fn compressed(records: &[u8], kind: u32) -> File {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(records).unwrap();
    encoder.flush().unwrap();
    let file = encoder.get_ref().chunks(21).fold(File::new(USER, TIMED), |file, part| {
        let counted = [&(part.len() as u64).to_le_bytes()[..], part, &[0; 3]].concat();
        let body = if kind == 83 { &counted } else { part };
        file.with(Origin::NOBODY, Record::Other { kind, misc: 0, body })
    });
    file.thread(1, &visits(&[(10, 0x1000), (20, 0x1010)]))
}

#[test]
fn a_file_a_pipe_and_a_directory_give_the_same() {
    let (desk, mut piped) = (desk(), Vec::new());
    assert_eq!(sample().flow(&desk), FLOW);
    copy(&desk, "p", "directory/data");
    assert_eq!(flow(&desk, "directory"), FLOW);
    sample().0.write_pipe(&mut piped).unwrap();
    desk.write("piped", piped);
    assert_eq!(flow(&desk, "piped"), FLOW);
    for name in ["p", "piped"] {
        let input = fs::File::open(desk.path().join(name)).unwrap();
        let run = desk.command("insns --format json -").stdin(input).output().unwrap();
        assert_eq!(items(&run.into()), FLOW);
    }
    assert!(desk.run("info piped").clean().contains("perf.data, piped"));
}

#[test]
fn every_command_takes_it() {
    let desk = desk();
    sample().save(&desk);
    for command in ["tail", "calls", "insns", "branches", "stats", "packets", "info"] {
        desk.run(&format!("{command} p")).clean();
    }
    desk.run("export p --to ptrail -o capture").clean();
    desk.run("verify capture").clean();
    assert_eq!(flow(&desk, "capture"), FLOW);
    desk.run("export p --to lldb -o bundle").clean();
    assert_eq!(flow(&desk, "bundle"), FLOW);
}

#[test]
fn the_processes_of_a_cpu_keep_their_code_in_a_bundle() {
    let desk = desk();
    let file = File::new(USER, TraceInfo { switches: 2, per_cpu: true, ..TIMED })
        .with(at(1, 0), mmap("twos", 0x1000))
        .with(at(2, 0), mmap("fours", 0x1000))
        .with(at(1, 5), Record::TraceStart)
        .with(at(1, 14), Record::Switch { out: true })
        .with(at(2, 16), Record::Switch { out: false });
    file.cpu(0, &visits(&[(10, 0x1000), (20, 0x1000)])).save(&desk);
    desk.run("export p --to lldb -o bundle").clean();
    assert_eq!(flow(&desk, "bundle --tid 1"), "1000 1002");
    assert_eq!(flow(&desk, "bundle --tid 2"), "1000");
}

#[test]
fn both_kinds_of_compressed_record_are_read() {
    let desk = desk();
    let records = File(PerfData::new(USER)).with(at(1, 0), mmap("twos", 0x1000)).0.records;
    for kind in [81, 83] {
        assert_eq!(compressed(&records, kind).flow(&desk), FLOW);
        let info = desk.run("info p").clean();
        assert!(info.contains("perf.data, compressed") && !info.contains("note"), "{info}");
    }
}

#[test]
fn compressed_records_may_not_grow_without_limit() {
    let desk = desk();
    compressed(&vec![0; 20 << 20], 81).save(&desk);
    desk.run_capped("stats p")
        .assert_fails(1, "grow past the limit of 200 times their size and 16 MiB");
}

#[test]
fn a_file_that_is_cut_short_gives_what_is_whole() {
    let (desk, whole) = (desk(), sample().bytes());
    let second_visit = memchr::memmem::rfind(&whole, &PSB).unwrap();
    desk.write("p", &whole[..second_visit + 5]);
    assert_eq!(flow(&desk, "p"), "1000 1002 not_captured");
    desk.run("stats p").assert_fails(0, "the file is cut short");

    let first_visit = memchr::memmem::find(&whole, &PSB).unwrap();
    desk.write("p", &whole[..first_visit - 10]);
    desk.run("stats p").assert_fails(1, "has no trace; the file is cut short");
    desk.write("p", &whole[..60]);
    desk.run("stats p").assert_fails(1, "the header of this perf.data is cut short or damaged");

    // A perf that was killed has written neither the size of the data nor the features.
    let word = |at: usize| usize::from_le_bytes(whole[at..at + 8].try_into().unwrap());
    let mut killed = whole[..word(40) + word(48)].to_vec();
    killed[48..56].fill(0);
    desk.write("p", killed);
    assert_eq!(flow(&desk, "p"), FLOW);
    assert_eq!(desk.run("script p --itrace=p").stdout.matches(" psb: ").count(), 2);
}

#[test]
fn files_without_intel_trace_say_why() {
    let desk = desk();
    let other_unit = Record::Other { kind: 70, misc: 0, body: &3u64.to_le_bytes() };
    for (bytes, cause) in [
        ([b"2ELIFREP", &[0; 96][..]].concat(), "big-endian"),
        ([b"PERFFILE", &[0; 96][..]].concat(), "the first format"),
        (
            File(PerfData::new(USER)).with(at(1, 0), Record::Exit).bytes(),
            "record with -e intel_pt//",
        ),
        (File(PerfData::new(USER)).with(Origin::NOBODY, other_unit).bytes(), "Arm CoreSight"),
        (File::of("ones").bytes(), "set up for tracing, but has no trace"),
        (File::new(USER, TraceInfo { snapshots: true, ..TIMED }).bytes(), "no snapshot was taken"),
    ] {
        desk.write("p", bytes);
        desk.run("insns p").assert_fails(1, cause);
    }
    desk.run("insns sample.pt --symfs .").assert_fails(2, "only for a perf.data");
}

#[test]
fn a_damaged_record_is_left_out() {
    let desk = desk();
    let mut body = [0; 72];
    body[32] = 21;
    let long_build_id = Record::Other { kind: 10, misc: 1 << 14 | 2, body: &body };
    let long_poke = Record::Other { kind: 20, misc: 1, body: &[0xff; 16] };
    assert_eq!(sample().with(at(1, 1), long_build_id).with(at(1, 1), long_poke).flow(&desk), FLOW);
    desk.run("stats p").assert_fails(0, "left out damaged records: 2");
}

#[test]
fn trace_stays_where_it_is_in_the_file() {
    let bytes = bytes::Bytes::from(sample().bytes());
    let read = perf::read(Path::new("p"), &bytes, &Default::default(), &mut Files::default());
    let pieces = read.unwrap().streams.remove(0).pieces.unwrap();
    let trace = pieces.iter().next().unwrap().1.unwrap();
    assert!(bytes.as_ptr_range().contains(&trace.as_ptr()));
}

#[test]
fn no_cut_and_no_value_of_a_field_makes_the_reader_panic() {
    let all = Attribute { exclude_kernel: false, sample_size: 64, ..USER };
    let trace = visits(&[(10, 0x1000)]);
    let mapped = Mapped { address: 0x1000, size: 64, file_offset: 0, path: "/none" };
    let records = [
        Record::Mmap2 { mapped, build_id: &[1; 20] },
        Record::Comm { name: "name", exec: true },
        Record::Fork { parent: (2, 2) },
        Record::TraceStart,
        Record::Switch { out: true },
        Record::CpuSwitch { out: true, other: (3, 3) },
        Record::Aux { offset: 0, size: 9, flags: 1 },
        Record::Lost(1),
        Record::Sample { ip: 0x1000, trace: &trace },
        Record::KernelSymbol { address: 0x2000, size: 4, name: "made", removed: false },
        Record::TextPoke { address: 0x2000, old: &[], new: &[0x90; 4] },
    ];
    let (mut accepted, mut refused) = (0, 0);
    for (snapshots, bts) in [(false, false), (true, false), (false, true), (true, true)] {
        let filter = "filter 0x0/0x8@/none";
        let file = File::new(all, TraceInfo { snapshots, bts, filter, ..TIMED });
        let mut file = records.iter().fold(file, |file, record| file.with(at(1, 5), *record));
        file.0.add_build_id("/none", &[1; 20], false);
        let whole = file.with(Origin::NOBODY, mmap("[kernel.kallsyms]_text", 1 << 63));
        let whole = whole.cpu(0, &trace).cpu(0, &trace).bytes();
        let cuts = (0..whole.len()).map(|end| whole[..end].to_vec());
        let values = [&[0; 8][..], &[0xff; 8], &[0xff; 2], &[0x3f]];
        let changes = (0..whole.len() - 8).step_by(2).flat_map(|at| {
            values.map(|value| [&whole[..at], value, &whole[at + value.len()..]].concat())
        });
        for bytes in cuts.chain(changes) {
            let files = &mut Files::default();
            match perf::read(Path::new("p"), &bytes.into(), &Default::default(), files) {
                Ok(_) => accepted += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} {refused}");
}
