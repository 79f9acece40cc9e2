//! What all functions share: results, `size` arguments and allocation.

use alloc::alloc::Layout;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use crate::abi::{Error, Result};

/// Where a function leaves a value, or null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Runs the body of a function, whose error becomes its negative result.
#[inline(always)]
pub fn answer(body: impl FnOnce() -> Result) -> c_int {
    body().unwrap_or_else(|error| error.0)
}

/// An argument that must not be null.
#[inline(always)]
pub fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Error::INVALID)
}

/// Answers with one value that `get` reads from an object.
pub fn report<O, T>(object: Option<O>, out: Out<T>, get: impl FnOnce(O) -> Result<T>) -> c_int {
    answer(|| {
        given(out)?.write(get(given(object)?)?);
        Ok(0)
    })
}

/// Answers a request for the time. No timing packets are counted as lost.
pub fn report_time(time: Option<u64>, out: Out<u64>, lost: [Out<u32>; 2]) -> Result {
    given(out)?.write(time.unwrap_or(0));
    lost.into_iter().flatten().for_each(|count| _ = count.write(0));
    time.map(|_| 0).ok_or(Error::NO_TIME)
}

/// The caller's structure, which is shorter or longer than `T` if the caller has another header.
pub struct Room<T>(NonNull<T>, usize);

impl<T: Copy> Room<T> {
    /// # Safety
    ///
    /// `place` must be null, or aligned and writable for `size` bytes.
    #[inline(always)]
    pub unsafe fn new(place: *mut T, size: usize) -> Result<Self> {
        Ok(Self(given(NonNull::new(place))?, size))
    }

    /// Writes as much of `value` as fits, and zeros after it.
    #[inline(always)]
    pub fn put(&self, value: &T) {
        if self.1 == size_of::<T>() {
            unsafe { self.0.write(*value) }
        } else {
            self.put_resized(*value);
        }
    }

    #[cold]
    #[inline(never)]
    fn put_resized(&self, value: T) {
        let (place, shared) = (self.0.cast::<u8>(), self.1.min(size_of::<T>()));
        unsafe {
            place.copy_from_nonoverlapping(NonNull::from(&value).cast(), shared);
            place.add(shared).write_bytes(0, self.1 - shared);
        }
    }
}

/// Reads a structure that begins with its own size over `value`, and gives the size that both have.
///
/// # Safety
///
/// `from` must be readable for that size, and any bytes must be a valid `T`.
pub unsafe fn read_sized<T>(from: NonNull<T>, value: &mut T) -> usize {
    unsafe {
        let size = from.cast::<usize>().read().min(size_of::<T>());
        from.cast::<u8>().copy_to_nonoverlapping(NonNull::from(value).cast(), size);
        size
    }
}

/// An empty box, or `None` if there is no memory.
#[inline(always)]
pub fn empty_box<T>() -> Option<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and is the one that a box frees.
    unsafe {
        let place = NonNull::new(alloc::alloc::alloc(Layout::new::<T>()))?;
        Some(Box::from_raw(place.as_ptr().cast()))
    }
}

/// A box of what `make` gives, or `None` if there is no memory.
#[inline(always)]
pub fn boxed<T>(make: impl FnOnce() -> T) -> Option<Box<T>> {
    Some(Box::write(empty_box()?, make()))
}

/// An empty list that takes `capacity` items with no further allocation.
pub fn list<T>(capacity: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(capacity).map_err(|_| Error::NO_MEMORY)?;
    Ok(list)
}

/// An array on the heap that was never on the stack.
pub fn array<T: Clone, const N: usize>(value: T) -> Result<Box<[T; N]>> {
    let mut items = list(N)?;
    items.resize(N, value);
    items.try_into().map_err(|_| Error::NO_MEMORY)
}

/// A copy of the name that the caller gave an object, if any.
#[derive(Default)]
pub struct Name(Vec<u8>);

impl Name {
    /// `None` if there is no memory.
    ///
    /// # Safety
    ///
    /// `name` must be null or a C string.
    pub unsafe fn new(name: *const c_char) -> Option<Self> {
        let bytes = unsafe { text(name) }.map_or(&[][..], CStr::to_bytes_with_nul);
        let mut copy = list(bytes.len()).ok()?;
        copy.extend_from_slice(bytes);
        Some(Self(copy))
    }

    pub fn as_ptr(&self) -> *const c_char {
        if self.0.is_empty() { ptr::null() } else { self.0.as_ptr().cast() }
    }
}

/// # Safety
///
/// `text` must be null or a C string.
pub unsafe fn text<'a>(text: *const c_char) -> Result<&'a CStr> {
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }))
}

/// The functions that the encoder and every decoder have.
macro_rules! object_functions {
    ($type:ty: $alloc:ident, $free:ident, $config:ident, $offset:ident $(, $sync_offset:ident)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $alloc(
            config: *mut $crate::abi::Config,
        ) -> Option<alloc::boxed::Box<$type>> {
            <$type>::new(&unsafe { $crate::abi::Config::read(config) }?)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $free(_: Option<alloc::boxed::Box<$type>>) {}

        #[unsafe(no_mangle)]
        extern "C" fn $config(object: Option<&$type>) -> Option<&$crate::abi::Config> {
            Some(object?.config())
        }

        #[unsafe(no_mangle)]
        extern "C" fn $offset(object: Option<&$type>, out: $crate::boundary::Out<u64>) -> c_int {
            $crate::boundary::report(object, out, <$type>::offset)
        }

        $(#[unsafe(no_mangle)]
        extern "C" fn $sync_offset(it: Option<&$type>, out: $crate::boundary::Out<u64>) -> c_int {
            $crate::boundary::report(it, out, <$type>::sync_offset)
        })?
    };
}

/// The three ways to synchronise a decoder.
macro_rules! sync_functions {
    ($decoder:ty: $forward:ident, $backward:ident, $set:ident $(, $ip:ident)?) => {
        sync_functions!(@ $decoder, $forward($($ip)?) $crate::sync::Seek::Forward);
        sync_functions!(@ $decoder, $backward($($ip)?) $crate::sync::Seek::Backward);
        sync_functions!(@ $decoder, $set($($ip)?; offset) $crate::sync::Seek::At(offset));
    };
    (@ $decoder:ty, $name:ident($($ip:ident)? $(; $offset:ident)?) $seek:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            decoder: Option<$decoder>,
            $($ip: $crate::boundary::Out<u64>,)?
            $($offset: u64)?
        ) -> c_int {
            $crate::boundary::answer(|| $crate::boundary::given(decoder)?.sync($seek $(, $ip)?))
        }
    };
}

/// A function for the next item, which tries a `quick` way first. That calls nothing, and so has no
/// registers to save.
macro_rules! next_function {
    ($name:ident($decoder:ty, $item:ty): $quick:ident, $general:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            mut it: Option<$decoder>,
            out: *mut $item,
            size: usize,
        ) -> c_int {
            use $crate::boundary::{Room, answer, given};

            #[inline(never)]
            unsafe extern "C" fn general(
                it: Option<$decoder>,
                out: *mut $item,
                size: usize,
            ) -> c_int {
                answer(|| given(it)?.$general(&unsafe { Room::new(out, size) }?))
            }

            if size == size_of::<$item>()
                && let (Some(decoder), Ok(room)) = (&mut it, unsafe { Room::new(out, size) })
                && let Some(status) = decoder.$quick(&room)
            {
                return status;
            }
            unsafe { general(it, out, size) }
        }
    };
}
