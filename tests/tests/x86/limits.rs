//! Input that is cut short, too long or no instruction at all.

use ptrail::cpu::Mode;
use ptrail::x86::{self, Error, MAX_LENGTH};

use crate::oracle::MODES;

/// Checks that the instruction in `bytes` needs its first `length` bytes and no others.
pub fn assert_ends_after(length: usize, bytes: &[u8], mode: Mode) {
    let alone = x86::decode(&bytes[..length], mode);
    assert_eq!(alone, x86::decode(bytes, mode), "{bytes:02x?} in {mode:?}");
    for cut in (0..length).map(|end| &bytes[..end]) {
        assert_eq!(x86::decode(cut, mode), Err(Error::Truncated), "{cut:02x?} in {mode:?}");
    }
}

#[test]
fn the_sixteenth_byte_makes_an_instruction_invalid() {
    let after = |count, rest: &[u8]| [&vec![0x2e; count], rest].concat();
    for mode in MODES {
        let length = |bytes: Vec<u8>| x86::decode(&bytes, mode).map(|ours| ours.length);
        assert_eq!(length(after(14, &[0x90])), Ok(15));
        assert_eq!(length(after(15, &[0x90])), Err(Error::Invalid));
        assert_eq!(length(after(13, &[0xeb, 0])), Ok(15));
        assert_eq!(length(after(14, &[0xeb])), Err(Error::Invalid));
        assert_eq!(length(after(14, &[])), Err(Error::Truncated));
        assert_eq!(length(after(1000, &[0x90])), Err(Error::Invalid));
    }
    assert_eq!(x86::decode(&[0x48; 1000], Mode::Bits64), Err(Error::Invalid));
}

#[test]
fn unassigned_encodings_keep_to_the_same_rules() {
    let leads = [0x0f, 0x38, 0x48, 0x62, 0x66, 0x67, 0xc4, 0xc5, 0xd5, 0xf3, 0xf7, 0xff];
    let mut too_long = 0;
    for mode in MODES {
        for (count, lead) in [0, 1, 9, 13].into_iter().flat_map(|n| leads.map(|lead| (n, lead))) {
            for [a, b] in (0..=u16::MAX).step_by(7).map(u16::to_le_bytes) {
                let bytes = [&[0x66; 13][..count], &[lead, a, b, !a, b], &[0x84; 12]].concat();
                let ours = x86::decode(&bytes, mode);
                assert_ne!(ours, Err(Error::Truncated), "{bytes:02x?} in {mode:?}");
                let length = ours.map_or(MAX_LENGTH, |ours| ours.length.into());
                assert!((1..=MAX_LENGTH).contains(&length), "{bytes:02x?} in {mode:?}");
                assert_ends_after(length, &bytes, mode);
                too_long += usize::from(ours.is_err());
            }
        }
    }
    assert!(too_long > 100_000, "only {too_long} were too long");
}
