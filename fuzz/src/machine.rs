//! The input of the targets that read a stopped machine: registers and memory.

use std::collections::BTreeMap;
use std::task::Poll;

use ptrail::buffer::{LendMemory, ReadMemory, Stall, Trace};
use serde::{Deserialize, Serialize};

use crate::{Choices, copy, finish};

const PAGE: usize = 4096;

/// Registers and memory. Addresses have a fixed width, so that the fuzzer can copy and change them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine<'a> {
    /// What the target does with it, as [`Choices`].
    pub choices: &'a [u8],
    /// Whichever registers the target needs, each with its low byte first.
    pub registers: [[u8; 8]; 5],
    /// Addresses, and the bytes there. The rest of their pages is zero, and other pages are absent.
    pub memory: Vec<([u8; 8], &'a [u8])>,
}

impl Machine<'_> {
    /// The pages.
    pub fn memory(&self) -> Memory {
        let mut pages = BTreeMap::new();
        for &(address, bytes) in &self.memory {
            let address = u64::from_le_bytes(address);
            let page = pages.entry(address / PAGE as u64).or_insert_with(|| vec![0; PAGE]);
            copy(bytes, &mut page[address as usize % PAGE..]);
        }
        Memory(pages)
    }
}

/// Sparse memory. A read that crosses a page is a failure, since the core promises to make none.
pub struct Memory(BTreeMap<u64, Vec<u8>>);

impl<'m> LendMemory<'m> for &'m Memory {
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]> {
        let within = address as usize % PAGE;
        assert!(within + size <= PAGE, "{size} bytes at {address:#x} cross a page");
        Some(&self.0.get(&(address / PAGE as u64))?[within..][..size])
    }
}

impl ReadMemory for &Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.lend(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

/// What a trace has at an offset.
#[derive(Debug, PartialEq, Eq)]
pub enum Stretch {
    /// This byte.
    Byte(u8),
    /// Nothing that can be read.
    Lost,
    /// The offset is past the end.
    End,
}

impl Stretch {
    /// Looks at `offset`, checks the answer against the contract of [`Trace`], and gives the offset
    /// at which it stops holding too.
    pub fn at(trace: &mut dyn Trace, offset: u64) -> (Self, u64) {
        let found = finish(16, |_| match trace.seek(offset) {
            Err(Stall::Busy) => Poll::Pending,
            found => Poll::Ready(found),
        });
        let (stretch, end) = match found {
            Ok(start) => {
                let segment = trace.segment();
                (Self::Byte(segment[(offset - start) as usize]), start + segment.len() as u64)
            }
            Err(Stall::Lost { resume, .. }) => (Self::Lost, resume),
            Err(_) => (Self::End, u64::MAX),
        };
        let size = finish(16, |_| trace.size());
        assert_eq!(stretch == Self::End, offset >= size, "{stretch:?} at {offset} of {size}");
        assert!(
            stretch == Self::End || (offset + 1..=size).contains(&end),
            "{found:?} at {offset}"
        );
        (stretch, end)
    }

    /// Checks that two readers of one trace agree, though only the second jumps about.
    pub fn compare(steady: &mut dyn Trace, jumping: &mut dyn Trace, choices: &mut Choices) {
        let size = finish(16, |_| steady.size());
        let (mut seen, mut offset) = (Vec::new(), 0);
        while offset < size && seen.len() < 200 {
            let (stretch, end) = Self::at(steady, offset);
            seen.push((offset, stretch));
            offset = end;
        }
        while choices.remain() {
            if let Some((offset, stretch)) = seen.get(choices.up_to(seen.len())) {
                assert_eq!(Self::at(jumping, *offset).0, *stretch, "at {offset}");
            } else {
                let offset = choices.offset(size);
                assert_eq!(Self::at(jumping, offset).0, Self::at(steady, offset).0, "at {offset}");
            }
            assert_eq!(jumping.wrapped(), steady.wrapped());
        }
    }
}
