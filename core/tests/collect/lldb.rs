//! The `jLLDBTrace*` packets, with serde_json as the client.

use fastrand::Rng;
use ptrail::collect::lldb::{Errors, answer};
use ptrail::collect::{Backend, Collector, Settings, Target};
use ptrail::cpu::WallClock;
use ptrail::view::{Switch, Thread};
use serde_json::{Value, json};

use crate::fake::Fake;

/// From LLDB's own sample: 2 GHz, with a zero that fits no signed number.
const CLOCK: WallClock = WallClock::new(31, 1_076_264_588, 18_433_473_881_008_870_804);

fn stub() -> Collector<Fake, 4> {
    let trace = vec![(0..=255).collect(), b"}}#".to_vec()];
    Collector::new(Fake {
        threads: vec![7, 8],
        cpus: 2,
        clock: Some(CLOCK),
        trace,
        ..Fake::default()
    })
}

fn raw(stub: &mut Collector<impl Backend, 4>, packet: &[u8], errors: Errors) -> Option<Vec<u8>> {
    let mut reply = Vec::new();
    let answered = answer(stub, packet, errors, &mut |bytes| reply.extend(bytes));
    assert!(!reply.iter().any(|byte| b"#$*".contains(byte)) && (answered || reply.is_empty()));
    answered.then_some(reply)
}

/// Sends a request as LLDB does, and gives the reply without its escapes, or the error's text.
pub fn ask(
    stub: &mut Collector<impl Backend, 4>,
    name: &str,
    mut request: Value,
) -> Result<Vec<u8>, String> {
    request.as_object_mut().unwrap().entry("type").or_insert("intel-pt".into());
    let packet = format!("jLLDBTrace{name}:{request}]");
    let reply = raw(stub, packet.as_bytes(), Errors::Strings).unwrap();
    if let [b'E', _, _, b';', hex @ ..] = &reply[..] {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        return Err(String::from_utf8(hex.chunks(2).map(byte).collect()).unwrap());
    }
    let mut bytes = reply.into_iter();
    let next = || bytes.next().map(|it| if it == b'}' { bytes.next().unwrap() ^ 0x20 } else { it });
    Ok(std::iter::from_fn(next).collect())
}

fn state(stub: &mut Collector<Fake, 4>) -> Value {
    serde_json::from_slice(&ask(stub, "GetState", json!({})).unwrap()).unwrap()
}

