//! One file of libipt's test suite, and its options as ours.

use std::fs;

use ptrail::cpu::{AddressRange, ClockParameters, Model, RangeUse};
use ptrail::flow::{Config, Recovery};
use ptrail_tests::corpus::{self, parse_hex};
use serde_json::Value;

pub struct Vector {
    pub name: String,
    pub case: String,
    pub trace: Vec<u8>,
    pub image: Vec<(u64, Vec<u8>)>,
    pub config: Config,
    pub json: Value,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    let digits = text(value);
    (0..digits.len()).step_by(2).map(|at| parse_hex(&digits[at..at + 2]) as u8).collect()
}

fn config(json: &Value) -> Config {
    let options = &json["options"];
    let (flag, number) = (|key| options[key] == true, |key| options[key].as_u64().unwrap());
    let mut config = Config {
        recovery: if flag("resync_on_error") { Recovery::NextIp } else { Recovery::NextPsb },
        ticks: flag("tick_events"),
        end_on_call: flag("end_on_call"),
        end_on_jump: flag("end_on_jump"),
        ..Config::DEFAULT
    };
    if let Some(cpu) = json["cpu"].as_str() {
        config.events.errata = cpu.parse::<Model>().unwrap().errata();
    }
    config.events.restate = true;
    config.events.interrupt_flag = flag("iflags_events");
    config.events.keep_calibration_on_overflow = flag("keep_tcal_on_ovf");
    config.events.clock = ClockParameters {
        mtc_frequency: number("mtc_freq") as u8,
        tsc_numerator: number("cpuid_0x15_ebx") as u32,
        tsc_denominator: number("cpuid_0x15_eax") as u32,
        nominal_ratio: number("nom_freq") as u8,
        reference_tsc: 0,
    };
    for range in options["addr_filters"].as_array().unwrap() {
        let purpose = if range["cfg"] == 1 { RangeUse::Filter } else { RangeUse::Stop };
        let (first, last) = (parse_hex(text(&range["a"])), parse_hex(text(&range["b"])));
        let index = range["index"].as_u64().unwrap() as usize;
        config.filters.0[index] = AddressRange { purpose, first, last };
    }
    config
}

impl Vector {
    /// All the plain vectors, or none without the corpus.
    pub fn all() -> Vec<Self> {
        let Some(root) = corpus::root() else { return Vec::new() };
        let paths = fs::read_dir(root.join("vectors")).unwrap().map(|entry| entry.unwrap().path());
        let files = paths.filter(|path| path.extension().is_some_and(|ending| ending == "json"));
        let mut all: Vec<_> = files.map(|path| Self::parse(&fs::read(path).unwrap())).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        assert_eq!(all.len(), 479);
        all
    }

    fn parse(file: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(file).unwrap();
        let section =
            |section: &Value| (parse_hex(text(&section["address"])), bytes(&section["bytes"]));
        Self {
            name: text(&json["name"]).into(),
            case: text(&json["case"]).into(),
            trace: bytes(&json["trace"]),
            image: json["image"].as_array().unwrap().iter().map(section).collect(),
            config: config(&json),
            json,
        }
    }

    pub fn list(&self, key: &str) -> Vec<Value> {
        self.json[key].as_array().cloned().unwrap_or_default()
    }
}
