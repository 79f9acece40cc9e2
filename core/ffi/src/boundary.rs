//! Pointers from C, checked as far as they can be, and objects in the caller's buffer.

use core::ffi::{c_char, c_void};
use core::mem::{self, MaybeUninit};
use core::slice;

use ptrail::Budget;

use crate::outcome::Outcome;

/// The alignment of a buffer, and of each piece that is taken from it.
const ALIGNMENT: usize = 8;

/// The outcome of a call's body, for C.
#[inline(always)]
pub(crate) fn answer(body: impl FnOnce() -> Result<Outcome, Outcome>) -> Outcome {
    body().unwrap_or_else(|error| error)
}

fn check<T>(pointer: *const T) -> Result<(), Outcome> {
    if pointer.is_null() {
        return Err(Outcome::Null);
    }
    if pointer.is_aligned() { Ok(()) } else { Err(Outcome::Misaligned) }
}

pub(crate) unsafe fn shared<'a, T>(pointer: *const T) -> Result<&'a T, Outcome> {
    check(pointer).map(|()| unsafe { &*pointer })
}

pub(crate) unsafe fn optional<'a, T>(pointer: *const T) -> Result<Option<&'a T>, Outcome> {
    if pointer.is_null() { Ok(None) } else { unsafe { shared(pointer) }.map(Some) }
}

pub(crate) unsafe fn exclusive<'a, T>(pointer: *mut T) -> Result<&'a mut T, Outcome> {
    check(pointer).map(|()| unsafe { &mut *pointer })
}

/// A place for a result.
pub(crate) unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>, Outcome> {
    unsafe { exclusive(pointer.cast()) }
}

fn check_array<T>(pointer: *const T, count: usize) -> Result<(), Outcome> {
    check(pointer)?;
    let fits = count.saturating_mul(size_of::<T>()) <= isize::MAX as usize;
    if fits { Ok(()) } else { Err(Outcome::Invalid) }
}

/// An empty one may be null.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T], Outcome> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count).map(|()| unsafe { slice::from_raw_parts(pointer, count) })
}

pub(crate) unsafe fn out_array<'a, T>(
    pointer: *mut T,
    count: usize,
) -> Result<&'a mut [MaybeUninit<T>], Outcome> {
    check_array(pointer, count)?;
    Ok(unsafe { slice::from_raw_parts_mut(pointer.cast(), count) })
}

/// A string up to its NUL, its first byte that is not UTF-8, or 1,024 bytes. Null is empty.
#[inline(never)]
pub(crate) unsafe fn text<'a>(string: *const c_char) -> &'a str {
    // `CStr::from_ptr` would need the C library's `strlen`.
    let within = |&index: &usize| !string.is_null() && unsafe { *string.add(index) } != 0;
    let bytes = unsafe { array(string.cast(), (0..1024).take_while(within).count()) };
    bytes.unwrap_or_default().utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// In C, zero stands for no limit.
pub(crate) const fn or_unlimited(limit: u64) -> u64 {
    if limit == 0 { u64::MAX } else { limit }
}

pub(crate) const fn budget_of(units: u64) -> Budget {
    Budget(or_unlimited(units))
}

/// What a `T` takes of a [`Buffer`].
pub(crate) const fn room<T>() -> usize {
    size_of::<T>().next_multiple_of(ALIGNMENT)
}

/// What is left of the caller's buffer.
pub(crate) struct Buffer(pub &'static mut [MaybeUninit<u8>]);

impl Buffer {
    pub(crate) unsafe fn new(
        start: *mut c_void,
        size: usize,
        least: usize,
    ) -> Result<Self, Outcome> {
        let bytes = unsafe { out_array(start.cast::<u8>(), size) }?;
        if !start.addr().is_multiple_of(ALIGNMENT) {
            return Err(Outcome::Misaligned);
        }
        if size < least { Err(Outcome::TooSmall) } else { Ok(Self(bytes)) }
    }

    pub(crate) fn take<T>(&mut self) -> Result<&'static mut MaybeUninit<T>, Outcome> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let pieces = mem::take(&mut self.0).split_at_mut_checked(room::<T>());
        let piece;
        (piece, self.0) = pieces.ok_or(Outcome::TooSmall)?;
        // SAFETY: the piece is large enough, and all pieces are aligned.
        Ok(unsafe { &mut *piece.as_mut_ptr().cast() })
    }

    /// Fills all that is left with copies of `value`.
    pub(crate) fn fill<T: Copy>(self, value: &T) -> &'static mut [T] {
        // SAFETY: any bytes are a `MaybeUninit`.
        let slots = unsafe { self.0.align_to_mut::<MaybeUninit<T>>() }.1;
        slots.iter_mut().for_each(|slot| _ = slot.write(*value));
        // SAFETY: each has just been written.
        unsafe { slots.assume_init_mut() }
    }
}

/// Makes a large value in a frame of its own, so that the frames of several do not add up.
#[inline(never)]
pub(crate) fn place<T>(slot: &mut MaybeUninit<T>, make: impl FnOnce() -> T) -> &mut T {
    slot.write(make())
}

/// What C holds by a handle, which points to a [`Tagged`].
pub(crate) trait Object: Sized {
    /// Tells it from the other kinds, and from one that has ended.
    const TAG: u32;
}

#[repr(C)]
pub(crate) struct Tagged<T> {
    tag: u32,
    object: T,
}

/// Makes the object, and gives its handle.
pub(crate) fn open<T: Object>(
    slot: &'static mut MaybeUninit<Tagged<T>>,
    make: impl FnOnce() -> T,
) -> *mut T {
    (&raw mut *place(slot, || Tagged { tag: T::TAG, object: make() })).cast()
}

pub(crate) unsafe fn object<'a, T: Object>(handle: *mut T) -> Result<&'a mut T, Outcome> {
    check(handle)?;
    if unsafe { handle.cast::<u32>().read() } != T::TAG {
        return Err(Outcome::NotInitialized);
    }
    Ok(unsafe { &mut (*handle.cast::<Tagged<T>>()).object })
}

/// Ends an object. None of them owns anything.
pub(crate) unsafe fn close<T: Object>(handle: *mut T) -> Outcome {
    answer(|| unsafe {
        object(handle)?;
        handle.cast::<u32>().write(0);
        Ok(Outcome::Ok)
    })
}
