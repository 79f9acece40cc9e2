//! `struct pt_image`, the section cache, and how a decoder reads them.

#[cfg(not(target_os = "none"))]
mod files;
mod iscache;
mod pages;
mod section;
mod view;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};

pub use pages::{Pages, Stretch};
pub use section::Section;
pub use view::{Fetched, View, words};

use crate::abi::Asid;
use crate::boundary::{Name, answer, boxed, given, text};

type Read = unsafe extern "C" fn(*mut u8, usize, *const Asid, u64, *mut c_void) -> c_int;

/// The code in an image at one time. A decoder takes a copy, so a callback may change the image.
#[derive(Clone, Default)]
pub struct Contents {
    /// No other contents have had this number. Those of a new image have zero.
    stamp: usize,
    sections: Option<Arc<Vec<Section>>>,
    callback: Option<(Read, *mut c_void)>,
    /// Whether the caller has promised that the callback's code stays the same.
    keep: bool,
}

impl Contents {
    #[inline]
    fn sections(&self) -> &[Section] {
        self.sections.as_ref().map_or(&[], |sections| sections)
    }
}

pub struct Image {
    /// The owner, and the decoders that it is set in: they read ahead, and so may look at an image
    /// that a program has no more use for.
    users: AtomicUsize,
    name: Name,
    contents: Contents,
}

impl Image {
    /// An image with one user, or `None` if there is no memory.
    pub fn alloc(name: Name) -> Option<NonNull<Self>> {
        let new = || Self { users: AtomicUsize::new(1), name, contents: Contents::default() };
        Some(Box::leak(boxed(new)?).into())
    }

    pub fn retain(&self) {
        self.users.fetch_add(1, Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// The caller must be a user, and is none afterwards.
    pub unsafe fn release(image: NonNull<Self>) {
        unsafe {
            if image.as_ref().users.fetch_sub(1, Ordering::AcqRel) == 1 {
                drop(Box::from_raw(image.as_ptr()));
            }
        }
    }

    #[inline(always)]
    pub const fn stamp(&self) -> usize {
        self.contents.stamp
    }

    fn change(&mut self) -> &mut Contents {
        static LAST_STAMP: AtomicUsize = AtomicUsize::new(0);
        self.contents.stamp = LAST_STAMP.fetch_add(1, Ordering::Relaxed) + 1;
        &mut self.contents
    }

    fn change_sections(&mut self) -> &mut Vec<Section> {
        Arc::make_mut(self.change().sections.get_or_insert_default())
    }

    /// Adds a section, which cuts its addresses out of the older ones.
    fn add(&mut self, new: Section) {
        let sections = self.change_sections();
        let covered: Vec<_> = sections.extract_if(.., |old| old.overlaps(&new)).collect();
        sections.extend(covered.iter().flat_map(|old| old.without(&new)));
        sections.push(new);
    }

    /// Removes the sections that are `chosen`, and counts them.
    fn remove(&mut self, chosen: impl Fn(&Section) -> bool) -> c_int {
        let count = self.contents.sections().iter().filter(|section| chosen(section)).count();
        if count > 0 {
            self.change_sections().retain(|section| !chosen(section));
        }
        count as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_alloc(name: *const c_char) -> Option<NonNull<Image>> {
    Image::alloc(unsafe { Name::new(name) }?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_free(image: Option<NonNull<Image>>) {
    if let Some(mut image) = image {
        unsafe {
            image.as_mut().contents = Contents::default();
            Image::release(image);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn pt_image_name(image: Option<&Image>) -> *const c_char {
    image.map_or(ptr::null(), |image| image.name.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_copy(image: *mut Image, from: *const Image) -> c_int {
    answer(|| {
        let source = given(unsafe { from.as_ref() })?.contents.clone();
        let image = given(unsafe { image.as_mut() })?;
        if !ptr::eq(image, from) {
            source.sections().iter().for_each(|section| image.add(section.clone()));
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_remove_by_filename(
    image: Option<&mut Image>,
    name: *const c_char,
    asid: *mut Asid,
) -> c_int {
    answer(|| {
        let (name, asid) = unsafe { (text(name)?, Asid::read(asid)) };
        Ok(given(image)?.remove(|section| section.is_of(name) && section.asid.matches(&asid)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_image_remove_by_asid(image: Option<&mut Image>, asid: *mut Asid) -> c_int {
    let asid = unsafe { Asid::read(asid) };
    answer(|| Ok(given(image)?.remove(|section| section.asid.matches(&asid))))
}

#[unsafe(no_mangle)]
extern "C" fn pt_image_set_callback(
    image: Option<&mut Image>,
    read: Option<Read>,
    context: *mut c_void,
) -> c_int {
    answer(|| {
        let contents = given(image)?.change();
        contents.callback = read.map(|read| (read, context));
        #[cfg(not(target_os = "none"))]
        if std::env::var_os("PTRAIL_KEEP_CODE").is_some_and(|value| value == "1") {
            contents.keep = true;
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ptrail_image_keep_code(image: Option<&mut Image>, keep: c_int) -> c_int {
    answer(|| {
        given(image)?.change().keep = keep != 0;
        Ok(0)
    })
}
