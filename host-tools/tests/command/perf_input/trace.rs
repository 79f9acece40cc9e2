//! Pieces of trace to streams.

use ptrail::cpu::Mode;
use ptrail_tools::perf_data::TRUNCATED;
use ptrail_tracer::{Style, Timing};

use super::*;
use crate::support::{LOOP, trace_loop};

fn three() -> Vec<u8> {
    visits(&[(10, 0x1000), (20, 0x1010), (30, 0x1020)])
}

fn snapshots(path: &str, bts: bool) -> File {
    File::new(USER, TraceInfo { snapshots: true, bts, ..TIMED }).with(at(1, 0), mmap(path, 0x1000))
}

#[test]
fn a_packet_may_span_two_pieces() {
    let (desk, trace) = (desk(), three());
    // Pieces of every size end in each kind of packet, with each amount of padding.
    for size in 1..=17 {
        let pieces = trace.chunks(size).zip((0..).step_by(size));
        let file = pieces.fold(File::of("fours"), |file, (bytes, at)| file.piece(1, at, bytes));
        assert_eq!(file.flow(&desk), "1000 1010 1020", "{size}");
    }
}

#[test]
fn the_last_piece_ends_where_the_kernel_says() {
    let (desk, trace) = (desk(), three());
    let written = Record::Aux { offset: 0, size: trace.len() as u64, flags: 0 };
    File::of("fours").with(at(1, 40), written).thread(1, &trace).save(&desk);
    assert_ne!(trace.len() % 8, 0);
    assert_eq!(desk.run("export p --to raw -o raw").status, Some(0));
    assert_eq!(fs::read(desk.path().join("raw")).unwrap(), trace);
}

#[test]
fn a_full_buffer_lost_records_and_a_missing_piece_are_distinct_gaps() {
    let (desk, trace) = (desk(), three());
    let third = trace.len() / 3;
    let written = |flags| Record::Aux { offset: 0, size: third as u64, flags };
    let full = File::of("fours").with(at(1, 15), written(TRUNCATED));
    let lost = File::of("fours").with(at(1, 15), written(0)).with(at(1, 16), Record::Lost(7));
    let missing = File::of("fours").thread(1, &trace[..third]);
    for (file, expected, note) in [
        (full.thread(1, &trace), "1000 buffer_full 1010 1020", "was full and trace was lost: 1"),
        (lost.thread(1, &trace), "1000 records_lost 1010 1020", "that were lost: 7"),
        (missing.piece(1, 2 * third, &trace[2 * third..]), "1000 not_captured 1020", ""),
    ] {
        assert_eq!(file.flow(&desk), expected);
        desk.run("export p --to ptrail -o capture").assert_fails(0, note);
        assert_eq!(flow(&desk, "capture"), expected);
    }
}

#[test]
fn a_loss_is_a_gap_only_in_its_own_buffer_and_even_at_its_ends() {
    let (desk, trace) = (desk(), visits(&[(10, 0x1000)]));
    let full = Record::Aux { offset: 0, size: trace.len() as u64, flags: TRUNCATED };
    let on = |cpu| Origin { cpu, ..at(1, 1) };
    let file = (0..3).fold(File::of("fours"), |it, cpu| it.with(on(cpu), Record::TraceStart));
    let file = file.with(on(0), Record::Lost(1)).with(on(2), full);
    file.cpu(0, &trace).cpu(1, &trace).cpu(2, &trace).save(&desk);
    let flows = [0, 1, 2].map(|cpu| flow(&desk, &format!("p --core {cpu}")));
    assert_eq!(flows, ["records_lost 1000", "1000", "1000 buffer_full"]);
}

#[test]
fn overlapping_snapshots_give_the_whole_trace_once() {
    let desk = desk();
    desk.write("loop", LOOP);
    let timing = Timing { tsc: true, ..Timing::default() };
    let style = Style { psb_period: 64, timing, ..Style::default() };
    let trace =
        ptrail_tracer::Tracer::output(&mut trace_loop(0x1000, Mode::Bits64, 3000, style)).to_vec();
    let expected = File::of("loop").thread(1, &trace).flow(&desk);
    assert_eq!(expected, ["1000 1001"; 3000].join(" "));
    // Rings of 300 bytes. The same snapshot may be taken twice, and the first ones have not wrapped.
    for step in [37, 101, 150] {
        let ends = (100..trace.len()).step_by(step).chain([trace.len(); 2]);
        let file = ends.fold(snapshots("loop", false), |file, end| {
            let start = end.saturating_sub(300);
            file.piece(1, start, &trace[start..end])
        });
        assert!(file.flow(&desk) == expected, "{step}");
    }
}

#[test]
fn snapshots_that_lie_apart_have_a_gap_between_them() {
    let (desk, trace) = (desk(), visits(&[(1, 0x1000), (2, 0x1010), (3, 0x1020), (4, 0x1030)]));
    let quarter = trace.len() / 4;
    let file = snapshots("fours", false).piece(1, 9, &trace[9..2 * quarter]);
    let file = file.piece(1, 3 * quarter - 5, &trace[3 * quarter - 5..]);
    assert_eq!(file.flow(&desk), "overwritten 1010 between_snapshots 1030");
}

