//! Which code has been read and which written, in fixed memory.

use core::mem::MaybeUninit;
use core::ops::RangeInclusive;

use super::Scope;
use crate::cpu::AddressSpace;

/// Code is captured in aligned cells of this many bytes. One fills a console line.
pub const CELL: usize = 64;

const PAGE: u64 = 64 * CELL as u64;

/// How many places a page may take. A ledger has at least as many.
const WAYS: usize = 64;

/// How many pages of a symbol are searched for a cell that was written.
const SYMBOL_PAGES: u64 = 16;

const NONE: u32 = u32::MAX;

/// The size of the smallest ledger, at any alignment.
pub(super) const SMALLEST: usize = (WAYS + 1) * size_of::<Page>();

#[derive(Clone, Copy, Debug)]
struct Page {
    address: u64,
    /// Its scope's CR3 and VMCS, with all ones for none. No real one has its low bits set.
    cr3: u64,
    vmcs: u64,
    /// A bit for each cell. A place with none in either is free.
    pending: u64,
    written: u64,
    pid: u32,
    /// The next page with pending cells.
    next: u32,
    non_root: bool,
    /// Whether it is the same under every CR3. Then `cr3` is merely one that maps it.
    shared: bool,
}

impl Page {
    const fn new(space: &AddressSpace, pid: u32, shared: bool, address: u64) -> Self {
        const fn word(value: Option<u64>) -> u64 {
            if let Some(value) = value { value } else { u64::MAX }
        }
        let (address, cr3, vmcs) = (address & !(PAGE - 1), word(space.cr3), word(space.vmcs));
        let non_root = space.non_root;
        Self { address, cr3, vmcs, pending: 0, written: 0, pid, next: NONE, non_root, shared }
    }

    fn is(&self, address: u64, like: &Self) -> bool {
        (self.address, self.vmcs, self.pid) == (address, like.vmcs, like.pid)
            && (self.non_root, self.shared) == (like.non_root, like.shared)
            && (self.shared || self.cr3 == like.cr3)
    }
}

/// A hash table of pages. When it is full it forgets one, whose code may then be written again.
#[derive(Debug)]
pub(super) struct Ledger<'a> {
    pages: &'a mut [Page],
    first_pending: u32,
    evictions: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        const FREE: Page = Page::new(&crate::flow::Config::DEFAULT.space, NONE, false, 0);
        // SAFETY: any bytes are a valid `MaybeUninit`, in both directions.
        let (_, places, _) = unsafe { memory.align_to_mut::<MaybeUninit<Page>>() };
        let count = places.len().min(NONE as usize);
        places.fill(MaybeUninit::new(FREE));
        // SAFETY: at least `count` pages have just been written, in memory borrowed for `'a`.
        let pages = unsafe { core::slice::from_raw_parts_mut(places.as_mut_ptr().cast(), count) };
        Self { pages, first_pending: NONE, evictions: 0 }
    }

    /// The `way`th place for the page at `address`.
    fn place(&self, address: u64, like: &Page, way: usize) -> usize {
        let owner = if like.shared { 0 } else { like.cr3 ^ u64::from(like.pid) };
        let hash = crate::scatter(address ^ owner.rotate_left(32)) >> 33;
        (hash as usize + way).checked_rem(self.pages.len()).unwrap_or(0)
    }

    /// The place that has the page, or else the first free one.
    ///
    /// It runs below the decoder's deepest frames, so it gets no frame of its own and no closure.
    #[inline(always)]
    fn find(&self, address: u64, like: &Page) -> Option<usize> {
        for way in 0..WAYS {
            let place = self.place(address, like, way);
            let page = self.pages.get(place)?;
            if page.pending | page.written == 0 || page.is(address, like) {
                return Some(place);
            }
        }
        None
    }

    /// Notes that the code at `address` was read.
    #[inline(never)]
    pub fn touch(&mut self, space: &AddressSpace, pid: Option<u32>, shared: bool, address: u64) {
        let wanted = Page::new(space, pid.unwrap_or(NONE), shared, address);
        let place = self.find(wanted.address, &wanted).or_else(|| {
            self.evictions = (self.evictions + 1) % WAYS;
            (0..WAYS)
                .map(|way| self.place(wanted.address, &wanted, (way + self.evictions) % WAYS))
                .find(|place| self.pages.get(*place).is_some_and(|page| page.pending == 0))
        });
        let Some((place, page)) = place.and_then(|at| Some((at, self.pages.get_mut(at)?))) else {
            return;
        };
        if !page.is(wanted.address, &wanted) {
            *page = wanted;
        }
        let unwritten = 1 << (address % PAGE / CELL as u64) & !page.written;
        if unwritten != 0 && page.pending == 0 {
            page.next = core::mem::replace(&mut self.first_pending, place as u32);
        }
        page.pending |= unwritten;
    }

    /// A cell that was read and is not yet written.
    pub fn pending(&self) -> Option<Cell<'_>> {
        self.pages.get(self.first_pending as usize).map(|page| Cell { ledger: self, page })
    }

    /// Removes the cell that [`pending`](Self::pending) gave.
    pub fn settle(&mut self, written: bool) {
        if let Some(page) = self.pages.get_mut(self.first_pending as usize) {
            let cell = page.pending & page.pending.wrapping_neg();
            page.pending ^= cell;
            page.written |= if written { cell } else { 0 };
            if page.pending == 0 {
                self.first_pending = page.next;
            }
        }
    }
}

/// [`CELL`] bytes of code, of which the decode has read some.
#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    ledger: &'a Ledger<'a>,
    page: &'a Page,
}

impl Cell<'_> {
    /// The address of its first byte.
    pub const fn address(&self) -> u64 {
        self.page.address | ((self.page.pending.trailing_zeros() % 64) as u64 * CELL as u64)
    }

    /// The address space in which it was read.
    pub fn space(&self) -> AddressSpace {
        let known = |word| (word != u64::MAX).then_some(word);
        let Page { cr3, non_root, vmcs, .. } = *self.page;
        AddressSpace { cr3: known(cr3), non_root, vmcs: known(vmcs) }
    }

    /// Where it is known to be mapped.
    pub fn scope(&self) -> Scope {
        let (AddressSpace { cr3, non_root, vmcs }, page) = (self.space(), self.page);
        let pid = (page.pid != NONE).then_some(page.pid);
        Scope { pid, cr3: cr3.filter(|_| !page.shared), non_root: Some(non_root), vmcs }
    }

    /// Whether no other cell with any of these addresses is known to have been written. If one has,
    /// the symbol that covers them went with it.
    pub fn is_first_of(&self, addresses: RangeInclusive<u64>) -> bool {
        let (first, last) = addresses.into_inner();
        let cell = |address: u64| address % PAGE / CELL as u64;
        !(first / PAGE..(last / PAGE + 1).min(first / PAGE + SYMBOL_PAGES)).any(|number| {
            let address = number * PAGE;
            let from = u64::MAX << cell(first.max(address));
            let to = u64::MAX >> (63 - cell(last.min(address | (PAGE - 1))));
            let page =
                self.ledger.find(address, self.page).and_then(|at| self.ledger.pages.get(at));
            page.is_some_and(|page| page.written & from & to != 0)
        })
    }
}
