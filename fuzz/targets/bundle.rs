//! LLDB's trace bundles, with their traces, switches and modules, through any command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail_fuzz::Choices;
use ptrail_fuzz::host::{Folder, run_a_command};

fuzz_target!(|input: &[u8]| {
    let Some(folder) = Folder::read(input) else { return };
    let Some(root) = folder.write("trace.json") else { return };
    run_a_command(&root.path().join("trace.json"), &mut Choices::new(folder.choices));
});
