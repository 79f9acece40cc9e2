//! Console logs with captures among their lines, through any command.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::capture::{CONSOLE_TAG, Reader, checksum};
use ptrail_capture::Log;
use ptrail_fuzz::Choices;
use ptrail_fuzz::host::{Folder, run_a_command};

fuzz_target!(|input: &[u8]| {
    let Some(folder) = Folder::read(input) else { return };
    let (choices, mut log) = (&mut Choices::new(folder.choices), folder.main.to_vec());
    if choices.up_to(7) < 7 {
        log.split_mut(|&byte| byte == b'\n').for_each(|line| _ = mend_checksum(line));
    }
    // Whatever is wrong with the lines, the records that are taken from them are whole.
    for dump in Log::scan(&log).dumps {
        assert!(Reader::new(&dump.to_file()).unwrap().all(|frame| frame.is_ok()));
    }
    let Some(root) = (Folder { main: &log, ..folder }).write("serial.log") else { return };
    run_a_command(&root.path().join("serial.log"), choices);
});

/// Lets a changed line through to its parser.
fn mend_checksum(line: &mut [u8]) -> Option<()> {
    let start = line.windows(CONSOLE_TAG.len()).position(|it| it == CONSOLE_TAG.as_bytes())?;
    let mark = line[start..].iter().position(|byte| b".~".contains(byte))?;
    let (checked, rest) = line[start..].split_at_mut(mark + 1);
    rest.get_mut(..8)?.copy_from_slice(format!("{:08x}", checksum(checked)).as_bytes());
    Some(())
}
