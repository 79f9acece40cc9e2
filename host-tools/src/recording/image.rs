//! The code that ran.

use ptrail::image::{Scope, Section};

use super::Bytes;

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
}

impl Image {
    /// The list that [`Sections`](ptrail::image::Sections) reads.
    pub fn sections(&self) -> Vec<Section<'_>> {
        self.mappings.iter().map(Mapping::section).collect()
    }
}
