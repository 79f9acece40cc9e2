//! The code that ran.

use ptrail::capture;
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Scope, Section, Sections, Travel};
use ptrail::view::Switch;
use ptrail::x86::MAX_LENGTH;
use ptrail_capture::{Moment, Timeline};

use super::{Bytes, DumpedCode, Mapped};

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
    /// The files that processes had mapped.
    pub mapped: Mapped,
    /// The files that the input names.
    pub modules: Vec<Module>,
    /// The code that a memory dump holds.
    pub dumped: Option<DumpedCode>,
}

impl Image {
    /// The code of the process `pid`, given the image's [`sections`](Self::sections).
    pub fn code<'a>(&'a self, sections: &'a [Section<'a>], pid: Option<u32>) -> Code<'a> {
        let captured = (!self.captured.is_empty()).then(|| self.captured.at_end(pid));
        let mapped = Some(self.mapped.timeline()).filter(|mapped| !mapped.is_empty());
        let mapped = mapped.map(|mapped| mapped.at_end(pid));
        Code { captured, mapped, dumped: self.dumped.as_ref(), sections: Sections::new(sections) }
    }

    /// The mappings, as the core takes them.
    pub fn sections(&self) -> Vec<Section<'_>> {
        self.mappings.iter().map(Mapping::section).collect()
    }
}

/// Where the code of a file was loaded: a [`capture::Module`] that owns its parts.
#[derive(Clone, Debug, Default)]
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

impl Module {
    /// The same as a record.
    pub fn record(&self) -> capture::Module<'_> {
        let Self { scope, from, until, address, size, file_offset, ref path, ref build_id } = *self;
        capture::Module { scope, from, until, address, size, file_offset, path, build_id }
    }
}

impl From<&capture::Module<'_>> for Module {
    fn from(module: &capture::Module<'_>) -> Self {
        let capture::Module { scope, from, until, address, size, file_offset, .. } = *module;
        let (path, build_id) = (module.path.into(), module.build_id.into());
        Self { scope, from, until, address, size, file_offset, path, build_id }
    }
}

/// The code of one process, for a decoder. What a capture or a dump saw comes before a file, and a
/// file that the input places before one that a flag does.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    captured: Option<Moment<'a>>,
    mapped: Option<Moment<'a>>,
    dumped: Option<&'a DumpedCode>,
    sections: Sections<'a>,
}

impl<'a> Code<'a> {
    /// The code of whichever process `switches` have running.
    #[must_use]
    pub fn following(self, switches: &'a [Switch]) -> Self {
        let [captured, mapped] =
            [self.captured, self.mapped].map(|code| Some(code?.following(switches)));
        Self { captured, mapped, ..self }
    }

    /// Keeps to the code of this process whatever the switches say, or with `None` follows them again.
    pub fn keep_to(&mut self, pid: Option<u32>) {
        [&mut self.captured, &mut self.mapped]
            .into_iter()
            .flatten()
            .for_each(|code| code.keep_to(pid));
    }

    /// The [`epoch`](Self::epoch), and all else that moving through time has changed.
    pub fn stage(&self) -> (usize, impl PartialEq + use<'a>) {
        (self.epoch(), [self.captured, self.mapped].map(|code| Some(code?.bearings())))
    }

    /// A number that stays the same for as long as the code does.
    #[inline]
    pub fn epoch(&self) -> usize {
        let epoch = |code: &Option<Moment<'_>>| code.as_ref().map_or(0, Moment::epoch);
        epoch(&self.captured) + epoch(&self.mapped)
    }
}

impl image::Code for Code<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, mut buffer: &mut [u8]) -> usize {
        if let Some(count @ 1..) = self.dumped.map(|mut code| code.read(space, address, buffer)) {
            return count;
        }
        if let Some(captured) = &mut self.captured {
            match captured.read(space, address, buffer) {
                // The very next byte may be captured.
                0 => buffer = buffer.get_mut(..1).unwrap_or_default(),
                count => return count,
            }
        }
        match self.mapped.as_mut().map(|mapped| mapped.read(space, address, buffer)) {
            Some(count @ 1..) => count,
            _ => self.sections.read(space, address, buffer),
        }
    }

    #[inline]
    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        if let Some(dumped) = self.dumped {
            return image::Code::canonical(&dumped, space);
        }
        let common = self.sections.canonical(space);
        match self.captured.as_ref().or(self.mapped.as_ref()) {
            Some(timed) if common != *space => timed.canonical(space),
            Some(timed) => common.in_process(timed.running()),
            None => common,
        }
    }

    fn travel(&mut self, time: u64) -> Travel {
        let mut valid = 0..u64::MAX;
        for code in [&mut self.captured, &mut self.mapped].into_iter().flatten() {
            match code.travel(time) {
                Travel::Arrived(times) => {
                    valid = valid.start.max(times.start)..valid.end.min(times.end)
                }
                changed => return changed,
            }
        }
        Travel::Arrived(valid)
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
