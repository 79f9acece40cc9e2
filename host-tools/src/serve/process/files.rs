//! The files from which a debugger takes symbols. It is told their paths, and opens them itself.

use std::path::Path;
use std::{fs, io};

use object::{Object, ObjectSection};

use super::Process;
use crate::code_files::stand_in::Form;
use crate::code_files::{Modules, safe_name};

/// An ELF file, and where it was loaded.
pub struct File {
    pub path: String,
    /// The address of its first segment.
    pub address: u64,
    /// How far that is above the one that it was linked for.
    pub shift: u64,
    /// The address of its dynamic section, against which gdb checks the shift.
    pub dynamic: u64,
    /// The address of its entry point, from which LLDB learns the shift of a program.
    pub entry: u64,
}

impl Process<'_> {
    /// Lets debuggers find symbols: in the binaries that are at hand, and else in stand-ins with
    /// the recording's own, which are written to `folder`.
    pub fn offer_symbols(&mut self, folder: &Path) -> io::Result<()> {
        let pid = self.stop().who.pid.unwrap_or(self.pid());
        // LLDB forgets where all files are whenever it meets another program.
        let form = Form { is_32_bit: !self.is_64_bit(), is_library: true, ..Form::default() };
        let mut modules = Modules::new(self.recording, form).of_process(pid, &self.code);
        // The first counts as the program, which Linux loads below its libraries.
        modules.sort_by_key(|module| (module.original.is_none(), module.address));
        for (number, module) in modules.into_iter().enumerate() {
            let (path, shift) = match module.original {
                Some(binary) => (binary.path.clone(), binary.shift),
                None => {
                    let folder = folder.join(number.to_string());
                    let path = folder.join(safe_name(module.path.as_ref()));
                    fs::create_dir(folder)?;
                    fs::write(&path, &module.bytes)?;
                    (path, 0)
                }
            };
            let elf = object::File::parse(&module.bytes[..]).ok();
            let dynamic =
                elf.as_ref().and_then(|elf| Some(elf.section_by_name(".dynamic")?.address()));
            self.files.push(File {
                path: std::path::absolute(path)?.to_string_lossy().into(),
                address: module.address,
                shift,
                dynamic: dynamic.map_or(0, |address| address.wrapping_add(shift)),
                entry: elf.map_or(0, |elf| elf.entry().wrapping_add(shift)),
            });
        }
        Ok(())
    }
}
