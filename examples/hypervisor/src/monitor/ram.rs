//! The guest's RAM. Pages that are neighbours in the guest lie far apart in the host.

const PAGE: usize = 4096;
const PAGES: usize = 64;
/// Present, writable and, as a nested walk demands, open to user mode.
const OPEN: u64 = 0b111;
const LARGE: u64 = 1 << 7;

/// The linear address at which the guest sees its RAM.
pub const LINEAR_BASE: u64 = 0xffff_ffff_8000_0000;
/// The guest-physical addresses of the guest's page tables, of its image, and of its stack's ends.
pub const GUEST_CR3: u64 = 0x1000;
pub const IMAGE: u64 = 0x4000;
pub const STACK_TOP: u64 = (PAGES * PAGE) as u64;
const STACK_BOTTOM: u64 = STACK_TOP - (16 << 10);

/// The host's pages that back the guest, and the nested page tables that lead to them.
#[repr(C, align(4096))]
pub struct Ram {
    pages: [[u8; PAGE]; PAGES],
    nested: [[u64; 512]; 4],
}

impl Ram {
    pub const EMPTY: Self = Self { pages: [[0; _]; _], nested: [[0; _]; _] };

    /// Builds both sets of page tables, and copies the image in.
    pub fn load(&mut self, image: &[u8]) -> Result<(), &'static str> {
        if image.len() as u64 > STACK_BOTTOM - IMAGE {
            return Err("the guest's image does not fit in its RAM");
        }
        for level in 0..3 {
            self.nested[level][0] = self.nested[level + 1].as_ptr() as u64 | OPEN;
        }
        for number in 0..PAGES {
            self.nested[3][number] = self.page(number).as_ptr() as u64 | OPEN;
        }
        // The guest's own tables map one large page, from `LINEAR_BASE` to its address 0.
        for (table, shift, target) in [(1, 39, 0x2000), (2, 30, 0x3000), (3, 21, LARGE)] {
            let index = (LINEAR_BASE >> shift) as usize % 512;
            self.page(table).as_chunks_mut().0[index] = (target | OPEN).to_le_bytes();
        }
        for (bytes, number) in image.chunks(PAGE).zip(IMAGE as usize / PAGE..) {
            self.page(number)[..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// The host-physical address of the nested page tables.
    pub fn nested_cr3(&self) -> u64 {
        self.nested.as_ptr() as u64
    }

    /// Host-physical memory, as far as it is this guest's. Nothing else can be read, wherever the
    /// guest's tables point.
    pub fn lend(&self, address: u64, size: usize) -> Option<&[u8]> {
        // SAFETY: `Self` is all integers, with no padding.
        let bytes: &[u8; size_of::<Self>()] = unsafe { &*(&raw const *self).cast() };
        let offset = address.checked_sub(bytes.as_ptr() as u64)?;
        bytes.get(offset as usize..)?.get(..size)
    }

    /// The guest's page with this number. An odd stride reaches each of the host's once.
    fn page(&mut self, number: usize) -> &mut [u8; PAGE] {
        &mut self.pages[number * 37 % PAGES]
    }
}
