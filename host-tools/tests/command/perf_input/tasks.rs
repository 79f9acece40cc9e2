//! Processes, their mappings, and the thread that runs.

use ptrail::view::Thread;

use super::*;

/// Processes 1 and 2 have other code at the same address, and 1 runs first.
fn two_processes(attribute: Attribute, switches: u64) -> File {
    File::new(attribute, TraceInfo { switches, per_cpu: true, ..TIMED })
        .with(at(1, 0), mmap("fours", 0x1000))
        .with(at(2, 0), mmap("twos", 0x1000))
        .with(at(1, 1), Record::TraceStart)
}

#[track_caller]
fn assert_takes_turns(file: File) {
    let desk = desk();
    let file = file.cpu(0, &visits(&[(10, 0x1000), (30, 0x1010), (50, 0x1020)]));
    assert_eq!(file.flow(&desk), "1000 1010 1012 1020");
    assert_eq!(flow(&desk, "p --tid 1"), "1000 1020");
    assert_eq!(flow(&desk, "p --tid 2"), "1010 1012");
}

#[test]
fn switch_records_say_who_runs() {
    // The PSB+ of a thread comes before its record.
    let turns = [(1, 20, true), (2, 31, false), (2, 40, true), (1, 51, false)];
    assert_takes_turns(turns.iter().fold(two_processes(USER, 2), |file, &(pid, time, out)| {
        file.with(at(pid, time), Record::Switch { out })
    }));
}

#[test]
fn cpu_wide_switch_records_say_who_runs() {
    // Not in order of time, and with one of another CPU.
    let switch = |other| Record::CpuSwitch { out: true, other: (other, other) };
    let file = two_processes(USER, 3).with(at(2, 40), switch(1)).with(at(1, 20), switch(2));
    assert_takes_turns(file.with(Origin { cpu: 1, ..at(3, 45) }, switch(2)));
}

#[test]
fn the_tracepoint_sched_switch_says_who_runs() {
    let format =
        b"name: sched_switch\nID: 316\nformat:\n\tfield:pid_t prev_pid;\toffset:4;\tsize:4;\n\
                   \tfield:pid_t next_pid;\toffset:8;\tsize:4;\n";
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let event = words(&[64 << 32 | 2, 316, 1, 0x10487, 0, 1 << 18, 0, 0, 77]);
    let size = words(&[format.len() as u64]);
    let mut file = two_processes(USER, 1)
        .with(Origin::NOBODY, Record::Other { kind: 64, misc: 0, body: &event })
        .with(Origin::NOBODY, Record::Other { kind: 66, misc: 0, body: &size });
    file.0.records.extend(format);
    for (time, last, next) in [(20, 1, 2), (40, 2, 1)] {
        let body = words(&[77, 0, last << 32 | last, time, 0, 12, next << 32 | last]);
        file = file.with(Origin::NOBODY, Record::Other { kind: 9, misc: 1, body: &body });
    }
    assert_takes_turns(file);
}

#[test]
fn a_child_inherits_the_mappings_of_that_moment_and_exec_ends_them() {
    let desk = desk();
    let file = File::of("fours")
        .with(at(1, 0), mmap("fours", 0x2000))
        .with(at(2, 10), Record::Fork { parent: (1, 1) })
        .with(at(1, 15), mmap("ones", 0x1000))
        .with(at(2, 30), Record::Comm { name: "new", exec: true })
        .with(at(2, 31), mmap("twos", 0x1000))
        .thread(2, &visits(&[(20, 0x1000), (40, 0x1010), (50, 0x2000)]));
    assert_eq!(file.flow(&desk), "1000 1010 1012 missing_code");
}

#[test]
fn code_that_ran_before_an_exec_is_gone_after_it_on_any_number_of_threads() {
    let desk = desk();
    let file = File::of("fours").with(at(1, 30), Record::Comm { name: "new", exec: true });
    file.thread(1, &visits(&[(10, 0x1000), (20, 0x1000), (40, 0x1000)])).save(&desk);
    for jobs in ["--jobs 1", "--jobs 3 --piece-size 1"] {
        assert_eq!(flow(&desk, &format!("p {jobs}")), "1000 1000 missing_code");
    }
}

#[test]
fn a_thread_has_its_process_and_a_reused_id_has_nothing_of_the_last() {
    let (desk, thread) = (desk(), Origin { tid: 5, ..at(1, 1) });
    let file = File::of("fours")
        .with(thread, Record::Fork { parent: (1, 1) })
        .with(at(2, 2), mmap("twos", 0x2000))
        .with(at(2, 10), Record::Fork { parent: (1, 1) });
    file.thread(5, &visits(&[(5, 0x1000)])).thread(2, &visits(&[(20, 0x2000)])).save(&desk);
    assert_eq!([flow(&desk, "p --tid 5"), flow(&desk, "p --tid 2")], ["1000", "missing_code"]);
}

#[test]
fn a_mapping_replaces_only_what_it_covers_even_if_its_code_is_unknown() {
    let part = |path, address| Record::Mmap(Mapped { address, size: 16, file_offset: 0, path });
    let file = File::of("fours")
        .with(at(1, 20), part("twos", 0x1010))
        .with(at(1, 20), part("//anon", 0x1030));
    let before = [(10, 0x1010), (11, 0x1030)];
    let after = [(30, 0x1000), (31, 0x1010), (32, 0x1020), (33, 0x1030)];
    let file = file.thread(1, &[visits(&before), visits(&after)].concat());
    assert_eq!(file.flow(&desk()), "1010 1030 1000 1010 1012 1020 missing_code");
}

