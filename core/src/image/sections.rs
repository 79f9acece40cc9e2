//! Code that is already in memory.

use super::Code;
use crate::cpu::AddressSpace;

/// The address spaces in which code is mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Scope<'a> {
    /// The CR3 values, with or without a PCID. None at all means any, as for kernel code.
    pub cr3: &'a [u64],
    /// `Some(true)` for guests only, `Some(false)` for the host only.
    pub non_root: Option<bool>,
    /// The VMCS of each of the guest's processors. None at all means any.
    pub vmcs: &'a [u64],
}

impl Scope<'_> {
    /// Every address space.
    pub const ALL: Self = Self { cr3: &[], non_root: None, vmcs: &[] };

    /// Whether `space` is one of them. What the trace has not stated matches only "any".
    pub fn contains(&self, space: &AddressSpace) -> bool {
        self.contains_exactly(space) || self.matches(space, 0xfff)
    }

    /// The same, but with bits 11:5 of CR3 as a part of the address, as PAE paging has them.
    fn contains_exactly(&self, space: &AddressSpace) -> bool {
        self.matches(space, 0x1f)
    }

    fn matches(&self, space: &AddressSpace, ignored: u64) -> bool {
        let names = |cr3: &u64| space.cr3 == Some(cr3 & !ignored & !(1 << 63));
        (self.cr3.is_empty() || self.cr3.iter().any(names))
            && self.non_root.is_none_or(|non_root| non_root == space.non_root)
            && (self.vmcs.is_empty() || self.vmcs.iter().any(|vmcs| space.vmcs == Some(*vmcs)))
    }

    const fn is_all(&self) -> bool {
        self.cr3.is_empty() && self.non_root.is_none() && self.vmcs.is_empty()
    }
}

/// Code bytes and where they were mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Section<'a> {
    /// The address of the first byte.
    pub address: u64,
    /// The code.
    pub bytes: &'a [u8],
    /// The address spaces that have it.
    pub scope: Scope<'a>,
}

impl<'a> Section<'a> {
    /// A section that is mapped in every address space.
    pub const fn new(address: u64, bytes: &'a [u8]) -> Self {
        Self { address, bytes, scope: Scope::ALL }
    }

    /// The bytes from `address` on, if the section has that address.
    fn from(&self, address: u64) -> Option<&'a [u8]> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(offset..).filter(|bytes| !bytes.is_empty())
    }
}

/// Code from a list of sections, in which a later one overlays an earlier one.
///
/// A list that is in order of address with no overlap is searched by bisection.
#[derive(Clone, Copy, Debug)]
pub struct Sections<'a> {
    sections: &'a [Section<'a>],
    ordered: bool,
    same_everywhere: bool,
    /// In an ordered list, the section of the last read.
    recent: usize,
}

impl<'a> Sections<'a> {
    /// The code in `sections`.
    pub fn new(sections: &'a [Section<'a>]) -> Self {
        let ordered = sections.is_sorted_by(|first, second| {
            first.address <= second.address && first.from(second.address).is_none()
        });
        let same_everywhere = sections.iter().all(|section| section.scope.is_all());
        Self { sections, ordered, same_everywhere, recent: 0 }
    }

    /// The contiguous code at `address`, which is empty if there is none.
    pub fn bytes(&self, space: &AddressSpace, address: u64) -> &'a [u8] {
        if self.ordered {
            let section = self.sections.get(self.bisect(address));
            return section
                .filter(|it| it.scope.contains(space))
                .and_then(|it| it.from(address))
                .unwrap_or_default();
        }
        // Where a section names this very CR3, others in its page are other PAE processes.
        let exact = self.sections.iter().any(|section| {
            let scope = &section.scope;
            !scope.cr3.is_empty()
                && scope.contains_exactly(space)
                && section.from(address).is_some()
        });
        let is_mapped = |section: &&Section<'_>| {
            if exact {
                section.scope.contains_exactly(space)
            } else {
                section.scope.contains(space)
            }
        };
        let mut until_overlay = u64::MAX;
        for section in self.sections.iter().rev().filter(is_mapped) {
            if let Some(bytes) = section.from(address) {
                let visible = usize::try_from(until_overlay).unwrap_or(usize::MAX);
                return bytes.get(..visible).unwrap_or(bytes);
            }
            if section.address > address {
                until_overlay = until_overlay.min(section.address - address);
            }
        }
        &[]
    }

    /// In an ordered list, the only section that can have `address`.
    fn bisect(&self, address: u64) -> usize {
        if self.sections.get(self.recent).is_some_and(|section| section.from(address).is_some()) {
            return self.recent;
        }
        self.sections.partition_point(|section| section.address <= address).saturating_sub(1)
    }
}

impl Code for Sections<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        if self.ordered {
            self.recent = self.bisect(address);
        }
        crate::copy_prefix(buffer, self.bytes(space, address))
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        if self.same_everywhere { AddressSpace::default() } else { *space }
    }
}
