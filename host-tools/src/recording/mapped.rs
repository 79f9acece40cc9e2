//! The files that processes had mapped.

use std::ops::Range;
use std::sync::OnceLock;

use ptrail::capture::{Code, Patch, Scope};
use ptrail_capture::Timeline;

use super::Bytes;

/// Bytes of a file, and where and when they were mapped. Of those that hold at an address and a
/// time, the one with the latest `from` counts, and then the one added last.
#[derive(Clone, Debug)]
pub struct MappedFile {
    /// The process, or all.
    pub scope: Scope,
    /// The TSC from which they hold, or zero.
    pub from: u64,
    /// The TSC from which they no longer do.
    pub until: Option<u64>,
    /// The address of the first.
    pub address: u64,
    /// The code.
    pub bytes: Bytes,
}

/// A change to mapped code, which holds both before and after its time: see [`Patch`].
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of the record")]
pub struct Poke {
    pub scope: Scope,
    pub time: u64,
    pub address: u64,
    pub old: Bytes,
    pub new: Bytes,
}

/// Mapped files with patches on top. Nothing is copied, and the index is built on first use.
#[derive(Clone, Debug, Default)]
pub struct Mapped {
    files: Vec<MappedFile>,
    pokes: Vec<Poke>,
    replaced: Vec<(u64, Range<u64>)>,
    timeline: OnceLock<Timeline<'static>>,
}

impl Mapped {
    /// Adds a file.
    pub fn map(&mut self, file: MappedFile) {
        self.timeline.take();
        self.files.push(file);
    }

    /// Notes that other code, which need not be known, took the place of a file at `time`.
    pub fn replace(&mut self, time: u64, addresses: Range<u64>) {
        self.timeline.take();
        self.replaced.push((time, addresses));
    }

    /// Adds a patch.
    pub fn patch(&mut self, poke: Poke) {
        self.timeline.take();
        self.pokes.push(poke);
    }

    /// The files, as records.
    pub fn code(&self) -> impl Iterator<Item = Code<'_>> {
        self.files.iter().map(|file| {
            let MappedFile { scope, from, until, address, ref bytes } = *file;
            Code { scope, from, until, address, bytes }
        })
    }

    /// The patches, as records.
    pub fn patches(&self) -> impl Iterator<Item = Patch<'_>> {
        self.pokes.iter().map(|poke| {
            let Poke { scope, time, address, ref old, ref new } = *poke;
            Patch { scope, time, address, old, new }
        })
    }

    /// All of it, for a decoder.
    pub fn timeline(&self) -> &Timeline<'static> {
        self.timeline.get_or_init(|| {
            let bytes = self.files.iter().map(|file| file.bytes.clone());
            Timeline::of_files(self.code().zip(bytes), &self.patches().collect::<Vec<_>>())
                .expiring(&self.replaced)
        })
    }
}
