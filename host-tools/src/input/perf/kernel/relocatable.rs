//! The `.text` of a kernel module, from its file.

use std::collections::HashMap;

use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationKind, RelocationTarget,
    SectionIndex,
};

use crate::input::elf;
use crate::recording::{Bytes, MappedFile, Module, Recording};

/// The size of a branch's displacement.
const FIELD: usize = 4;

/// Adds the code and the symbols of the file of `module`, given the `addresses` of the kernel's
/// symbols. A branch whose target is not known is left out, so that it is a gap and no wrong flow.
pub fn add(
    bytes: &[u8],
    module: &Module,
    addresses: &HashMap<String, Option<u64>>,
    recording: &mut Recording,
) -> Option<()> {
    let file = elf::parse(bytes).ok().filter(|it| it.kind() == ObjectKind::Relocatable)?;
    let text = file.section_by_name(".text")?;
    let mut code = text.data().ok()?.to_vec();
    let mut unknown = Vec::new();
    for (offset, relocation) in text.relocations() {
        let at = usize::try_from(offset).ok()?;
        let (before, rest) = code.split_at_mut_checked(at)?;
        let is_branch = matches!(before, [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f]);
        let is_relative =
            matches!(relocation.kind(), RelocationKind::Relative | RelocationKind::PltRelative);
        let field = rest.first_chunk_mut::<FIELD>()?;
        match target(&file, text.index(), module.address, &relocation, addresses) {
            Some(target) if is_relative => {
                let distance = target.wrapping_sub(module.address.wrapping_add(offset));
                *field = (distance as u32).to_le_bytes();
            }
            _ if is_relative && is_branch => unknown.push(at),
            _ => {}
        }
    }
    unknown.sort_unstable();
    let (code, mut start) = (Bytes::from(code), 0);
    let Module { scope, from, until, .. } = *module;
    for end in unknown.into_iter().chain([code.len()]) {
        if start < end {
            let (address, bytes) =
                (module.address.wrapping_add(start as u64), code.slice(start..end));
            recording.image.mapped.map(MappedFile { scope, from, until, address, bytes });
        }
        start = end + FIELD;
    }
    let own = file.symbols().filter(|symbol| symbol.section_index() == Some(text.index()));
    recording.symbols.extend(own.filter_map(|it| elf::code_symbol(&file, &it, module.address)));
    Some(())
}

/// What a relocation of the section `text`, which was at `base`, points to.
fn target(
    file: &object::File,
    text: SectionIndex,
    base: u64,
    relocation: &Relocation,
    addresses: &HashMap<String, Option<u64>>,
) -> Option<u64> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    let symbol = file.symbol_by_index(index).ok().filter(|_| !relocation.has_implicit_addend())?;
    let address = match symbol.section_index() {
        Some(section) if section == text => base.wrapping_add(symbol.address()),
        Some(_) => return None,
        None => (*addresses.get(symbol.name().ok()?)?)?,
    };
    Some(address.wrapping_add_signed(relocation.addend()))
}
