//! Rotation with no buffer on the stack and no panic path, both of which `rotate_left` has.

/// Moves the first `count` items to the end.
pub(super) fn rotate<T>(items: &mut [T], count: usize) {
    if let Some((front, back)) = items.split_at_mut_checked(count) {
        reverse(front);
        reverse(back);
        reverse(items);
    }
}

#[inline(never)]
fn reverse<T>(mut items: &mut [T]) {
    while let [first, rest @ .., last] = items {
        core::mem::swap(first, last);
        items = rest;
    }
}
