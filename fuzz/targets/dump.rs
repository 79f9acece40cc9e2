//! Memory dumps, raw or ELF, through any command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::collect::{Header, HeaderError, Record};
use ptrail_fuzz::host::{Folder, run_a_command};
use ptrail_fuzz::{Choices, Machine, copy};

// A dump is mostly zeros, so the input has only the rest. Its addresses are offsets in the file.
fuzz_target!(|input: &[u8]| {
    let Ok(machine) = postcard::from_bytes::<Machine>(input) else { return };
    let choices = &mut Choices::new(machine.choices);
    let mut file = vec![0; u64::from_le_bytes(machine.registers[0]) as usize % (1 << 17)];
    for (offset, bytes) in &machine.memory {
        copy(bytes, file.get_mut(u64::from_le_bytes(*offset) as usize..).unwrap_or_default());
    }
    if choices.up_to(7) < 7 {
        file.as_chunks_mut().0.iter_mut().for_each(mend_checksums);
    }
    let root = Folder { main: &file, ..Folder::default() }.write("vmcore").unwrap();
    run_a_command(&root.path().join("vmcore"), choices);
});

/// Lets a changed header through. Words 24 and 30 are FNV-1a, of the set-up and of the position.
fn mend_checksums(header: &mut [u8; Header::SIZE]) {
    if Record::parse(header) != Err(HeaderError::Absent) {
        for (first, sum) in [(0, 24 * 8), (24 * 8, 30 * 8)] {
            let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            let hash = header[first..sum].iter().fold(0xcbf2_9ce4_8422_2325, step);
            copy(&hash.to_le_bytes(), &mut header[sum..]);
        }
    }
}
