//! The outside test data that `PTRAIL_CORPUS` names.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ptrail::image::Section;
use serde::{Deserialize, Deserializer};

/// The captures that are long enough to time.
pub const LARGE_CAPTURES: [&str; 5] = ["mruby", "unzip", "qemu", "python", "cc1"];

/// Every capture of the corpus.
pub const CAPTURES: [&str; 6] = ["mruby", "unzip", "qemu", "python", "cc1", "icelake"];

/// The corpus folder, or `None` after saying that the calling test is skipped.
pub fn root() -> Option<PathBuf> {
    let root = env::var_os("PTRAIL_CORPUS").map(PathBuf::from);
    if root.is_none() {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // The test harness swallows `eprintln!` from a test that passes.
        let _ = writeln!(io::stderr(), "{test}: skipped, PTRAIL_CORPUS is not set");
    }
    root
}

/// Reads a `"0x…"` string.
pub fn parse_hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn hex<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    String::deserialize(input).map(|text| parse_hex(&text))
}

/// A part of a capture's `code.bin` and where it was mapped.
#[derive(Deserialize)]
pub struct Mapping {
    /// The address of the first byte.
    #[serde(deserialize_with = "hex")]
    pub address: u64,
    /// Where the bytes start in the file.
    pub offset: usize,
    /// How many bytes there are.
    pub size: usize,
}

/// The clock of a capture that has timing packets.
#[derive(Deserialize, Clone, Copy)]
pub struct Clock {
    /// `CTL.MTCFreq`.
    pub mtc_freq: u8,
    /// The denominator of TSC / crystal.
    pub cpuid_0x15_eax: u32,
    /// The numerator of TSC / crystal.
    pub cpuid_0x15_ebx: u32,
    /// The maximum non-turbo ratio.
    pub nom_freq: u8,
}

/// A whole trace with its code and the expected result.
#[derive(Deserialize)]
pub struct Capture {
    /// The folder that holds `trace.pt` and `code.bin`.
    #[serde(skip)]
    pub folder: PathBuf,
    /// The raw trace.
    #[serde(skip)]
    pub trace: Vec<u8>,
    /// The bytes that `sections` refers to.
    #[serde(skip)]
    pub code: Vec<u8>,
    /// Where the code was mapped.
    pub sections: Vec<Mapping>,
    /// The clock, if there are timing packets.
    pub clock: Option<Clock>,
    /// Whether returns were compressed.
    pub return_compression: bool,
    /// How many instructions ran.
    pub instructions: u64,
    /// The digest of their addresses, one a line in hex.
    #[serde(default)]
    pub sha256: String,
    /// How many events of each kind there are.
    #[serde(default)]
    pub events: BTreeMap<String, u64>,
}

impl Capture {
    /// Reads the capture `name` of the corpus at `root`.
    pub fn load(root: &Path, name: &str) -> Self {
        let folder = root.join("captures").join(name);
        let read = |file: &str| fs::read(folder.join(file)).unwrap();
        Self {
            trace: read("trace.pt"),
            code: read("code.bin"),
            folder: folder.clone(),
            ..serde_json::from_slice(&read("capture.json")).unwrap()
        }
    }

    /// The code, for [`Sections`](ptrail::image::Sections).
    pub fn code_sections(&self) -> Vec<Section<'_>> {
        self.mapped().map(|(address, bytes)| Section::new(address, bytes)).collect()
    }

    /// The address and the bytes of each section.
    pub fn mapped(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let bytes = |section: &Mapping| &self.code[section.offset..][..section.size];
        self.sections.iter().map(move |section| (section.address, bytes(section)))
    }
}
