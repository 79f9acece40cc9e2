//! Captures in console logs as they are really saved.

use ptrail::capture::{Form, Record};
use ptrail_capture::Log;

use super::{case, listed, written};
use crate::support::Desk;

const BOOT: &str = "\
SeaBIOS (version 1.16.2)\x1bc\x1b[?7l\x1b[2J
[    0.000000] Linux version 6.12.0 #1 SMP PREEMPT_DYNAMIC
[    0.000000] Command line: console=ttyS0 oops=panic panic=-1
[    0.000000] BIOS-e820: [mem 0x0000000000000000-0x000000000009fbff] usable
[    0.412907] smp: Brought up 1 node, 2 CPUs
[\x1b[0;32m  OK  \x1b[0m] Started \x1b[0;1;39mJournal Service\x1b[0m.
[    2.104433] ptrail: tracing 2 CPUs
[    3.771290] BUG: kernel NULL pointer dereference, address: 0000000000000000
";

/// The lines of a dump, and the addresses that it must give.
fn dump(seed: u64, id: u32) -> (String, String) {
    let case = case(seed);
    let lines = written(&case.capture(), Form::Console { dump: id });
    (String::from_utf8(lines).unwrap(), listed(&case.recording.addresses()))
}

fn each_line(lines: &str, change: impl Fn(usize, &str) -> String) -> String {
    lines.lines().enumerate().map(|(number, line)| change(number, line)).collect()
}

fn booted(lines: &str) -> String {
    BOOT.to_owned()
        + &each_line(lines, |number, line| {
            let other =
                if number % 7 == 3 { "[    3.9] rcu: INFO: detected stalls\r\n" } else { "" };
            format!("[    3.{number:06}] {line}\r\n{other}")
        })
}

#[test]
fn every_way_of_saving_gives_the_same_flow() {
    let (desk, (lines, truth)) = (Desk::new(), dump(1, 1));
    let each =
        |change: &dyn Fn(&str) -> String| each_line(&lines, |_, line| change(line)).into_bytes();
    let utf16 =
        format!("\u{feff}{}", booted(&lines)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, log) in [
        ("bare", lines.clone().into_bytes()),
        ("boot", booted(&lines).into_bytes()),
        ("journal", each(&|line| format!("Jan 02 10:11:12 box kernel: {line}\n"))),
        ("kmsg", each(&|line| format!("<0>0,4711,3771290,-;{line}\n"))),
        ("CR", each(&|line| format!("{line}\r"))),
        (
            "colour",
            each(&|line| {
                format!(
                    "\x1b[32m[ 3.7] \x1b[33m{}\x1b[0m\x1b[1m{}\x1b[0m\n",
                    &line[..8],
                    &line[8..]
                )
            }),
        ),
        ("byte-order mark", format!("\u{feff}{lines}").into_bytes()),
        ("UTF-16", utf16),
        ("no last line feed", lines.trim_end().into()),
        ("each line twice", each(&|line| format!("{line}\n{line}\n"))),
        ("replayed by dmesg", booted(&lines).repeat(2).into_bytes()),
        ("run together", each(&|line| format!("login: {line}eth0: link up "))),
        ("noise", [&b"\xff\xfd\0\x1b]0;title\n"[..], lines.as_bytes(), b"\xc3"].concat()),
    ] {
        let run = desk.run_on("insns --format addr", &log);
        assert_eq!(
            run.stderr, "ptrail: this trace is emulated: software wrote it, and no processor\n",
            "{name}"
        );
        assert!(run.output() == truth, "{name}");
        assert_eq!(desk.run("verify input").status, Some(0), "{name}");
    }
}

#[test]
fn a_log_that_is_cut_short_replays_its_newest_part() {
    let (desk, case) = (Desk::new(), case(1));
    let (log, truth) = (booted(&dump(1, 1).0), case.recording.addresses());
    let mut kept = 0;
    for fifths in 1..5 {
        let log = &log.as_bytes()[..log.len() * fifths / 5];
        let file = Log::scan(log).dumps[0].to_file();
        let oldest = ptrail_capture::Loaded::read(&file).unwrap().digests[0].start;
        let newest = &truth[case.recording.count_before(oldest)..];
        assert!(newest.len() > std::mem::replace(&mut kept, newest.len()));

        let run = desk.run_on("insns --format addr", log);
        assert!(
            run.stderr.contains("cut off") && run.stderr.contains("gap: the capture lacks"),
            "{}",
            run.stderr
        );
        assert!(run.output().ends_with(&listed(newest)));
        desk.run("verify input").assert_fails(1, "cut off");
    }
}

#[test]
fn a_damaged_line_is_named_and_costs_only_its_stretch() {
    let (desk, case, (lines, truth)) = (Desk::new(), case(1), dump(1, 1));
    let file = Log::scan(lines.as_bytes()).dumps[0].to_file();
    let digests = ptrail_capture::Loaded::read(&file).unwrap().digests;
    let stretch = digests[digests.len() / 2];
    let number = ptrail::capture::Reader::new(&file).unwrap().position(|frame| {
        matches!(Record::parse(frame.unwrap().body), Some(Record::Trace(trace)) if trace.offset == stretch.start + 88)
    });
    let (number, tag) = (number.unwrap(), format!(":{}:", number.unwrap()));
    let line = lines.lines().position(|line| line.contains(&tag)).unwrap();

    let broken = each_line(&lines, |at, text| match at == line {
        true => format!("{}watchdog: BUG{}\n", &text[..30], &text[30..]),
        false => format!("{text}\n"),
    });
    let run = desk.run_on("insns --format addr", &broken);
    let blame = format!("line {} of the log is damaged; record {number} is missing", line + 1);
    assert!(
        run.stderr.contains(&blame) && run.stderr.matches("gap:").count() == 1,
        "{}",
        run.stderr
    );
    let addresses = case.recording.addresses();
    let [before, after] = [stretch.start, stretch.end].map(|at| case.recording.count_before(at));
    let flow = run.output();
    assert!(
        flow.starts_with(&listed(&addresses[..before]))
            && flow.ends_with(&listed(&addresses[after..]))
    );
    assert!(flow.len() < truth.len());
    desk.run("verify input").assert_fails(1, &blame);

    // A second copy of the dump makes up for it.
    assert!(desk.run_on("insns --format addr", broken + &lines).output() == truth);
}

#[test]
fn the_newest_dump_is_the_default_and_the_others_can_be_chosen() {
    let desk = Desk::new();
    // Two boots can pick the same identifier.
    let dumps = [dump(1, 7), dump(2, 7), dump(3, 8)];
    desk.write("log", dumps.iter().map(|(lines, _)| booted(lines)).collect::<String>());
    let newest = desk.run("insns --format addr log");
    assert!(newest.stderr.contains("the log has 3 dumps, at lines 9, "), "{}", newest.stderr);
    assert!(newest.output() == dumps[2].1);
    for (number, (_, truth)) in (1..).zip(&dumps) {
        assert!(desk.run(&format!("insns --format addr log --dump {number}")).output() == *truth);
    }
    assert_eq!(desk.run("info log").clean().matches("\ndump ").count(), 3);
    desk.run("stats log --dump 4").assert_fails(2, "there is no dump 4; the input has 3");
}

#[test]
fn a_log_of_nothing_but_cut_lines_says_so() {
    let cut = each_line(&dump(1, 1).0, |_, line| format!("{}\n", &line[..24]));
    Desk::new()
        .run_on("insns", cut)
        .assert_fails(1, "every line of the capture in this log is cut");
}
