//! The sample in `examples/sample` decodes to what was seen to run.

use serde_json::json;

use crate::support::{Desk, SAMPLE, json_lines, observed, sample_file, squeezed};

#[test]
fn its_addresses_are_the_observed_ones() {
    assert_eq!(Desk::new().run(&format!("insns {SAMPLE} --format addr")).clean(), observed());
}

#[test]
fn text_has_symbols_disassembly_and_events() {
    let lines = squeezed(&Desk::new().run(&format!("insns {SAMPLE}")).clean());
    let start = [
        "[enabled ip=0x400146 <_start>]",
        "400146 _start sub rsp, 8",
        "40014a _start+0x4 mov edi, 0x40015e",
        "40014f _start+0x9 call 0x4000d5 <evaluate>",
    ];
    assert_eq!(lines[..4], start);
    assert_eq!(lines[110..], ["40015c _start+0x16 syscall", "[disabled]"]);
}

#[test]
fn json_has_the_same_instructions() {
    let lines = json_lines(&Desk::new().run(&format!("insns {SAMPLE} --format json")).clean());
    let ran: Vec<_> = lines.iter().filter(|line| line["type"] == "instruction").collect();
    let addresses = ran.iter().map(|line| &line["ip"].as_str().unwrap()[2..]);
    assert!(addresses.eq(observed().lines()));
    let call = json!({
        "type": "instruction", "ip": "0x40014f", "length": 5, "class": "call",
        "text": "call 0x4000d5", "symbol": "_start", "symbol_offset": 9,
    });
    assert_eq!(*ran[2], call);
}

#[test]
fn branches_follow_the_source() {
    let desk = Desk::new();
    let lines = json_lines(&desk.run(&format!("branches {SAMPLE} --format json")).clean());
    let calls = lines.iter().filter(|line| line["to_offset"] == 0);
    let callees: Vec<_> = calls.map(|line| line["to_symbol"].as_str().unwrap()).collect();
    assert_eq!(callees, ["evaluate", "apply", "add", "apply", "multiply"]);

    let text = squeezed(&desk.run(&format!("branches {SAMPLE}")).clean());
    assert_eq!(text[7], "4000ce apply+0x11 indirect_call -> 4000b0 <add>");

    let pairs = desk.run(&format!("branches {SAMPLE} --format addr")).clean();
    assert!(pairs.starts_with("40014f 4000d5\n") && pairs.ends_with("\n40015c\n"), "{pairs}");
    assert_eq!(pairs.lines().count(), 18);
}

#[test]
fn stats_count_them() {
    let desk = Desk::new();
    let expected = json!({
        "bytes": 39, "instructions": 110, "blocks": 26, "taken_branches": 18, "events": 5,
        "events_by_kind": {"core_ratio": 1, "disabled": 1, "enabled": 1, "mode": 1, "sync": 1},
        "gaps": 0, "gaps_by_reason": {}, "skipped_bytes": 0, "time": null,
    });
    assert_eq!(json_lines(&desk.run(&format!("stats {SAMPLE} --format json")).clean()), [expected]);
    let text = squeezed(&desk.run(&format!("stats {SAMPLE}")).clean());
    assert_eq!(text[..4], ["bytes 39", "instructions 110", "blocks 26", "taken branches 18"]);
}

#[test]
fn packets_need_no_code_and_have_whole_addresses() {
    let desk = Desk::new();
    let text = squeezed(&desk.run("packets sample.pt").clean());
    let middle =
        ["18 tip.pge ip=0x400146 bytes=4", "1d tnt outcomes=NNNNNT", "1e tip ip=0x4000b0 bytes=2"];
    assert_eq!(text[4..7], middle);
    let lines = json_lines(&desk.run("packets sample.pt --format json").clean());
    let tip = json!({"type": "packet", "offset": 30, "kind": "tip", "ip": "0x4000b0", "bytes": 2});
    assert_eq!((lines.len(), &lines[6]), (text.len(), &tip));
}

#[test]
fn the_crash_log_names_the_guilty_function() {
    let desk = Desk::new();
    let log = sample_file("crash.log");
    desk.write("crash.log", &log);
    assert_eq!(desk.run("verify crash.log").status, Some(0));

    let run = desk.run("tail crash.log --core 1 -n 6");
    assert_eq!(run.status, Some(0));
    let end = [
        "0 call 0xffffffffc020109d parse_packet+0x2d -> 0xffffffffc0201030 copy_words",
        "0 branch 0xffffffffc020104b copy_words+0x1b -> 0xffffffffc0201038 copy_words+0x8",
        "0 loop the last entry ran 31 times",
        "0 return 0xffffffffc020104d copy_words+0x1d -> 0xffffffffc02010a2 parse_packet+0x32",
        "0 return 0xffffffffc02010aa parse_packet+0x3a -> 0x0",
        "0 FAULT 0x0 (not completed: no code there) -> 0xffffffff81e01280",
        "no code at the last address: the return at 0xffffffffc02010aa parse_packet+0x3a led there",
    ];
    let lines = squeezed(&run.stdout);
    assert_eq!(lines[lines.len() - end.len()..], end);
    // The dying kernel printed the same.
    let printed = squeezed(&String::from_utf8(log).unwrap()).join("\n");
    assert!(end.iter().all(|line| printed.contains(line)));
}

#[test]
fn one_entry_is_counted_in_the_singular() {
    assert!(
        Desk::new().run(&format!("tail {SAMPLE} -n 1")).clean().contains("tail: 1 entry, oldest")
    );
}
