//! An ELF file that stands in for one that is not at hand.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use ptrail::capture::Symbol;

/// The most runs in a file, which is well short of the most sections.
pub const MOST_RUNS: usize = 60_000;

/// How much of the start of a file of one run its headers may take.
pub const HEADERS: u64 = 256;

/// What a file is like, apart from its code and symbols.
#[derive(Default)]
pub struct Form<'a> {
    pub is_32_bit: bool,
    /// Whether it calls itself a library, and no program.
    pub is_library: bool,
    /// Whether each address is also the offset in the file, and so is past the [`HEADERS`].
    pub in_place: bool,
    pub build_id: &'a [u8],
}

/// An executable with a segment for each of `runs`, which are in order of address. So what lies
/// between them stays missing, and is not made up. It has those of `symbols` that meet a run.
pub fn elf(runs: &[(u64, Vec<u8>)], symbols: &[Symbol<'_>], form: &Form<'_>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, !form.is_32_bit, &mut file);
    writer.reserve_file_header();
    writer.reserve_program_headers(runs.len() as u32);
    let place = |(address, bytes): &(u64, Vec<u8>)| {
        if form.in_place {
            writer.reserve_until(*address);
        }
        writer.reserve(bytes.len() as u64, 1)
    };
    let offsets: Vec<_> = runs.iter().map(place).collect();
    let note = (!form.build_id.is_empty()).then(|| {
        let header = [4, form.build_id.len() as u32, elf::NT_GNU_BUILD_ID.0].map(u32::to_le_bytes);
        let mut note = [header.as_flattened(), b"GNU\0", form.build_id].concat();
        note.resize(note.len().next_multiple_of(4), 0);
        let name = writer.add_section_name(b".note.gnu.build-id");
        (writer.reserve(note.len() as u64, 4), note, name)
    });
    let text = writer.add_section_name(b".text");
    let sections: Vec<_> = runs.iter().map(|_| writer.reserve_section_index()).collect();
    note.iter().for_each(|_| _ = writer.reserve_section_index());
    writer.reserve_null_symbol_index();
    let mut named = Vec::new();
    for symbol in symbols.iter().filter(|it| !it.name.is_empty() && !it.name.contains('\0')) {
        let run = runs
            .partition_point(|(first, bytes)| first + (bytes.len() as u64 - 1) < symbol.address);
        if runs
            .get(run)
            .is_some_and(|(first, _)| first.saturating_sub(symbol.address) < symbol.size.max(1))
        {
            writer.reserve_symbol_index(Some(sections[run]));
            named.push((symbol, sections[run], writer.add_string(symbol.name.as_bytes())));
        }
    }
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.require_strtab();
    let tables = writer.reserve_strtab().and_then(|()| writer.reserve_shstrtab());
    writer.reserve_section_headers();

    let e_machine = if form.is_32_bit { elf::EM_386 } else { elf::EM_X86_64 };
    let e_type = if form.is_library { elf::ET_DYN } else { elf::ET_EXEC };
    let header = FileHeader { e_type, e_machine, ..Default::default() };
    tables.and_then(|()| writer.write_file_header(&header)).expect("the names have no NUL");
    writer.write_align_program_headers();
    for (&(address, ref bytes), &p_offset) in runs.iter().zip(&offsets) {
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset,
            p_vaddr: address,
            p_paddr: address,
            p_filesz: bytes.len() as u64,
            p_memsz: bytes.len() as u64,
            p_align: 1,
        });
    }
    let parts = offsets.iter().zip(runs.iter().map(|(_, bytes)| bytes));
    for (offset, bytes) in parts.chain(note.iter().map(|(offset, note, _)| (offset, note))) {
        writer.pad_until(*offset);
        writer.write(bytes);
    }
    writer.write_null_symbol();
    for (symbol, section, name) in named {
        writer.write_symbol(&Sym {
            section: Some(section.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_value: symbol.address,
            st_size: symbol.size,
            st_other: Default::default(),
            st_shndx: Default::default(),
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (&(sh_addr, ref bytes), sh_offset) in runs.iter().zip(offsets) {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(text)),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            sh_addr,
            sh_offset,
            sh_size: bytes.len() as u64,
            sh_addralign: 1,
            ..Default::default()
        });
    }
    if let Some((sh_offset, note, name)) = note {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_NOTE,
            sh_offset,
            sh_size: note.len() as u64,
            sh_addralign: 4,
            ..Default::default()
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    file
}
