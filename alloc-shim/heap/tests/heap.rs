//! The heap, through the interface that a global allocator is called by.

use std::alloc::{GlobalAlloc, Layout};
use std::mem::MaybeUninit;
use std::{iter, slice, thread};

use ptrail_heap::{Error, Heap};

const SIZE: usize = 64 << 10;

fn buffer(size: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(size))
}

fn heap() -> Heap {
    let heap = Heap::new();
    heap.init(buffer(SIZE)).unwrap();
    heap
}

/// An allocation that is filled with one value, and freed when it is dropped.
struct Block<'h> {
    heap: &'h Heap,
    start: *mut u8,
    layout: Layout,
}

impl<'h> Block<'h> {
    fn new(heap: &'h Heap, size: usize, align: usize, fill: u8) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for zero bytes.
        let start = Some(unsafe { heap.alloc(layout) }).filter(|start| !start.is_null())?;
        // SAFETY: these bytes were just allocated.
        unsafe { start.write_bytes(fill, size) };
        Some(Self { heap, start, layout })
    }

    fn grow(&mut self, size: usize, fill: u8) -> bool {
        let old = self.layout.size();
        // SAFETY: the block came from this heap with this layout.
        let start = unsafe { self.heap.realloc(self.start, self.layout, size) };
        if !start.is_null() {
            // SAFETY: these are the added bytes.
            unsafe { start.add(old).write_bytes(fill, size - old) };
            self.start = start;
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        }
        !start.is_null()
    }

    fn holds(&self, fill: u8) -> bool {
        // SAFETY: the block is allocated and filled.
        unsafe { slice::from_raw_parts(self.start, self.layout.size()) }.iter().all(|&b| b == fill)
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: the block came from this heap with this layout.
        unsafe { self.heap.dealloc(self.start, self.layout) }
    }
}

fn exhaust(heap: &Heap) -> Vec<Block<'_>> {
    iter::from_fn(|| Block::new(heap, 100, 8, 0)).collect()
}

#[test]
fn there_is_no_memory_before_the_buffer() {
    assert!(Block::new(&Heap::new(), 1, 1, 0).is_none());
}

#[test]
fn a_second_buffer_is_refused() {
    let heap = heap();
    assert_eq!(heap.init(buffer(4 * SIZE)), Err(Error::HasBuffer));
    assert!(Block::new(&heap, SIZE, 1, 0).is_none());
}

#[test]
fn the_smallest_buffer_is_taken_at_any_alignment_and_a_smaller_one_is_not() {
    for skew in 0..64 {
        let heap = Heap::new();
        assert_eq!(heap.init(buffer(0)), Err(Error::TooSmall));
        assert_eq!(heap.init(buffer(Heap::MIN_BUFFER - 1)), Err(Error::TooSmall));
        assert_eq!(heap.init(&mut buffer(Heap::MIN_BUFFER + skew)[skew..]), Ok(()));
    }
}

#[test]
fn blocks_are_aligned_and_apart_and_within_the_buffer() {
    let (heap, buffer) = (Heap::new(), &mut buffer(SIZE)[3..]);
    let bounds = buffer.as_ptr_range();
    heap.init(buffer).unwrap();
    let new = |n: u8| Block::new(&heap, 1 + 7 * usize::from(n), 1 << (n % 11), n);
    let blocks: Vec<_> = (0..=255).map_while(new).collect();
    assert!((50..256).contains(&blocks.len()));
    for (n, block) in blocks.iter().enumerate() {
        let start = block.start.addr();
        assert!(bounds.start.addr() <= start && start + block.layout.size() <= bounds.end.addr());
        assert!(start.is_multiple_of(block.layout.align()) && block.holds(n as u8));
    }
}

#[test]
fn running_out_gives_null_and_freeing_gives_the_memory_back() {
    let heap = heap();
    let blocks = exhaust(&heap);
    let count = blocks.len();
    assert!(count * 100 > SIZE * 2 / 3);
    assert_eq!(heap.used(), count * 100);

    // Every other one first, so that each of the rest has to merge on both sides.
    let rest: Vec<_> = blocks.into_iter().step_by(2).collect();
    assert!(Block::new(&heap, 1000, 8, 0).is_none());
    drop(rest);
    assert_eq!(heap.used(), 0);
    assert!(Block::new(&heap, SIZE - 2 * Heap::MIN_BUFFER, 8, 0).is_some());
    assert_eq!(exhaust(&heap).len(), count);
}

#[test]
fn a_block_keeps_its_contents_whether_or_not_it_can_grow() {
    let heap = heap();
    let mut block = Block::new(&heap, 100, 8, 1).unwrap();
    let neighbour = Block::new(&heap, 100, 8, 2).unwrap();
    assert!(block.grow(10_000, 1) && block.holds(1) && neighbour.holds(2));
    assert!(!block.grow(SIZE, 1) && block.holds(1));
    assert_eq!(heap.used(), 10_100);
}

#[test]
fn threads_share_it() {
    let heap = &heap();
    thread::scope(|scope| {
        for fill in 0..4 {
            scope.spawn(move || {
                for size in 1..2000 {
                    assert!(Block::new(heap, size, 8, fill).unwrap().holds(fill));
                }
            });
        }
    });
    assert_eq!(heap.used(), 0);
}
