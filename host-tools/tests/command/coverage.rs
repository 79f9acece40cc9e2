//! `ptrail coverage`.

use std::collections::BTreeMap;

use ptrail::cpu::Mode;
use ptrail::view::Bitmap;
use ptrail_tests::corpus::parse_hex;
use ptrail_tests::generator::{Recipe, seeds};
use ptrail_tracer::Habit;

use crate::support::{Desk, LOOP, SAMPLE, json_lines, loop_trace, squeezed};

const LOOPED: &str = "coverage loop.pt --code loop.bin@0x1000";

fn desk(laps: u64) -> Desk {
    let desk = Desk::new();
    desk.write("loop.pt", loop_trace(0x1000, Mode::Bits64, laps));
    desk.write("loop.bin", LOOP);
    desk
}

#[test]
fn a_loop_has_two_edges_in_each_format() {
    let desk = desk(300);
    desk.write("loop.map", "0000000000001000 T lap\n");
    let text = desk.run(&format!("{LOOPED} --symbols loop.map")).clean();
    assert_eq!(
        squeezed(&text),
        ["299 1001 <lap+0x1> -> 1000 <lap>", "1 1001 <lap+0x1> -> 1003 <lap+0x3>"]
    );

    let json = desk.run(&format!("{LOOPED} --format json --skip 100 --count 20")).clean();
    let edge = r#"{"type":"edge","from":"0x1001","to":"0x1000","hits":10}"#;
    assert_eq!(json, format!("{edge}\n{}\n", r#"{"type":"summary","edges":1,"hits":10,"gaps":0}"#));

    let mut expected = vec![0; 1000];
    let [back, on] = [0x1000, 0x1003].map(|to| Bitmap::new(&mut expected).index(0x1001, to));
    (expected[back], expected[on]) = (255, 1);
    let mut command = desk.command(&format!("{LOOPED} --format bitmap --map-size 1000"));
    assert_eq!(command.output().unwrap().stdout, expected);
}

#[test]
fn the_edges_are_those_that_were_taken() {
    for seed in seeds(8) {
        let mut recipe = Recipe { filtered: false, stopped: false, ..Recipe::new(seed) };
        recipe.style.levels = ptrail_tracer::Levels::All;
        // Without compressed returns the core's memo counts.
        recipe.style.return_compression = [Habit::Never, Habit::Always][seed as usize % 2];
        let (case, desk, mut expected) = (recipe.build(), Desk::new(), BTreeMap::new());
        for ran in case.recording.flow.iter().filter(|it| it.instruction.class.needs_trace()) {
            *expected.entry((ran.instruction.address, ran.next)).or_insert(0) += 1;
        }
        case.capture().save(&desk.path().join("run")).unwrap();
        let lines = json_lines(&desk.run("coverage run --format json --piece-size 500").stdout);
        let edges = lines.iter().filter(|line| line["type"] == "edge").map(|line| {
            let [from, to] = ["from", "to"].map(|end| parse_hex(line[end].as_str().unwrap()));
            ((from, to), line["hits"].as_u64().unwrap())
        });
        assert_eq!(edges.collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn gaps_are_reported_and_wrong_usage_is_refused() {
    let (desk, trace) = (desk(1), loop_trace(0x1000, Mode::Bits64, 9));
    desk.write("loop.pt", [trace.clone(), loop_trace(0x5000, Mode::Bits64, 9), trace].concat());
    for flag in ["", "--no-return-compression"] {
        let run = desk.run(&format!("{LOOPED} --format json {flag}"));
        assert_eq!(
            run.stdout.lines().last(),
            Some(r#"{"type":"summary","edges":2,"hits":18,"gaps":1}"#)
        );
        run.assert_fails(0, "leave out what ran in 1 gap;");
    }
    desk.run("coverage loop.pt").assert_fails(1, "no code at 0x1000");
    desk.run(&format!("{LOOPED} --format lcov")).assert_fails(2, "built with -g");
    desk.run(&format!("coverage {SAMPLE} --map-size 8"))
        .assert_fails(2, "only for --format bitmap");
    desk.run(&format!("{LOOPED} --format bitmap --map-size 0")).assert_fails(2, "from 1 to");
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn lcov_has_the_counts_that_the_source_states() {
    let program =
        ptrail_tests::program::Program::build("counted.c", &["-g", "-O0", "-static", "-nostdlib"]);
    let source = include_str!("../../../tests/programs/counted.c").lines().zip(1..);
    let stated = source
        .filter_map(|(text, line)| Some((line, text.rsplit_once("// ")?.1.parse::<u64>().ok()?)));
    let stated: Vec<_> = stated.map(|(line, count)| format!("DA:{line},{count}")).collect();
    assert_eq!(stated.len(), 11);
    let others = ["FNDA:10,odd", "FNDA:0,never", "FN:11,main", "BRDA:16,0,0,1", "BRDA:16,0,1,9"];
    for format in ["--psb-period 16", "--bts"] {
        let desk = Desk::new();
        let record = format!("record --backend software -o run {format} --");
        assert_eq!(desk.run_with(&record, [&program.path]).status, Some(0));
        let lcov = |jobs| {
            desk.run_with(&format!("coverage run --format lcov {jobs} --elf"), [&program.path])
                .stdout
        };
        let all = lcov("--jobs 1");
        assert_eq!(all, lcov("--jobs 3 --piece-size 1"));
        let own = all.split("end_of_record").find(|record| record.contains("counted.c\n")).unwrap();
        for line in stated.iter().map(String::as_str).chain(others) {
            assert!(own.lines().any(|it| it == line), "{line} in {own}");
        }
    }
}
