//! perf.data with each kind of record that the reader takes.

use ptrail_fuzz::host::Folder;
use ptrail_tests::generator::Reloaded;
use ptrail_tools::perf_data::{
    Attribute, Mapped, Origin, PerfData, Record, TRUNCATED, TraceInfo, config,
};

use crate::{choices, files};

/// The kinds of record that hold others, compressed.
const COMPRESSED: u32 = 81;

pub fn any(seed: u64) -> Vec<u8> {
    if seed < 4 {
        return files::exported(seed, "perf", "data");
    }
    let [per_cpu, kernel, snapshots, pipe, samples] =
        [0, 1, 2, 3, 4].map(|bit| seed >> bit & 1 != 0);
    let mut data = PerfData::new(Attribute {
        config: config::TSC,
        exclude_user: false,
        exclude_kernel: !kernel,
        timed: true,
        per_cpu,
        switches: per_cpu,
        sample_size: if samples { 4096 } else { 0 },
    });
    data.cpuid = Some("GenuineIntel,6,85,4".into());
    let info = TraceInfo {
        bts: false,
        time: Some([0, 1, 0]),
        switches: if per_cpu { 2 + seed % 3 / 2 } else { 0 },
        snapshots,
        per_cpu,
        tsc_ratio: (100, 2),
        nominal_ratio: 20,
        filter: if seed % 3 == 1 { "filter 0x0/0x1000@/code" } else { "" },
    };
    data.push(Origin::NOBODY, &Record::TraceInfo(info));

    let (trace, address) = (&Reloaded::new(12).trace[..], Reloaded::ADDRESS);
    let at = |time| Origin { pid: 40, tid: 41, time, cpu: 0 };
    let mapped = Mapped { address, size: 5, file_offset: 0, path: "/code" };
    let mut sideband = PerfData::new(data.attribute);
    let records = [
        Record::Fork { parent: (1, 1) },
        Record::Comm { name: "worker", exec: true },
        Record::Mmap(mapped),
        Record::Mmap2 { mapped, build_id: &[] },
        Record::TraceStart,
        Record::Switch { out: false },
        Record::CpuSwitch { out: true, other: (40, 42) },
        Record::KernelSymbol { address, size: 5, name: "bpf_prog", removed: false },
        Record::TextPoke { address, old: &[0x90], new: &[0x66] },
        Record::Lost(1),
        Record::Aux { offset: 0, size: 60, flags: TRUNCATED },
        Record::Exit,
    ];
    (1..).zip(&records).for_each(|(step, record)| sideband.push(at(step * step * 30_000), record));
    if seed.is_multiple_of(5) {
        let body = &zstd::encode_all(&sideband.records[..], 1).unwrap();
        data.push(Origin::NOBODY, &Record::Other { kind: COMPRESSED, misc: 0, body });
    } else {
        data.records.extend(sideband.records);
    }
    if kernel {
        let (address, path) = (0xffff_ffff_8100_0000, "[kernel.kallsyms]_text");
        data.push(
            Origin::NOBODY,
            &Record::Mmap(Mapped { address, size: 0x1000, file_offset: address, path }),
        );
        data.add_build_id("[kernel.kallsyms]", &[0xab; 20], true);
    }
    let second = if snapshots { 0 } else { 64 };
    for (offset, bytes) in [(0, &trace[..64]), (second, &trace[second..])] {
        let piece = Record::Trace { queue: 0, offset: offset as u64, reference: 1, bytes };
        let sample = Record::Sample { ip: address, trace };
        data.push(at(4_000_000), if samples { &sample } else { &piece });
    }

    let mut main = Vec::new();
    if pipe { data.write_pipe(&mut main) } else { data.write_file(&mut main) }.unwrap();
    let symbols = format!(".debug/.build-id/ab/{}/kallsyms", "ab".repeat(19));
    let others = vec![
        ("code", &b"\x90\x90\x90\x75\xfb"[..]),
        (&symbols[..], b"ffffffff81000000 T _text\nffffffff81000100 t __switch_to\t[module]\n"),
    ];
    Folder { choices: &choices(seed)[..8], others, main: &main }.to_bytes()
}