/// LLDB's defaults, with these changes.
pub fn start(changes: Value) -> Value {
    let mut request = json!({
        "disableCgroupTracing": null, "enableTsc": false, "iptTraceSize": 4096,
        "perCpuTracing": null, "processBufferSizeLimit": null, "psbPeriod": null, "tids": null,
    });
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

#[test]
fn a_thread_is_started_read_and_stopped() {
    let stub = &mut stub();
    assert_eq!(
        raw(stub, b"jLLDBTraceSupported", Errors::Numbers).unwrap(),
        br#"{"name":"intel-pt","description":"Intel Processor Trace"}]"#
    );
    let request = start(json!({"tids": [8], "psbPeriod": 3, "enableTsc": true, "later": "a\"}"}));
    assert_eq!(ask(stub, "Start", request).unwrap(), b"OK");
    let settings = Settings { size: Some(4096), tsc: true, psb_period: Some(3), cgroup: true };
    assert_eq!(stub.backend().open[&Target::Thread(8)], (settings, false));

    let info = ask(stub, "GetBinaryData", json!({"kind": "procfsCpuInfo"})).unwrap();
    assert_eq!(info, b"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 85\nstepping\t: 4\n");
    let expected = json!({
        "tracedThreads": [{"tid": 8, "binaryData": [{"kind": "iptTrace", "size": 259}]}],
        "processBinaryData": [{"kind": "procfsCpuInfo", "size": info.len()}],
        "tscPerfZeroConversion":
            {"timeMult": 1_076_264_588, "timeShift": 31, "timeZero": "18433473881008870804"},
        "usingCgroupFiltering": false,
    });
    assert_eq!(state(stub), expected);
    let trace = ask(stub, "GetBinaryData", json!({"kind": "iptTrace", "tid": 8, "cpuId": null}));
    assert_eq!(trace.unwrap(), stub.backend().trace.concat());

    assert_eq!(ask(stub, "Stop", json!({"tids": [7, 8]})).unwrap_err(), "thread 7 is not traced");
    assert_eq!(state(stub)["tracedThreads"], json!([]));
}

#[test]
fn cpus_come_with_switches_whose_times_strictly_increase() {
    let stub = &mut stub();
    let [first, second] = [7, 8].map(|tid| Some(Thread { pid: 7, tid }));
    let start_time = 1 << 55;
    let switches = [(0, first), (1, second), (1000, None), (2000, first)];
    stub.backend_mut().switches =
        switches.map(|(time, thread)| Switch { time: start_time + time, thread }).into();
    ask(stub, "Start", start(json!({"perCpuTracing": true}))).unwrap();

    let state = state(stub);
    let data =
        json!([{"kind": "iptTrace", "size": 259}, {"kind": "perfContextSwitchTrace", "size": 160}]);
    assert_eq!(
        state["cpus"],
        json!([{"id": 0, "binaryData": data}, {"id": 1, "binaryData": data}])
    );
    let threads = json!([{"tid": 7, "binaryData": []}, {"tid": 8, "binaryData": []}]);
    assert_eq!((&state["tracedThreads"], &state["usingCgroupFiltering"]), (&threads, &json!(true)));

    let request = json!({"kind": "perfContextSwitchTrace", "cpuId": 1});
    let bytes = ask(stub, "GetBinaryData", request).unwrap();
    let records = || bytes.chunks(32);
    assert!(records().all(|it| it[..5] == [15, 0, 0, 0, 0] && it[6..8] == [32, 0] && it[16] == 7));
    let moves: Vec<_> = records().map(|record| (record[5], record[20])).collect();
    assert_eq!(moves, [(0, 7), (0x20, 7), (0, 8), (0x20, 8), (0, 7)]);
    let time = |record: &[u8]| CLOCK.tsc(u64::from_le_bytes(record[24..].try_into().unwrap()));
    assert!(records().map(time).is_sorted_by(|a, b| a < b));
    assert!(time(&bytes[128..]).abs_diff(start_time + 2000) < 4);

    assert!(ask(stub, "Stop", json!({"tids": [7]})).unwrap_err().contains("per CPU"));
    ask(stub, "Stop", json!({"tids": null})).unwrap();
    assert!(stub.backend().open.is_empty());
}

#[test]
fn nothing_is_joined_across_a_hole() {
    let stub = &mut stub();
    stub.backend_mut().trace = vec![vec![1], vec![], vec![2], vec![3], vec![]];
    ask(stub, "Start", start(json!({}))).unwrap();
    assert_eq!(ask(stub, "GetBinaryData", json!({"kind": "iptTrace", "tid": 7})).unwrap(), [2, 3]);
}

#[test]
fn errors_name_their_cause_and_start_nothing() {
    let stub = &mut stub();
    for (name, request, cause) in [
        ("Start", start(json!({"type": "etm"})), "only type"),
        ("Start", start(json!({"iptTraceSize": null})), "no valid iptTraceSize"),
        ("Start", start(json!({"iptTraceSize": 5000})), "power of two"),
        ("Start", start(json!({"enableTsc": 1})), "no valid enableTsc"),
        ("Start", start(json!({"psbPeriod": 2})), "no PSB period 2"),
        ("Start", start(json!({"psbPeriod": 256})), "no valid psbPeriod"),
        ("Start", start(json!({"tids": [7, 9]})), "no thread 9"),
        ("Start", start(json!({"tids": [7 + (1_u64 << 32)]})), "no valid tids"),
        ("Start", start(json!({"tids": [[7]]})), "malformed"),
        ("Start", start(json!({"processBufferSizeLimit": 8191})), "limit of 8191"),
        ("GetBinaryData", json!({"kind": "iptTrace", "tid": 7}), "thread 7 is not traced"),
        ("GetBinaryData", json!({"kind": "perfContextSwitchTrace", "cpuId": 0}), "CPU 0 is not"),
        ("GetBinaryData", json!({"kind": "iptTrace"}), "kinds of data"),
        ("GetBinaryData", json!({"kind": "other", "tid": 7}), "kinds of data"),
    ] {
        let error = ask(stub, name, request).unwrap_err();
        assert!(error.contains(cause) && stub.backend().open.is_empty(), "{cause}: {error}");
    }
    stub.backend_mut().threads.clear();
    for name in ["Supported", "Start", "Stop", "GetState", "GetBinaryData"] {
        assert_eq!(ask(stub, name, json!({})).unwrap_err(), "there is no running process");
    }
    assert_eq!(raw(stub, b"jLLDBTraceSupported", Errors::Numbers).unwrap(), b"E01");
    assert_eq!(raw(stub, b"jLLDBTraceStop", Errors::Numbers).unwrap(), b"E03");
    assert_eq!(raw(stub, b"jLLDBTraceStopped:{}", Errors::Numbers), None);
}

#[test]
fn a_damaged_request_starts_only_what_its_json_says() {
    let sound = start(json!({"type": "intel-pt", "tids": [7, 8]})).to_string().into_bytes();
    let (random, mut accepted) = (&mut Rng::with_seed(1), 0);
    for _ in 0..30_000 {
        let (mut json, stub) = (sound.clone(), &mut stub());
        let (at, byte) =
            (random.usize(..json.len()), *random.choice(b"{}[]\":, 1789-.tn").unwrap());
        match random.u8(..4) {
            0 => json.truncate(at),
            1 => json.insert(at, byte),
            2 => json[at] = byte,
            _ => drop(json.remove(at)),
        }
        let packet = [b"jLLDBTraceStart:", &json[..], b"]"].concat();
        if raw(stub, &packet, Errors::Numbers).unwrap() == b"OK" {
            let read = serde_json::Deserializer::from_slice(&json).into_iter::<Value>().next();
            let tids = read.unwrap().unwrap()["tids"].as_array().map_or(2, Vec::len);
            assert_eq!(stub.backend().open.len(), tids);
            accepted += 1;
        } else {
            assert!(stub.backend().open.is_empty());
        }
    }
    assert!((1000..20_000).contains(&accepted), "{accepted}");
    let deep = format!("jLLDBTraceStop:{{\"a\":{}", "[".repeat(1 << 20));
    assert_eq!(raw(&mut stub(), deep.as_bytes(), Errors::Numbers).unwrap(), b"E03");
}
