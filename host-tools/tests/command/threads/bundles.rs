//! LLDB's trace bundles, read and written.

use std::fs;

use ptrail::capture::Code;
use ptrail::cpu::WallClock;
use ptrail::view::{Passage, Thread};
use ptrail_capture::Pieces;
use ptrail_tests::corpus;
use ptrail_tools::input::lldb::switches;
use serde_json::{Value, json};

use super::{CODE_TWO, Packets, RAN, desk, desk_with, ran};
use crate::support::{Desk, SAMPLE, json_lines, observed, sample_file, squeezed};

/// The sample as a bundle, whose files have awkward names.
fn sample(desk: &Desk) -> Value {
    desk.write("mé trace.pt", sample_file("sample.pt"));
    desk.write("mé program", sample_file("sample.elf"));
    let module =
        json!({"systemPath": "/gone/sample.elf", "file": "mé program", "loadAddress": "0x400000"});
    json!({
        "type": "intel-pt",
        "cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4},
        "processes": [{"pid": 1, "threads": [{"tid": 2, "iptTrace": "mé trace.pt"}], "modules": [module]}],
    })
}

#[test]
fn a_description_is_read_however_it_was_saved() {
    let desk = Desk::new();
    let text = format!("\u{feff}{:#}\n", sample(&desk)).replace('\n', "\r\n");
    desk.write("trace.json", &text);
    desk.write("wide.json", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for input in [".", "trace.json", "wide.json"] {
        assert_eq!(desk.run(&format!("insns {input} --format addr")).clean(), observed());
    }
    assert!(desk.run("calls .").clean().contains("evaluate"));
}

#[test]
fn a_missing_module_is_named_once_and_can_be_supplied() {
    let desk = Desk::new();
    let mut bundle = sample(&desk);
    bundle["processes"][0]["modules"][0]["file"] = "gone".into();
    bundle["processes"] = json!([bundle["processes"][0], bundle["processes"][0]]);
    bundle["processes"][1]["pid"] = 3.into();
    desk.write("trace.json", bundle.to_string());
    let run = desk.run("stats .");
    run.assert_fails(1, "no code for /gone/sample.elf; supply it with --elf");
    assert_eq!(run.stderr.matches("/gone/sample.elf").count(), 1);
    assert_eq!(desk.run("insns . --elf sample.elf --pid 3 --format addr").clean(), observed());
}

#[test]
fn a_broken_bundle_is_refused_by_field() {
    let desk = Desk::new();
    let passage = |time| Passage { time, thread: Thread { pid: 1, tid: 2 }, out: false };
    let record = switches::write(&[passage(5)], &WallClock::TICKS);
    desk.write("twice", record.repeat(2));
    desk.write("short", &record[..20]);
    let clock = json!({"timeMult": 1, "timeShift": 0, "timeZero": 0});
    let per_cpu = |file: &str| {
        let cpus = json!([{"id": 0, "iptTrace": "sample.pt", "contextSwitchTrace": file}]);
        vec![("/cpus", cpus), ("/tscPerfZeroConversion", clock.clone()), ("/processes", json!([]))]
    };
    let module = |key, value: &str| vec![(key, Value::from(value))];
    for (changes, cause) in [
        (vec![("/type", "arm".into())], "type: unknown variant"),
        (vec![("/processes", Value::Null)], "processes: is required"),
        (vec![("/cpus", json!([]))], "tscPerfZeroConversion: is required"),
        (per_cpu("twice")[..2].into(), "processes[0].threads[0].iptTrace: cannot be given"),
        (per_cpu("twice"), "cpus[0].contextSwitchTrace: the record at offset 0x20 is no later"),
        (per_cpu("short"), "cpus[0].contextSwitchTrace: the record at offset 0x0 is cut short"),
        (per_cpu("sample.elf"), "as none of perf's does"),
        (module("/processes/0/threads/0/iptTrace", "gone"), "processes[0].threads[0].iptTrace: "),
        (module("/processes/0/threads/0/iptTrace", "/"), "no plain file"),
        (
            module("/processes/0/modules/0/loadAddress", "x"),
            "processes[0].modules[0].loadAddress: ",
        ),
        (module("/processes/0/modules/0/file", "sample.pt"), "processes[0].modules[0].file: "),
        (module("/processes/0/modules/0/uuid", "xy"), "processes[0].modules[0].uuid: "),
        (
            module("/processes/0/modules/0/uuid", "00112233-4455"),
            "uuid: ./mé program is another build",
        ),
    ] {
        let mut bundle = sample(&desk);
        for (pointer, value) in changes {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            bundle.pointer_mut(parent).unwrap()[key] = value;
        }
        desk.write("trace.json", bundle.to_string());
        desk.run("info .").assert_fails(1, cause);
    }
}

#[test]
fn an_export_reads_back_the_same() {
    let desk = desk();
    let run = desk.run("export run.ptrail --to lldb -o cpus");
    assert!(run.status == Some(0) && run.stderr.contains("only at a PSB"), "{run:?}");
    assert_eq!(ran(&desk, "cpus"), RAN);
    assert_eq!(
        desk.run("insns cpus --timestamps").clean(),
        desk.run("insns run.ptrail --timestamps").clean()
    );
    desk.run("export cpus --to ptrail -o back.ptrail").clean();
    assert_eq!(desk.run("calls back.ptrail").clean(), desk.run("calls run.ptrail").clean());

    desk.run(&format!("export {SAMPLE} --to lldb -o thread")).clean();
    assert_eq!(desk.run("insns thread").clean(), desk.run(&format!("insns {SAMPLE}")).clean());
}

#[test]
fn a_hole_stays_a_gap_in_an_export() {
    let desk = desk_with(|capture| {
        let whole = Packets::default().sync(300).enable(0x1009).tip(0x1006).disable().0;
        // The first piece ends within the TIP.
        let mut trace = Pieces::default();
        trace.append(&whole[..whole.len() - 4]);
        trace.skip_to(100, ptrail::buffer::Fault::NotCaptured);
        trace.append(&whole);
        capture.streams[0].trace = trace;
    });
    assert_eq!(desk.run("export run.ptrail --to lldb -o out").status, Some(0));
    let run = desk.run("insns out --core 0 --format addr");
    assert_eq!((&*run.stdout, run.stderr.matches("gap:").count()), ("1009\n1006\n", 1), "{run:?}");
}

#[test]
fn an_export_that_fails_leaves_nothing() {
    let desk = desk_with(|capture| {
        let scope = capture.code[0].scope;
        capture.code.push(Code { scope, from: 150, address: 0x1000, bytes: CODE_TWO, until: None });
        capture.streams[1].switches.truncate(1);
    });
    let files = || fs::read_dir(desk.path()).unwrap().count();
    let before = files();
    desk.run("export run.ptrail --to lldb -o out")
        .assert_fails(2, "two versions of the code at 0x1000");
    desk.run("export sample.pt --to lldb -o out").assert_fails(1, "no code");
    desk.run(&format!("export {SAMPLE} --to lldb -o .")).assert_fails(1, "new or empty folder");
    desk.run(&format!("export {SAMPLE} --to lldb -o -")).assert_fails(2, "is a folder");
    assert_eq!(files(), before);
}

#[test]
fn the_multi_core_sample_has_lldbs_executions_and_threads() {
    let Some(root) = corpus::root() else { return };
    let (desk, bundle) = (Desk::new(), root.join("lldb/intelpt-multi-core-trace"));
    for name in ["trace.json", "trace_with_string_numbers.json", "trace_missing_threads.json"] {
        let info = squeezed(&desk.run_with("info", [bundle.join(name)]).clean());
        assert!(info.contains(&"executions 153".into()), "{info:#?}");
    }
    // With no code, each stretch of flow is a gap that names where it began.
    let lines = json_lines(&desk.run_with("insns --format json", [&bundle]).stdout);
    let flow = lines.iter().filter(|line| line["reason"] == "missing_code");
    let flow: Vec<_> =
        flow.map(|it| format!("{} {} {}", it["core"], it["tid"], it["ip"])).collect();
    let wanted = [
        r#"45 3497497 "0x400bdb""#,
        r#"45 3497497 "0x400bdb""#,
        r#"51 1116817 "0x7ffe151f98ec""#,
        r#"51 1116817 "0x14affc8""#,
        // This begins at the stale time of the idle thread, and runs on into the next PSB.
        r#"51 3497496 "0x7ffff6fb56a8""#,
        r#"51 3497496 "0x400ba7""#,
    ];
    assert_eq!(flow, wanted);

    // Where tracing stopped there is now a branch, which the stray newline would take as a TNT.
    desk.write("loop", b"\x75\xfe");
    let run = desk.run_with("insns --core 45 --code loop@0x400bdb --format json", [&bundle]);
    let lines = json_lines(&run.stdout);
    let stop = lines.iter().rposition(|line| line["kind"] == "async_disabled").unwrap();
    assert!(lines[..stop].iter().any(|line| line["type"] == "instruction"));
    assert!(lines[stop..].iter().all(|line| line["type"] != "instruction"));
    assert_eq!(lines.last().unwrap()["skipped"], 1);
}

#[test]
fn lldbs_broken_samples_are_refused_by_field_and_the_others_open() {
    let Some(root) = corpus::root() else { return };
    let broken = [
        ("trace_bad", "processes[0]: "),
        ("trace_bad2", "cpuInfo.family: "),
        ("trace_bad3", "processes[1]: missing field `pid`"),
        ("trace_bad4", "cpuInfo: missing field `family`"),
        ("trace_bad5", "processes[1]: missing field `pid`"),
        ("trace_wrong_cpu", "cpuInfo.family: "),
        ("trace_kernel_with_process", "processes: "),
        ("trace_kernel_wo_cpus", "cpus: "),
    ];
    let (desk, mut refused) = (Desk::new(), 0);
    let folders = fs::read_dir(root.join("lldb")).unwrap().flatten();
    let files = folders.filter_map(|folder| fs::read_dir(folder.path()).ok()).flatten().flatten();
    for path in
        files.map(|file| file.path()).filter(|path| path.extension() == Some("json".as_ref()))
    {
        let run = desk.run_with("info", [&path]);
        match broken.iter().find(|(name, _)| path.file_stem() == Some(name.as_ref())) {
            Some((_, field)) => {
                run.assert_fails(1, field);
                refused += 1;
            }
            None => assert!(run.clean().contains("LLDB trace bundle")),
        }
    }
    assert_eq!(refused, broken.len());
}
