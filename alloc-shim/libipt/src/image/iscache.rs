//! `struct pt_image_section_cache`

use alloc::boxed::Box;
use core::ffi::{c_char, c_int};
use core::ptr::{self, NonNull};

use super::{Image, Section};
use crate::abi::{Asid, Error, Result};
use crate::boundary::{Name, answer, boxed, given};

/// The most bytes that one read gives.
const LONGEST_READ: u64 = u16::MAX as u64;

#[derive(Default)]
pub struct SectionCache {
    name: Name,
    /// Each is at its number less one.
    #[cfg(not(target_os = "none"))]
    pub(super) entries: std::sync::Mutex<Vec<(super::files::Range, Section)>>,
}

impl SectionCache {
    #[cfg(not(target_os = "none"))]
    fn get(&self, isid: c_int) -> Result<Section> {
        let entries = self.entries.lock().map_err(|_| Error::BAD_LOCK)?;
        let (_, section) = entries.get((isid as usize).wrapping_sub(1)).ok_or(Error::BAD_IMAGE)?;
        Ok(section.clone())
    }

    /// With no files there are no sections.
    #[cfg(target_os = "none")]
    fn get(&self, _: c_int) -> Result<Section> {
        Err(Error::BAD_IMAGE)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_iscache_alloc(name: *const c_char) -> Option<Box<SectionCache>> {
    let mut cache = boxed(SectionCache::default)?;
    cache.name = unsafe { Name::new(name) }?;
    Some(cache)
}

#[unsafe(no_mangle)]
extern "C" fn pt_iscache_free(_: Option<Box<SectionCache>>) {}

/// A section is only a mapping of its file, whose pages the kernel takes back as it needs them.
#[unsafe(no_mangle)]
extern "C" fn pt_iscache_set_limit(cache: Option<&SectionCache>, _limit: u64) -> c_int {
    answer(|| given(cache).map(|_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn pt_iscache_name(cache: Option<&SectionCache>) -> *const c_char {
    cache.map_or(ptr::null(), |cache| cache.name.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_iscache_read(
    cache: Option<&SectionCache>,
    buffer: Option<NonNull<u8>>,
    size: u64,
    isid: c_int,
    address: u64,
) -> c_int {
    answer(|| {
        let buffer = given(buffer.filter(|_| size > 0))?;
        let section = given(cache)?.get(isid)?;
        let bytes =
            Some(section.from(address)).filter(|it| !it.is_empty()).ok_or(Error::NO_CODE)?;
        let count = bytes.len().min(size.min(LONGEST_READ) as usize);
        unsafe { buffer.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), count) };
        Ok(count as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_add_cached(
    image: Option<&mut Image>,
    cache: Option<&SectionCache>,
    isid: c_int,
    asid: *mut Asid,
) -> c_int {
    answer(|| {
        let (image, mut section) = (given(image)?, given(cache)?.get(isid)?);
        section.asid = unsafe { Asid::read(asid) };
        image.add(section);
        Ok(0)
    })
}
