//! Capture files, through any command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::capture::{MAGIC, checksum};
use ptrail_fuzz::Choices;
use ptrail_fuzz::host::{Folder, run_a_command};

fuzz_target!(|input: &[u8]| {
    let Some(folder) = Folder::read(input) else { return };
    let (choices, mut file) = (&mut Choices::new(folder.choices), folder.main.to_vec());
    if choices.up_to(7) < 7 {
        mend_checksums(&mut file);
    }
    let Some(root) = (Folder { main: &file, ..folder }).write("crash.ptrail") else { return };
    run_a_command(&root.path().join("crash.ptrail"), choices);
});

/// Lets a changed record through to its parser. A frame is a marker, a size of two bytes, a number
/// of four, the body and the checksum.
fn mend_checksums(file: &mut [u8]) -> Option<()> {
    let mut rest = file.get_mut(MAGIC.len() + 1..)?;
    loop {
        let size = u16::from_le_bytes(*rest.get(1..)?.first_chunk()?);
        let (checked, after) = rest.split_at_mut_checked(7 + usize::from(size))?;
        let sum;
        (sum, rest) = after.split_first_chunk_mut()?;
        *sum = checksum(checked).to_le_bytes();
    }
}
