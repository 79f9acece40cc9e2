//! Lays a byte stream out in fake physical memory, as the hardware would write it.

use std::collections::HashMap;

use ptrail::buffer::{InPlace, LendMemory, OutputTrace, ReadMemory, Windowed, Wrap};
use ptrail::cpu::{Output, SavedState, Status, TopaEntry};

/// The size of a page, and of the smallest region.
pub const PAGE: usize = 4096;

/// Sparse physical memory. A page that was never written cannot be read.
#[derive(Clone, Default)]
pub struct Memory {
    /// The pages, by address.
    pub pages: HashMap<u64, Vec<u8>>,
}

impl Memory {
    /// Writes `bytes` at `address`, and maps zeroed pages as needed.
    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let within = address as usize % PAGE;
            let (head, rest) = bytes.split_at(bytes.len().min(PAGE - within));
            let page = self.pages.entry(address - within as u64).or_insert_with(|| vec![0; PAGE]);
            page[within..][..head.len()].copy_from_slice(head);
            (address, bytes) = (address + head.len() as u64, rest);
        }
    }

    /// Writes entry `index` of the table at `table`.
    pub fn set_entry(&mut self, table: u64, index: u32, entry: TopaEntry) {
        self.write(table + 8 * u64::from(index), &entry.bits().to_le_bytes());
    }

    /// The bytes at `address`. It panics if they cross a page, which no reader may ask for.
    pub fn get(&self, address: u64, size: usize) -> Option<&[u8]> {
        let within = address as usize % PAGE;
        assert!(within + size <= PAGE, "{size} bytes at {address:#x} cross a page");
        Some(&self.pages.get(&(address - within as u64))?[within..][..size])
    }
}

impl<'m> LendMemory<'m> for &'m Memory {
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]> {
        self.get(address, size)
    }
}

impl ReadMemory for &Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.get(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

/// How the output is set up. A chain is a list of tables, and a table a list of region sizes.
#[derive(Clone, Debug)]
pub enum Shape {
    /// A single range of this size.
    Range(usize),
    /// A chain whose last table links to the first.
    Ring(Vec<Vec<usize>>),
    /// A chain whose last region has STOP.
    Stop(Vec<Vec<usize>>),
}

/// Where an output region was put.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// The table of its entry, or zero for a single range.
    pub table: u64,
    /// The index of its entry.
    pub index: u32,
    /// Its physical address.
    pub address: u64,
    /// Its size.
    pub size: usize,
}

/// A machine after tracing was stopped.
#[derive(Clone)]
pub struct Recording {
    /// The tables and the regions.
    pub memory: Memory,
    /// The output registers, the status and the first table.
    pub state: SavedState,
    /// Whether the write position came round to the start.
    pub wrap: Wrap,
    /// What is left of the stream, oldest first.
    pub kept: Vec<u8>,
    /// The regions, in the order of the chain.
    pub regions: Vec<Region>,
    /// Which of them the registers name.
    pub current: usize,
}

impl Shape {
    /// How many bytes fit.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Range(size) => *size,
            Self::Ring(tables) | Self::Stop(tables) => tables.iter().flatten().sum(),
        }
    }

    /// Writes `padding` PAD bytes and then `stream`, so that `padding` moves every seam.
    pub fn record_after(&self, padding: usize, stream: &[u8]) -> Recording {
        self.record(&[&vec![0; padding], stream].concat())
    }

    /// Writes `stream` to zeroed output, from its first byte on.
    pub fn record(&self, stream: &[u8]) -> Recording {
        let mut memory = Memory::default();
        let regions = self.lay_out(&mut memory);
        let capacity = self.capacity();
        let stopped = matches!(self, Self::Stop(_)) && stream.len() >= capacity;
        let stream = if stopped { &stream[..capacity] } else { stream };
        let (bytes, position) = ring(capacity, stream);

        let mut start = 0;
        let (mut current, mut offset) = (0, 0);
        for (number, region) in regions.iter().enumerate() {
            memory.write(region.address, &bytes[start..][..region.size]);
            if stopped || start <= position {
                (current, offset) = (number, if stopped { region.size } else { position - start });
            }
            start += region.size;
        }

        let (Region { table, index, address, size }, offset) = (regions[current], offset as u32);
        let mut state = SavedState { first_table: regions[0].table, ..SavedState::default() };
        state.status.set(Status::STOPPED, stopped);
        state.set_output(match self {
            Self::Range(_) => Output::Range { base: address, mask: (size - 1) as u32, offset },
            _ => Output::Topa { table, index, offset },
        });
        let wrap = if stream.len() >= capacity && !stopped { Wrap::Yes } else { Wrap::No };
        let kept = stream[stream.len().saturating_sub(capacity)..].to_vec();
        Recording { memory, state, wrap, kept, regions, current }
    }

    /// Writes the tables. Addresses fall and leave holes, so that neighbours are never adjacent.
    fn lay_out(&self, memory: &mut Memory) -> Vec<Region> {
        let mut top = 1u64 << 52;
        let mut allocate = |size: usize| {
            let size = size.next_power_of_two().max(PAGE) as u64;
            top = (top - size - PAGE as u64) & !(size - 1);
            top
        };
        let (stops, tables) = match self {
            &Self::Range(size) => {
                // A small range need not start on a page.
                let address = allocate(size) + (size % PAGE) as u64;
                return vec![Region { table: 0, index: 0, address, size }];
            }
            Self::Ring(tables) => (false, tables),
            Self::Stop(tables) => (true, tables),
        };
        let addresses: Vec<u64> =
            tables.iter().map(|sizes| allocate(8 * sizes.len() + 8)).collect();
        let mut regions = Vec::new();
        for (number, (sizes, &table)) in tables.iter().zip(&addresses).enumerate() {
            let stops = stops && number + 1 == tables.len();
            for (index, &size) in (0..).zip(sizes) {
                let address = allocate(size);
                let mut entry = TopaEntry::region(address, size as u32).unwrap();
                entry.set(TopaEntry::INT, index % 3 == 1);
                entry.set(TopaEntry::STOP, stops && index as usize + 1 == sizes.len());
                memory.set_entry(table, index, entry);
                regions.push(Region { table, index, address, size });
            }
            if !stops {
                let link = TopaEntry::link(addresses[(number + 1) % tables.len()]).unwrap();
                memory.set_entry(table, sizes.len() as u32, link);
            }
        }
        regions
    }
}

impl Recording {
    /// The trace, borrowed.
    pub fn in_place(&self) -> OutputTrace<InPlace<'_, &Memory>> {
        OutputTrace::in_place(&self.state, self.wrap, &self.memory)
    }

    /// The trace, copied `size` bytes at a time. A small window puts seams everywhere.
    pub fn windowed(&self, size: usize) -> OutputTrace<Windowed<&Memory, Vec<u8>>> {
        OutputTrace::windowed(&self.state, self.wrap, &self.memory, vec![0; size])
    }
}

/// A zeroed ring of `size` bytes after `stream` was written to it, and its write position.
pub fn ring(size: usize, stream: &[u8]) -> (Vec<u8>, usize) {
    let mut bytes = vec![0; size];
    for lap in stream.chunks(size) {
        bytes[..lap.len()].copy_from_slice(lap);
    }
    (bytes, stream.len() % size)
}