#[test]
fn new_code_is_found_although_the_time_of_the_trace_lags() {
    let (desk, trace) = (desk(), [visits(&[(10, 0x1000)]), run(0x2000, 0x2004)].concat());
    let file = File::of("fours").with(at(1, 99), mmap("twos", 0x2000)).thread(1, &trace);
    assert_eq!(file.flow(&desk), "1000 2000 2002");
    // A lost record may have told of other code there.
    assert_eq!(file.with(at(1, 50), Record::Lost(1)).flow(&desk), "records_lost 1000 missing_code");
}

#[test]
fn names_follow_comm_and_fork() {
    let desk = desk();
    File::of("ones")
        .with(at(1, 0), Record::Comm { name: "sh", exec: false })
        .with(at(2, 10), Record::Fork { parent: (1, 1) })
        .with(at(2, 20), Record::Comm { name: "ls", exec: true })
        .thread(2, &psb(1))
        .save(&desk);
    let recording = recording(&desk.path().join("p"));
    let name = |pid, time| recording.thread_name(Thread { pid, tid: pid }, time).unwrap();
    assert_eq!([name(1, 30), name(2, 15), name(2, 30)], ["sh", "sh", "ls"]);
}

#[test]
fn a_trace_without_time_has_the_code_from_before_and_after_exec() {
    let (desk, untimed) = (desk(), Attribute { config: 0, timed: false, per_cpu: false, ..USER });
    let trace = [&PSB[..], &[0x99, 0x01, 0x02, 0x23], &run(0x1000, 0x1004), &run(0x2000, 0x2004)];
    let file = File::new(untimed, TraceInfo::default())
        .with(at(1, 0), mmap("fours", 0x1000))
        .with(at(1, 0), Record::Comm { name: "new", exec: true })
        .with(at(1, 0), mmap("twos", 0x2000))
        .thread(1, &trace.concat());
    assert_eq!(file.flow(&desk), "1000 2000 2002");
    desk.run("stats p").clean();
    file.with(at(1, 0), mmap("ones", 0x2000)).save(&desk);
    desk.run("stats p").assert_fails(0, "without time only the last is known");
}

#[test]
fn without_time_a_cpu_has_a_thread_only_if_one_ran() {
    let (desk, trace) = (desk(), visits(&[(10, 0x1000)]));
    let file = two_processes(Attribute { config: 0, ..USER }, 2).cpu(0, &trace);
    assert_eq!(file.flow(&desk), "1000");
    assert_eq!(file.with(at(2, 20), Record::Switch { out: false }).flow(&desk), "missing_code");
    desk.run("stats p").assert_fails(1, "threads cannot be told apart");
}

#[test]
fn without_time_a_process_keeps_a_cpu_that_two_of_its_threads_shared() {
    let desk = desk();
    let file = File::new(
        Attribute { config: 0, ..USER },
        TraceInfo { switches: 2, per_cpu: true, ..TIMED },
    )
    .with(at(1, 0), mmap("fours", 0x1000))
    .with(at(1, 1), Record::TraceStart)
    .with(Origin { tid: 5, ..at(1, 2) }, Record::Switch { out: false })
    .with(Origin { tid: 6, cpu: 1, ..at(1, 3) }, Record::TraceStart);
    file.cpu(0, &visits(&[(10, 0x1000)])).cpu(1, &visits(&[(10, 0x1010)])).save(&desk);
    assert_eq!(flow(&desk, "p --pid 1"), "1000 1010");
}

#[test]
fn the_addresses_of_a_thread_that_migrates_come_without_a_note_for_each_cpu() {
    let (desk, on_1) = (desk(), |time| Origin { cpu: 1, ..at(1, time) });
    let file = two_processes(USER, 2)
        .with(at(1, 20), Record::Switch { out: true })
        .with(on_1(21), Record::Switch { out: false });
    file.cpu(0, &visits(&[(10, 0x1000)])).cpu(1, &visits(&[(30, 0x1010)])).save(&desk);
    let run = desk.run("insns p --tid 1 --format addr");
    assert_eq!(run.stdout, "1000\n1010\n");
    assert!(!run.stderr.contains("core"), "{run:?}");
}

#[test]
fn threads_come_in_the_order_of_their_buffers() {
    let threads = [(9, 0x1000), (5, 0x1010)].into_iter().zip(0..);
    let file = threads.fold(File::of("fours"), |file, ((tid, address), queue)| {
        let (thread, bytes) = (Origin { tid, ..at(1, 1) }, &visits(&[(10, address)]));
        file.with(thread, Record::Fork { parent: (1, 1) }).with(
            Origin { tid, ..Origin::NOBODY },
            Record::Trace { queue, offset: 0, reference: 1, bytes },
        )
    });
    assert_eq!(file.flow(&desk()), "1000 1010");
}

#[test]
fn forks_may_not_copy_mappings_without_limit() {
    let desk = desk();
    let file = (1..2100).fold(File::of("ones"), |it, n| it.with(at(1, 1), mmap("//anon", n << 16)));
    let fork = Record::Fork { parent: (1, 1) };
    (2..2100).fold(file, |it, pid| it.with(at(pid, 2), fork)).thread(1, &psb(1)).save(&desk);
    desk.run("stats p").assert_fails(1, "inherit over 4194304 mappings");
}
