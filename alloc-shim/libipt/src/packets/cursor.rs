//! A position in a trace, from which a packet of a known shape takes the fewest instructions.

use core::ops::Range;
use core::{ptr, slice};

use super::shapes::{Shape, Shapes, Window};
use crate::abi::Packet;

pub struct Cursor {
    at: *const u8,
    end: *const u8,
    /// Before this there is a whole window. It is null if there are no shapes.
    limit: *const u8,
    /// The shape of the byte `at`. To look for that only once the position is known would hold up
    /// each packet.
    shape: *const Shape,
    shapes: *const Shapes,
}

impl Cursor {
    /// At the start of `rest`.
    #[inline(always)]
    pub fn new(rest: &'static [u8], shapes: Option<&Shapes>) -> Self {
        let Range { start: at, end } = rest.as_ptr_range();
        let windows = rest.len().saturating_sub(size_of::<Window>() - 1);
        let limit = shapes.map_or(ptr::null(), |_| at.wrapping_add(windows));
        let shape = shapes.zip(rest.first()).map_or(ptr::null(), |(it, first)| it.by_first(*first));
        Self { at, end, limit, shape, shapes: shapes.map_or(ptr::null(), ptr::from_ref) }
    }

    /// The trace from the position on.
    #[inline(always)]
    pub const fn rest(&self) -> &'static [u8] {
        // SAFETY: both lie in the slice that it was made of.
        unsafe { slice::from_raw_parts(self.at, self.end.offset_from_unsigned(self.at)) }
    }

    /// Moves past the next packet and gives it, if it has a shape.
    ///
    /// # Safety
    ///
    /// The shapes that it was made with must not have been changed or dropped.
    #[inline(always)]
    pub unsafe fn next(&mut self) -> Option<Packet> {
        if self.at >= self.limit {
            return None;
        }
        // SAFETY: see the fields.
        let (window, shape, shapes) = unsafe { (&*self.at.cast(), &*self.shape, &*self.shapes) };
        let (packet, next) = shape.apply(window).or_else(|| shapes.apply_pair(window))?;
        (self.at, self.shape) = (self.at.wrapping_add(packet.size as usize), shapes.by_first(next));
        Some(packet)
    }
}
