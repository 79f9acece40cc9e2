//! `export --to flamegraph` and `--to perfetto`. A system check holds the latter to its schema.

use super::{crashed, flame_titles};
use crate::support::{Desk, SAMPLE, observed};

#[test]
fn a_flame_graph_counts_each_instruction_once() {
    let expected =
        ["all (19", "core 0 (11", "core 1 (8", "inner (5", "inner (8", "outer (11", "outer (8"];
    assert_eq!(flame_titles(&crashed(), "crash.ptrail"), expected);
    let all = format!("all ({}", observed().lines().count());
    assert!(flame_titles(&Desk::new(), SAMPLE).contains(&all));
}

#[test]
fn a_failure_leaves_no_file_and_flags_keep_to_their_formats() {
    let desk = Desk::new();
    for format in ["perfetto", "flamegraph"] {
        desk.run(&format!("export sample.pt --to {format} -o out")).assert_fails(1, "no code at");
    }
    desk.run("export sample.pt --to raw --tsc-mhz 1 -o out").assert_fails(2, "--tsc-mhz is for");
    desk.run("export sample.pt --to raw --fault 1 -o out").assert_fails(2, "--fault and");
    assert!(!desk.path().join("out").exists());
    desk.run(&format!("export {SAMPLE} --to perfetto -o out")).assert_fails(0, "there is no time");
}
