//! libipt's public test suite: the same packets, events, instructions, errors and times.

mod decode;
mod differences;
mod schema;
mod vector;

use ptrail::cpu::Errata;
use ptrail::event::Clock;
use ptrail::packet::Packet;
use ptrail_tests::corpus::parse_hex;
use serde_json::{Value, json};

use schema::hex;
use vector::{Vector, text};

/// Leaves out of libipt's list what describes its API and not the trace, and what the vectors'
/// README calls peculiar to it.
fn essence(items: Vec<Value>) -> Vec<Value> {
    let mut kept = Vec::new();
    for mut item in items {
        let in_trace =
            !matches!(item["error"].as_str(), None | Some("pte_nomap" | "pte_bad_query"));
        let read_ahead = !item["during"].is_null();
        let stated = item["status_update"] == true;
        if item["type"] == "end" || item["type"] == "resync" || item["during"] == "resync" {
            continue;
        }
        item.as_object_mut().unwrap().retain(|key, value| match key.as_str() {
            "ip_suppressed" | "lost_mtc" | "lost_cyc" | "truncated" | "during" => false,
            "offset" => !read_ahead,
            "resumed" => !stated,
            "ip" if in_trace => false,
            _ => !value.is_null(),
        });
        let Some(copies) = item.as_object_mut().unwrap().remove("repeat") else {
            kept.push(item);
            continue;
        };
        let (start, size) = (parse_hex(text(&item["ip"])), item["size"].as_u64().unwrap());
        let copy = |index| schema::merge(item.clone(), json!({"ip": hex(start + index * size)}));
        kept.extend((0..copies.as_u64().unwrap()).map(copy));
    }
    kept
}

/// Compares one list of every vector, and reports all that differ.
fn compare(list: &str, decode: impl Fn(&Vector) -> Vec<Value>) {
    let mut report = String::new();
    for vector in Vector::all() {
        let ours = essence(decode(&vector));
        let theirs = essence(differences::expected(&vector, list));
        let length = ours.len().max(theirs.len());
        if let Some(at) = (0..length).find(|at| ours.get(*at) != theirs.get(*at)) {
            let (ours, theirs) = (json!(ours.get(at)), json!(theirs.get(at)));
            report += &format!("{}[{at}]:\n  ours   {ours}\n  libipt {theirs}\n", vector.name);
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn packets() {
    compare("packets", decode::packets);
}

#[test]
fn events() {
    compare("events", decode::events);
}

#[test]
fn instructions_events_and_errors() {
    compare("flow", |vector| decode::flow(vector).0);
}

#[test]
fn blocks_end_on_calls_and_jumps_when_asked() {
    for vector in Vector::all() {
        let mut theirs = vector.list("blocks_end_on");
        theirs.retain(|item| item["type"] == "block");
        assert_eq!(!theirs.is_empty(), vector.config.end_on_call || vector.config.end_on_jump);
        if !theirs.is_empty() {
            let theirs = theirs.iter().map(|b| json!([b["ip"], b["end_ip"], b["ninsn"]]));
            let ours = decode::flow(&vector).1;
            let ours = ours.iter().map(|b| json!([hex(b.ip), hex(b.last_ip), b.count]));
            assert_eq!(ours.collect::<Value>(), theirs.collect::<Value>(), "{}", vector.name);
        }
    }
}

#[test]
fn each_model_has_libipts_errata() {
    for vector in Vector::all() {
        let named = |name: &Value| Errata::from_name(&text(name).to_uppercase()).unwrap();
        let theirs: Errata = vector.list("errata").iter().map(named).collect();
        // That one is known from perf alone.
        assert_eq!(
            vector.config.events.errata - Errata::FUP_WITH_NEXT_IP,
            theirs,
            "{}",
            vector.name
        );
    }
}

/// The offset and the time of each line of `ptdump --time` that has one.
fn dumped_times(dump: &Value) -> Vec<(u64, u64)> {
    let mut time = 0;
    let lines = dump["expected"].as_array().unwrap().iter().map(text);
    let timed = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [offset, _, .., "tsc", value] => {
            time = match value.split_at(1) {
                ("+", step) => time + parse_hex(step),
                ("-", step) => time - parse_hex(step),
                _ => parse_hex(value),
            };
            Some((parse_hex(offset), time))
        }
        _ => None,
    };
    lines.filter_map(timed).collect()
}

#[test]
fn times_of_ptdump() {
    for vector in Vector::all() {
        let dump = &vector.json["ptdump"];
        let has = |flag: &str| dump["args"].as_array().unwrap().contains(&flag.into());
        if !has("--time") {
            continue;
        }
        let mut clock = Clock::new(&vector.config.events);
        let mut ours = Vec::new();
        for at in decode::located(&vector) {
            use Packet::{Cyc, Mtc, Tma, Tsc};
            let packet = at.packet.unwrap();
            if has("--no-cyc") && matches!(packet, Cyc(_)) {
                continue;
            }
            clock.update(&packet);
            if matches!(packet, Tsc(_) | Tma { .. } | Mtc(_) | Cyc(_)) {
                ours.push((at.offset, clock.ticks()));
            }
        }
        assert!(!ours.is_empty());
        assert_eq!(ours, differences::times(&vector, dumped_times(dump)), "{}", vector.name);
    }
}
