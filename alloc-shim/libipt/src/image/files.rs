//! The functions that open files, which the freestanding build lacks.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;

use memmap2::MmapOptions;

use super::iscache::SectionCache;
use super::section::File;
use super::{Image, Section};
use crate::abi::{Asid, Error, Result};
use crate::boundary::{answer, given, text};

/// A range of a file that was asked for, cut off at the file's end.
#[derive(PartialEq, Eq)]
pub(super) struct Range {
    offset: u64,
    size: u64,
}

fn path(name: &CStr) -> &OsStr {
    OsStr::from_bytes(name.to_bytes())
}

impl Range {
    fn new(name: &CStr, offset: u64, size: u64) -> Result<Self> {
        let length = fs::metadata(path(name)).map_err(|_| Error::BAD_FILE)?.len();
        let rest = given(length.checked_sub(offset).filter(|rest| *rest > 0))?;
        Ok(Self { offset, size: size.min(rest) })
    }

    fn map(&self, name: &CStr, address: u64) -> Result<Section> {
        let file = fs::File::open(path(name)).map_err(|_| Error::BAD_FILE)?;
        // SAFETY: the header asks that the file stay as it is.
        let map =
            unsafe { MmapOptions::new().offset(self.offset).len(self.size as usize).map(&file) };
        let bytes = Box::new(map.map_err(|error| match error.kind() {
            std::io::ErrorKind::OutOfMemory => Error::NO_MEMORY,
            _ => Error::BAD_FILE,
        })?);
        Ok(Section::new(File { name: name.into(), bytes }, address))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_add_file(
    image: Option<&mut Image>,
    name: *const c_char,
    offset: u64,
    size: u64,
    asid: *mut Asid,
    address: u64,
) -> c_int {
    answer(|| {
        let (image, name) = (given(image)?, unsafe { text(name) }?);
        let mut section = Range::new(name, offset, size)?.map(name, address)?;
        section.asid = unsafe { Asid::read(asid) };
        image.add(section);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_iscache_add_file(
    cache: Option<&SectionCache>,
    name: *const c_char,
    offset: u64,
    size: u64,
    address: u64,
) -> c_int {
    answer(|| {
        let (cache, name) = (given(cache)?, unsafe { text(name) }?);
        let range = Range::new(name, offset, size)?;
        let mut entries = cache.entries.lock().map_err(|_| Error::BAD_LOCK)?;
        let same = entries.iter().filter(|(known, it)| *known == range && it.is_of(name));
        // One mapping serves all addresses.
        let mut section = match same.min_by_key(|(_, it)| it.address != address) {
            Some((_, section)) if section.address == address => return Ok(section.isid),
            Some((_, section)) => section.clone(),
            None => range.map(name, address)?,
        };
        let isid = c_int::try_from(entries.len() + 1).map_err(|_| Error::NO_MEMORY)?;
        (section.address, section.isid) = (address, isid);
        entries.push((range, section));
        Ok(isid)
    })
}
