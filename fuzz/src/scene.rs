//! The input of the targets that decode: a trace, its code and its configuration.

use std::mem::MaybeUninit;

use ptrail::buffer::Format;
use ptrail::capture::{self, Settings};
use ptrail::flow::{self, Config, Recovery};
use ptrail::image::{Patch, Patched, Scope, Section, Sections};
use serde::{Deserialize, Serialize};

use crate::{Choices, Segments};

/// The code of a scene.
pub type Code<'a> = Patched<'a, Sections<'a>>;
/// The decoder of a scene.
pub type Decoder<'a> = flow::Decoder<'a, Segments, Code<'a>>;

/// An arena of `size` bytes that is not zero, as a caller's may not be.
pub fn arena(size: usize) -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::new(0xa5); size]
}

/// A trace and all that goes with it. The trace comes last, so that the fuzzer can grow and shrink it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scene<'a> {
    /// What the target does with it, as [`Choices`].
    pub choices: &'a [u8],
    /// The facts of the trace.
    pub settings: Settings,
    /// PT, or a layout of BTS.
    pub format: capture::Format,
    /// The sections of code.
    pub code: Vec<capture::Code<'a>>,
    /// The changes to them.
    pub patches: Vec<capture::Patch<'a>>,
    /// The packets or records.
    #[serde(skip)]
    pub trace: &'a [u8],
}

impl<'a> Scene<'a> {
    /// The scene in a fuzzer's input.
    pub fn read(input: &'a [u8]) -> Option<Self> {
        let (scene, trace) = postcard::take_from_bytes(input).ok()?;
        Some(Self { trace, ..scene })
    }

    /// The scene as a fuzzer's input.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&postcard::to_extend(self, Vec::new()).unwrap(), self.trace].concat()
    }

    /// What the trace is.
    pub fn format(&self) -> Format {
        self.format.known().unwrap_or_default()
    }

    /// The facts of the trace, with any of the options that a reader has.
    pub fn config(&self, choices: &mut Choices) -> Config {
        let (mut config, bits) = (self.settings.config(), choices.any::<u8>());
        config.recovery = choices.pick(&[Recovery::SafePoint, Recovery::NextPsb, Recovery::NextIp]);
        [
            config.end_on_call,
            config.end_on_jump,
            config.ticks,
            config.late_changes,
            config.events.restate,
            config.events.keep_calibration_on_overflow,
        ] = std::array::from_fn(|bit| bits >> bit & 1 != 0);
        config
    }

    /// An address in or near the code.
    pub fn address(&self, choices: &mut Choices) -> u64 {
        let Some(code) = self.code.get(choices.up_to(self.code.len())) else {
            return choices.any();
        };
        code.address.wrapping_add(choices.up_to(code.bytes.len()) as u64)
    }

    /// The code from `address` to the end of the first section that has it, in any address space.
    pub fn code_at(&self, address: u64) -> &'a [u8] {
        let rest = |code: &capture::Code<'a>| {
            code.bytes.get(address.checked_sub(code.address)? as usize..)
        };
        self.code.iter().filter_map(rest).find(|rest| !rest.is_empty()).unwrap_or_default()
    }

    /// Lends the code to `work`.
    pub fn with_code<T>(&self, work: impl FnOnce(Code<'_>) -> T) -> T {
        let sections = self.code.iter().map(|capture::Code { scope, address, bytes, .. }| {
            let (cr3, vmcs) = (scope.cr3.as_slice(), scope.vmcs.as_slice());
            Section {
                address: *address,
                bytes,
                scope: Scope { cr3, non_root: scope.non_root, vmcs },
            }
        });
        let patches =
            self.patches.iter().map(|it| Patch::split(it.time, it.address, it.old, it.new));
        let (sections, mut patches): (Vec<_>, Vec<_>) =
            (sections.collect(), patches.flatten().flatten().collect());
        patches.sort_by_key(|patch| patch.time);
        work(Patched::new(Sections::new(&sections), &patches).unwrap())
    }
}
