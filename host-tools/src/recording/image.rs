//! The code that ran.

use ptrail::capture;
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Scope, Section, Sections, Travel};
use ptrail::x86::MAX_LENGTH;
use ptrail_capture::{Moment, Timeline};

use super::Bytes;
use crate::input::dump::DumpedCode;

/// Code bytes and where they were mapped: a [`Section`] that owns its parts.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// The address of the first byte.
    pub address: u64,
    /// The code.
    pub bytes: Bytes,
    /// As [`Scope::cr3`].
    pub cr3: Vec<u64>,
    /// As [`Scope::non_root`].
    pub non_root: Option<bool>,
    /// As [`Scope::vmcs`].
    pub vmcs: Vec<u64>,
}

impl Mapping {
    /// Code that is mapped in every address space.
    pub fn new(address: u64, bytes: Bytes) -> Self {
        Self { address, bytes, ..Self::default() }
    }

    fn section(&self) -> Section<'_> {
        let scope = Scope { cr3: &self.cr3, non_root: self.non_root, vmcs: &self.vmcs };
        Section { address: self.address, bytes: &self.bytes, scope }
    }
}

/// All the code of a recording.
#[derive(Clone, Debug, Default)]
pub struct Image {
    /// The mappings. A later one overlays an earlier one.
    pub mappings: Vec<Mapping>,
    /// The code that a capture holds.
    pub captured: Timeline<'static>,
    /// The files that it names.
    pub modules: Vec<Module>,
    /// The code that a memory dump holds.
    pub dumped: Option<DumpedCode>,
}

impl Image {
    /// The code of the process `pid`, given the image's [`sections`](Self::sections).
    pub fn code<'a>(&'a self, sections: &'a [Section<'a>], pid: Option<u32>) -> Code<'a> {
        let captured = (!self.captured.is_empty()).then(|| self.captured.at_end(pid));
        Code { captured, dumped: self.dumped.as_ref(), sections: Sections::new(sections) }
    }

    /// The mappings, as the core takes them.
    pub fn sections(&self) -> Vec<Section<'_>> {
        self.mappings.iter().map(Mapping::section).collect()
    }
}

/// Where the code of a file was loaded: a [`capture::Module`] that owns its parts.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of the record")]
pub struct Module {
    pub scope: capture::Scope,
    pub from: u64,
    pub until: Option<u64>,
    pub address: u64,
    pub size: u64,
    pub file_offset: Option<u64>,
    pub path: String,
    pub build_id: Vec<u8>,
}

impl From<&capture::Module<'_>> for Module {
    fn from(module: &capture::Module<'_>) -> Self {
        let capture::Module { scope, from, until, address, size, file_offset, .. } = *module;
        let (path, build_id) = (module.path.into(), module.build_id.into());
        Self { scope, from, until, address, size, file_offset, path, build_id }
    }
}

/// The code of one process, for a decoder. What a capture or a dump saw comes before a file.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    captured: Option<Moment<'a>>,
    dumped: Option<&'a DumpedCode>,
    sections: Sections<'a>,
}

impl Code<'_> {
    /// A number that stays the same for as long as the code does.
    #[inline]
    pub fn epoch(&self) -> usize {
        self.captured.map_or(0, |captured| captured.epoch())
    }
}

impl image::Code for Code<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        if let Some(count @ 1..) = self.dumped.map(|mut code| code.read(space, address, buffer)) {
            return count;
        }
        let Some(captured) = &mut self.captured else {
            return self.sections.read(space, address, buffer);
        };
        match captured.read(space, address, buffer) {
            // The very next byte may be captured.
            0 => self.sections.read(space, address, buffer.get_mut(..1).unwrap_or_default()),
            count => count,
        }
    }

    #[inline]
    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        if let Some(dumped) = self.dumped {
            return image::Code::canonical(&dumped, space);
        }
        match (self.sections.canonical(space), &self.captured) {
            (common, Some(captured)) if common != *space => captured.canonical(space),
            (common, _) => common,
        }
    }

    fn travel(&mut self, time: u64) -> Travel {
        self.captured.as_mut().map_or(Travel::Arrived(0..u64::MAX), |code| code.travel(time))
    }
}

/// As many bytes from `ip` on as an instruction can have, or as there are.
pub fn instruction_bytes(code: &mut impl image::Code, space: &AddressSpace, ip: u64) -> Vec<u8> {
    // One at a time, since an instruction can straddle two pages or sections.
    let byte = |index| {
        let mut byte = [0];
        (code.read(space, ip.wrapping_add(index), &mut byte) == 1).then_some(byte[0])
    };
    (0..MAX_LENGTH as u64).map_while(byte).collect()
}
