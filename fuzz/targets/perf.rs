//! perf.data as a file, a pipe or a folder, with its binaries, through any command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail_fuzz::Choices;
use ptrail_fuzz::host::{Folder, run_a_command};

fuzz_target!(|input: &[u8]| {
    let Some(folder) = Folder::read(input) else { return };
    let Some(root) = folder.write("data") else { return };
    run_a_command(&root.path().join("data"), &mut Choices::new(folder.choices));
});
