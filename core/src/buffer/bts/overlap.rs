//! The records that two snapshots of one ring have in common.

use super::Layout;
use crate::buffer::overlap::common;

/// How many bytes at the start of `newer` repeat the end of `older`: the most whole records that do.
/// It takes linear time and no memory.
///
/// A tight loop writes the same records again and again, so rounds that only look alike count too.
///
/// ```
/// use ptrail::buffer::bts::{Layout, overlap};
///
/// let [a, b, c] = [[1; 12], [2; 12], [3; 12]];
/// assert_eq!(overlap(&[a, b, a, b].concat(), &[b, a, b, c].concat(), Layout::Bits32), 36);
/// ```
pub fn overlap(older: &[u8], newer: &[u8], layout: Layout) -> usize {
    let records = match layout.record_size() {
        12 => common(older.as_chunks::<12>().0, newer.as_chunks().0),
        _ => common(older.as_chunks::<24>().0, newer.as_chunks().0),
    };
    records * layout.record_size()
}
