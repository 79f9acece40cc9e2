//! A part of a file, at an address.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::sync::Arc;
use core::ffi::{CStr, c_int};

use crate::abi::Asid;

/// A range of a file in memory.
pub(super) struct File {
    pub name: CString,
    #[cfg_attr(target_os = "none", allow(dead_code, reason = "there are no files"))]
    pub bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
}

#[derive(Clone)]
pub struct Section {
    pub(super) address: u64,
    /// They live only as long as `file`.
    bytes: &'static [u8],
    /// Its number in the section cache, or zero.
    pub isid: c_int,
    pub(super) asid: Asid,
    file: Arc<File>,
}

impl Section {
    #[cfg(not(target_os = "none"))]
    pub(super) fn new(file: File, address: u64) -> Self {
        let file = Arc::new(file);
        // SAFETY: the bytes never move, and are lent for no longer than a section that holds them.
        let bytes = unsafe { &*core::ptr::from_ref((*file.bytes).as_ref()) };
        Self { address, bytes, isid: 0, asid: Asid::ANY, file }
    }

    pub(super) fn is_of(&self, name: &CStr) -> bool {
        *self.file.name == *name
    }

    /// The bytes from `address` on. There are none if it lies outside.
    #[inline(always)]
    pub fn from(&self, address: u64) -> &[u8] {
        self.bytes.get(address.wrapping_sub(self.address) as usize..).unwrap_or_default()
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.len() as u64)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.address < other.end() && other.address < self.end() && self.asid.matches(&other.asid)
    }

    /// What is left on either side of a section that overlaps it.
    pub(super) fn without(&self, other: &Self) -> impl Iterator<Item = Self> + use<> {
        let before = &self.bytes[..other.address.saturating_sub(self.address) as usize];
        let after = self.bytes.get((other.end() - self.address) as usize..).unwrap_or_default();
        [(self.address, before), (other.end(), after)]
            .map(|(address, bytes)| Self { address, bytes, ..self.clone() })
            .into_iter()
            .filter(|part| !part.bytes.is_empty())
    }
}
