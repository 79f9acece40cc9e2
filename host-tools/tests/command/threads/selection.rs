//! The flags that choose a part of the flow.

use super::{RAN, desk, ran};
use crate::support::{Desk, SAMPLE, observed};

#[test]
fn flags_choose_threads_cpus_and_times() {
    let desk = desk();
    for (flags, wanted) in [
        // A thread's instructions come in order of time, whatever their CPU.
        ("--tid 11", &[2, 3, 4, 0, 1][..]),
        ("--pid 20", &[5, 6]),
        ("--core 1", &[2, 3, 4, 5, 6]),
        ("--core 0 --tid 11", &[0, 1]),
        ("--time 101-300", &[0, 1, 5, 6]),
        ("--time -199", &[2, 3, 4]),
        ("--time 0x12c-", &[0, 1]),
        ("--time 1.0000001,1.000000149", &[5, 6]),
        ("--time 1.000000101,", &[0, 1]),
        ("--time 0.5,1.00000005", &[2, 3, 4]),
        ("--tid 11 --skip 1 --count 3", &[3, 4, 0]),
    ] {
        let wanted: Vec<_> = wanted.iter().map(|&place| RAN[place]).collect();
        assert_eq!(ran(&desk, &format!("run.ptrail {flags}")), wanted, "{flags}");
    }
    for command in ["calls", "tail", "stats", "branches"] {
        for flags in ["--tid 21", "--time 200-299"] {
            let text = desk.run(&format!("{command} run.ptrail {flags}")).clean();
            assert!(text.contains("thread 21") && !text.contains("thread 11"), "{command}: {text}");
        }
    }
}

#[test]
fn skip_and_count_cut_at_any_instruction() {
    let (desk, observed) = (Desk::new(), observed());
    let branches =
        |flags: String| desk.run(&format!("branches {SAMPLE} --format addr {flags}")).clean();
    for skip in 1..20 {
        let text =
            desk.run(&format!("insns {SAMPLE} --format addr --skip {skip} --count 7")).clean();
        assert!(text.lines().eq(observed.lines().skip(skip).take(7)), "{skip}");
        let halves = branches(format!("--count {skip}")) + &branches(format!("--skip {skip}"));
        assert_eq!(halves, branches(String::new()), "{skip}");
    }
}

#[test]
fn a_choice_that_cannot_be_met_is_refused() {
    let desk = desk();
    for (arguments, status, cause) in [
        ("insns run.ptrail --tid 5", 2, "no trace of thread 5; it names core 0, core 1, thread 11"),
        ("insns run.ptrail --pid 5", 2, "it names process 10, process 20"),
        ("insns run.ptrail --tid 21 --core 0", 2, "no trace of thread 21 of core 0"),
        ("insns run.ptrail --time 400-", 1, "none that the flags select"),
        ("calls run.ptrail --time 400-", 1, "none that the flags select"),
        ("insns run.ptrail --skip 7", 1, "none that the flags select"),
        ("insns run.ptrail --time 9-1", 2, "ends before it begins"),
        ("insns run.ptrail --time 1.0000000001,", 2, "up to nine places"),
        ("insns sample.pt --time 1,2", 2, "no wall clock"),
        ("calls run.ptrail --count 1", 2, "do not apply to calls"),
        ("packets run.ptrail --tid 11", 2, "whole traces"),
        ("export run.ptrail --tid 11 --to ptrail -o out", 2, "whole traces"),
    ] {
        desk.run(arguments).assert_fails(status, cause);
    }
}
