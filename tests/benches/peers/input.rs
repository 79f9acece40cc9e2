//! A capture, with what both sides need to decode it.

use std::fs;
use std::mem::MaybeUninit;
use std::path::Path;

use ptrail::event::Kind;
use ptrail::flow::{Config, Decoder};
use ptrail::image::Sections;
use ptrail::view::{Branches, Entry};
use ptrail_tests::corpus::Capture;
use ptrail_tests::libipt::Setup;

pub const ARENA: usize = 16 << 20;

pub struct Input {
    pub name: String,
    pub capture: Capture,
    pub setup: Setup,
    /// What the capture says of its clock and its returns.
    pub config: Config,
}

/// ptrail's memory, touched before any timing, as a kernel's static buffer is.
pub struct Memory {
    pub arena: Vec<MaybeUninit<u8>>,
    pub memo: Vec<u32>,
    pub bitmap: Vec<u8>,
}

impl Memory {
    pub fn new() -> Self {
        Self { arena: vec![MaybeUninit::new(1); ARENA], memo: vec![1; 1 << 20], bitmap: bitmap() }
    }
}

/// A map of the size that AFL uses, touched.
pub fn bitmap() -> Vec<u8> {
    vec![1; 1 << 16]
}

impl Input {
    /// The captures under `root` that take long enough to time, smallest first.
    pub fn all(root: &Path) -> Vec<Self> {
        let folders = fs::read_dir(root.join("captures")).unwrap().map(Result::unwrap);
        let names = folders.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name());
        let mut all: Vec<_> = names.map(|name| Self::load(root, name.to_str().unwrap())).collect();
        all.retain(|input| input.capture.trace.len() > 4096);
        all.sort_by_key(|input| input.capture.trace.len());
        all
    }

    fn load(root: &Path, name: &str) -> Self {
        let capture = Capture::load(root, name);
        let (setup, mut config) = (Setup::of(&capture), Config::DEFAULT);
        (config.events.clock, config.return_compression) =
            (setup.clock, capture.return_compression);
        Self { name: name.into(), capture, setup, config }
    }

    /// The same execution as 24-byte BTS records.
    pub fn as_bts(&self, arena: &mut [MaybeUninit<u8>]) -> Vec<u8> {
        let sections = self.capture.code_sections();
        let (trace, code) = (&self.capture.trace[..], Sections::new(&sections));
        let mut decoder = Decoder::init(arena, &self.config, trace, code).unwrap();
        let records = Branches::new(&mut decoder).filter_map(|entry| match entry {
            Entry::Flow(branch) => Some([branch.from, branch.to.unwrap_or(0), 0]),
            Entry::Event(event) => match event.kind {
                Kind::Enabled { .. } => Some([0, event.ip?, 0]),
                Kind::AsyncBranch { to } | Kind::AsyncDisabled { to } => {
                    Some([event.ip?, to.unwrap_or(0), 0])
                }
                _ => None,
            },
            Entry::Gap(_) => None,
        });
        records.flatten().flat_map(u64::to_le_bytes).collect()
    }
}