#[test]
fn bts_is_read_whole_and_in_snapshots() {
    let desk = desk();
    desk.write("jumps", [0xeb, 0x00].repeat(32));
    let jumps = (0..8).flat_map(|index| [0x1000 + 2 * index, 0x1002 + 2 * index, 0]);
    let records: Vec<_> = jumps.flat_map(u64::to_le_bytes).collect();
    let part = |from: usize, to: usize| &records[24 * from..24 * to];
    let expected = "1000 1002 1004 1006 1008 100a 100c 100e";

    let whole =
        File::new(USER, TraceInfo { bts: true, ..TIMED }).with(at(1, 5), mmap("jumps", 0x1000));
    assert_eq!(whole.thread(1, part(0, 3)).piece(1, 72, part(3, 8)).flow(&desk), expected);
    let overlapping = snapshots("jumps", true).thread(1, part(0, 5)).piece(1, 48, part(2, 8));
    assert_eq!(overlapping.flow(&desk), expected);
    let apart = snapshots("jumps", true).thread(1, part(0, 2)).piece(1, 144, part(6, 8));
    assert_eq!(apart.flow(&desk), "1000 1002 between_snapshots 100c 100e");
}

#[test]
fn bts_of_only_the_kernel_leaves_the_programs_out() {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    let desk = desk();
    // jmp; sysretq
    desk.write("code", [0xeb, 0x00, 0x48, 0x0f, 0x07]);
    let visit = [0x5000, KERNEL, 0, KERNEL, KERNEL + 2, 0, KERNEL + 2, 0x1000, 0];
    let records = visit.map(u64::to_le_bytes).as_flattened().repeat(2);
    let attribute = Attribute { exclude_user: true, exclude_kernel: false, ..USER };
    File::new(attribute, TraceInfo { bts: true, ..TIMED }).thread(1, &records).save(&desk);
    let input = format!("p --code code@{KERNEL}");
    assert_eq!(flow(&desk, &input), vec![format!("{KERNEL:x} {:x}", KERNEL + 2); 2].join(" "));
    desk.run(&format!("export {input} --to lldb -o b")).assert_fails(2, "LLDB reads only Intel PT");
    assert!(!desk.path().join("b").exists());
}

#[test]
fn bts_of_a_process_with_a_low_vdso_is_of_32_bit_code() {
    let desk = desk();
    // `inc eax` in 32 bits, and a prefix of the second jump in 64.
    desk.write("code", [0xeb, 0x00, 0x40, 0xeb, 0x00]);
    let records = [0x1000, 0x1002, 0, 0x1003, 0x1005, 0].map(u64::to_le_bytes);
    let file = File::new(USER, TraceInfo { bts: true, ..TIMED })
        .with(at(1, 0), mmap("code", 0x1000))
        .with(at(1, 0), mmap("[vdso]", 0xf700_0000));
    assert_eq!(file.thread(1, records.as_flattened()).flow(&desk), "1000 1002 1003");
}

#[test]
fn the_trace_in_each_sample_is_decoded_alone_under_its_thread() {
    let (desk, trace) = (desk(), visits(&[(10, 0x1000)]));
    let wrapped = [&[0x06; 5], &trace[..]].concat();
    let file = File::new(Attribute { sample_size: 4096, ..USER }, TIMED)
        .with(at(1, 0), mmap("fours", 0x1000))
        .with(at(2, 0), mmap("twos", 0x1000))
        .with(at(1, 11), Record::Sample { ip: 0x1004, trace: &trace })
        .with(at(2, 12), Record::Sample { ip: 0x1004, trace: &wrapped })
        .with(at(1, 13), Record::Sample { ip: 0x1004, trace: &[] })
        .with(at(1, 14), Record::Sample { ip: 0x1004, trace: &trace });
    file.save(&desk);
    assert_eq!(flow(&desk, "p --tid 1"), "1000 1000");
    assert_eq!(flow(&desk, "p --tid 2"), "overwritten 1000 1002");
}

#[test]
fn the_trace_is_found_after_every_other_field_of_a_sample() {
    let (desk, trace) = (desk(), [visits(&[(10, 0x1000)]), vec![0]].concat());
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let fields: [&[u64]; 9] = [
        // The id, the IP, the thread, the time, the address, two more ids, the CPU and the period.
        &[1, 0x1004, 1 << 32 | 1, 11, 9, 1, 1, 0, 9],
        // A group of two counters, with both times, and an id and a count of losses each.
        &[2, 9, 9, 9, 9, 9, 9, 9, 9],
        // A call chain, and four raw bytes.
        &[2, 9, 9, 4],
        // One branch, with the index and its counters.
        &[1, 9, 9, 9, 9, 9],
        // Two user registers, and eight bytes of stack.
        &[2, 9, 9, 8, 9, 8],
        // The weight, the source and the transaction.
        &[9, 9, 9],
        // One register at the interrupt.
        &[2, 9],
        // The physical address, the control group and two page sizes.
        &[9, 9, 9, 9],
        &[trace.len() as u64],
    ];
    let sample = [words(&fields.concat()), trace].concat();
    // The second event has every field, and takes over the id of the first.
    let flags = 1 << 18;
    let mut event =
        [128 << 32 | 4, 0, 1, 0xff_ffff, 0x1f, flags, 0, 0, 0, 0xa_0000, 0b11, 8, 1].to_vec();
    event.extend([0, 0, 0, 1]);
    let mut file = File::of("twos");
    file = file.with(Origin::NOBODY, Record::Other { kind: 64, misc: 0, body: &words(&event) });
    file = file.with(Origin::NOBODY, Record::Other { kind: 9, misc: 2, body: &sample });
    assert_eq!(file.flow(&desk), "1000 1002");
}
