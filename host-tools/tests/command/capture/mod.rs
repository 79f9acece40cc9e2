//! Captures and console logs as input, and `info`, `export` and `verify`.

mod export;
mod logs;
mod verify;
mod version1;

use std::fs;

use ptrail::capture::{Form, Options};
use ptrail_capture::Capture;
use ptrail_tests::generator::{Case, Recipe};
use ptrail_tracer::Style;

use crate::support::{Desk, Run};

/// A run of some thirty stretches, with no gaps.
fn case(seed: u64) -> Case {
    let style = Style { psb_period: 128, ..Style::default() };
    Recipe { style, steps: 6000, filtered: false, stopped: false, ..Recipe::new(seed) }.build()
}

fn written(capture: &Capture<'_>, form: Form) -> Vec<u8> {
    let mut out = Vec::new();
    capture.write(&mut out, Options { form, ..Options::default() }).unwrap();
    out
}

fn listed(addresses: &[u64]) -> String {
    addresses.iter().map(|address| format!("{address:x}\n")).collect()
}

impl Desk {
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path().join(name)).unwrap()
    }

    /// Runs a command on `input`.
    fn run_on(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        self.write("input", input);
        self.run(&format!("{arguments} input"))
    }
}

impl Run {
    /// The output of a run that must succeed, whatever its notes.
    #[track_caller]
    fn output(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }
}
