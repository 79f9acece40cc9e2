//! Files that perf wrote on real hardware, and libipt's test cases with sideband.

use std::collections::BTreeMap;

use ptrail_tests::corpus::{self, parse_hex};
use serde_json::Value;

use super::*;

const KINDS: [&str; 12] =
    ["tnt", "tip", "fup", "tip.pge", "tip.pgd", "psb", "pip", "mode", "cbr", "tsc", "tma", "mtc"];

/// Each file, the bytes of CPUs 0 and 3, and its packets of each kind.
const REAL: [(&str, [usize; 2], [usize; 12]); 2] = [
    (
        "perf/perf.data.intel_pt-4.14",
        [12_240, 137_728],
        [69_516, 12_039, 149, 10, 10, 10, 441, 34, 24, 24, 24, 2_802],
    ),
    (
        "perf/perf.data.piped.intel_pt-4.14",
        [76_400, 68_192],
        [69_470, 11_878, 144, 8, 8, 10, 428, 32, 21, 21, 21, 3_050],
    ),
];

#[test]
fn real_files_give_their_packets() {
    let Some(root) = corpus::root() else { return };
    for (name, sizes, expected) in REAL {
        let path = root.join(name);
        assert!(recording(&path).streams.iter().map(|stream| stream.held()).eq(sizes));
        let packets = json_lines(&Desk::new().run_with("packets --format json", [&path]).stdout);
        let mut counts = BTreeMap::new();
        for kind in packets.iter().map(|packet| packet["kind"].as_str().unwrap()) {
            *counts.entry(if kind.starts_with("mode") { "mode" } else { kind }).or_insert(0) += 1;
        }
        assert_eq!(KINDS.map(|kind| counts[kind]), expected, "{name}");
        assert!(!counts.contains_key("error"));
    }
}

#[test]
fn their_missing_binaries_are_listed_once_each_with_a_flag() {
    let Some(root) = corpus::root() else { return };
    for (name, ..) in REAL {
        let notes = Desk::new().run_with("stats --symfs .", [root.join(name)]).stderr;
        let modules = recording(&root.join(name)).image.modules;
        assert!(modules.iter().any(|module| module.path == "/usr/bin/coreutils"));
        for module in modules {
            let is_ko = module.path.ends_with(".ko");
            let name = if is_ko { module.path.rsplit('/').next().unwrap() } else { &module.path };
            let words = notes.split([' ', ',', ';']);
            assert_eq!(words.filter(|word| word == &name).count(), 1, "{name}: {notes}");
        }
        assert!(notes.lines().all(|line| line.contains(" with --")), "{notes}");
    }
}

/// A vector as a perf.data in pipe form, with its records as they are.
fn piped(vector: &Value) -> Vec<u8> {
    let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
    let sideband = vector["sideband"].as_array().unwrap();
    let everything = Attribute { exclude_kernel: false, ..USER };
    let mut file = File::new(everything, TraceInfo { per_cpu: true, ..TIMED });
    file.0.records.extend(sideband.iter().flat_map(|stream| bytes(&stream["bytes"])));
    let mut piped = Vec::new();
    file.cpu(0, &bytes(&vector["trace"])).0.write_pipe(&mut piped).unwrap();
    // The event's `sample_type` follows the pipe's header, the record's, and three words.
    let sample_type = parse_hex(sideband[0]["sample_type"].as_str().unwrap());
    piped[48..56].copy_from_slice(&sample_type.to_le_bytes());
    piped
}

#[test]
fn the_sideband_vectors_give_their_flow() {
    let Some(root) = corpus::root() else { return };
    let mut count = 0;
    for entry in fs::read_dir(root.join("vectors/sideband")).unwrap() {
        let vector: Value =
            serde_json::from_slice(&fs::read(entry.unwrap().path()).unwrap()).unwrap();
        let (desk, name) = (Desk::new(), vector["name"].as_str().unwrap());
        let code = hex::decode(vector["image"][0]["bytes"].as_str().unwrap()).unwrap();
        desk.write(format!("{name}.bin"), code);
        desk.write("p", piped(&vector));
        // This one alone runs code that no record maps.
        let flags = if name == "pevent-warn" { "--code pevent-warn.bin@0x1000" } else { "" };
        let run = desk.run(&format!("insns p --format json {flags}"));

        // libipt's "context" is the process that it takes to be running.
        let (mut expected, mut pid) = (Vec::new(), Value::Null);
        for item in vector["flow"].as_array().unwrap() {
            match item["type"].as_str().unwrap() {
                "context" => {
                    pid = item["name"].as_str().unwrap()[4..].parse::<u32>().unwrap().into()
                }
                "insn" => expected.push([&item["ip"], &item["size"], &pid].map(Value::clone)),
                _ => {}
            }
        }
        let ours = json_lines(&run.stdout);
        let ran = ours.iter().filter(|item| item["type"] == "instruction");
        let ran: Vec<_> =
            ran.map(|item| ["ip", "length", "pid"].map(|key| item[key].clone())).collect();
        assert_eq!(ran, expected, "{name}");
        let warns = |error: &str| vector["flow"].to_string().contains(error);
        assert_eq!(run.stderr.contains("that were lost"), warns("ptse_lost"), "{name}");
        assert_eq!(run.stderr.contains("was full"), warns("ptse_trace_lost"), "{name}");
        count += 1;
    }
    assert_eq!(count, 12);
}
