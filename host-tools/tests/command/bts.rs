//! Every command on BTS.

use crate::support::{Desk, SAMPLE, json_lines, observed, sample_file, squeezed};

const RAW: &str = "sample.bts --bts 64 --elf sample.elf";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("sample.bts", sample_file("sample.bts"));
    desk
}

#[test]
fn the_sample_tells_what_it_does_as_pt() {
    let desk = desk();
    assert_eq!(desk.run(&format!("insns {RAW} --format addr")).clean(), observed());
    for command in ["branches", "calls", "tail"] {
        // Only BTS says where in the kernel the last system call went.
        let [bts, pt] = [RAW, SAMPLE].map(|input| {
            let mut lines = squeezed(&desk.run(&format!("{command} {input}")).clean());
            lines.retain(|line| {
                !["far call", "far_call", "disabled", "tracing off"]
                    .iter()
                    .any(|it| line.contains(it))
            });
            lines
        });
        assert!(pt.len() > 1);
        assert_eq!(bts, pt, "{command}");
    }
    assert!(desk.run(&format!("export {RAW} --to flamegraph -o -")).clean().contains("multiply"));
    let stats = &json_lines(&desk.run(&format!("stats {RAW} --format json")).clean())[0];
    assert_eq!([&stats["instructions"], &stats["taken_branches"], &stats["gaps"]], [110, 18, 0]);
    assert_eq!(squeezed(&desk.run(&format!("info {RAW}")).clean())[0], "format 64-bit BTS");
}

#[test]
fn records_are_listed_without_code() {
    let desk = Desk::new();
    desk.write("narrow.bts", [1, 2, 0x10, 0, 0, 0, 3, 4, 0].map(u32::to_le_bytes).as_flattened());
    let lines = squeezed(&desk.run("packets narrow.bts --bts 32").clean());
    assert_eq!(lines, ["0 bts from=0x1 to=0x2 predicted", "18 bts from=0x3 to=0x4"]);
}

#[test]
fn a_ring_is_read_from_its_write_position() {
    let (desk, mut ring) = (desk(), sample_file("sample.bts"));
    ring.rotate_right(48);
    desk.write("sample.bts", [&ring[..], &[0; 8]].concat());
    let run = desk.run(&format!("insns {RAW} --write-position 48 --format addr"));
    assert_eq!(run.stdout, observed());
    desk.run(&format!("insns {RAW} --write-position 50")).assert_fails(2, "not at a record");
}

#[test]
fn a_capture_has_the_code_and_verifies() {
    let desk = desk();
    desk.write("sample.bts", sample_file("sample.bts").repeat(100));
    for to in ["ptrail", "console"] {
        desk.run(&format!("export {RAW} --to {to} -o {to}")).clean();
        let report = desk.run(&format!("verify {to}")).clean();
        assert!(
            report.contains("digest: 12; instructions that agree with iced-x86: 11000"),
            "{report}"
        );
        assert_eq!(desk.run(&format!("insns {to} --format addr")).clean(), observed().repeat(100));
        assert!(desk.run(&format!("tail {to}")).clean().contains("evaluate+0x70"));
    }
    desk.run("export ptrail --to raw -o again.bts").clean();
    assert_eq!(
        desk.run("packets again.bts --bts 64").clean(),
        desk.run("packets sample.bts --bts 64").clean()
    );
    desk.run("insns ptrail --bts 32").assert_fails(2, "holds 64-bit BTS");

    desk.run(&format!("export {RAW} --to ptrail --limit 14000 -o short"));
    assert!(desk.run("verify short").clean().contains("the size limit left out"));
    let newest = desk.run("insns short --format addr").stdout;
    assert!(newest.len() > 20 * observed().len() && observed().repeat(100).ends_with(&newest));
}

#[test]
fn what_is_no_bts_is_named() {
    let desk = desk();
    desk.write("zeros", [0; 480]);
    desk.run("insns zeros --bts 64").assert_fails(1, "no BTS record");
    desk.run("insns sample.bts --bts 64").assert_fails(1, "no code at 0x400146");
    desk.run("insns sample.bts --elf sample.elf").assert_fails(1, "--bts");
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_recorded_crash_has_its_culprit() {
    let (desk, program) = (Desk::new(), ptrail_tests::program::Program::with_libc("crash.c"));
    desk.run_with("record --backend software --bts --ring 9600 -o run.ptrail", [&program.path]);
    assert!(desk.run("verify run.ptrail").clean().ends_with("verified\n"));
    let tail = desk.run("tail run.ptrail").stdout;
    assert!(
        tail.lines().any(|line| line.contains("guilty") && line.contains("led there")),
        "{tail}"
    );
}
