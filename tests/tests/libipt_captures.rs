//! The wrapper drives libipt properly: it is only a fair peer if it decodes the captures in full.

#![cfg(feature = "libipt")]

use ptrail_tests::corpus::{self, Capture};
use ptrail_tests::libipt::{self, Image, Setup};

#[test]
fn libipt_counts_every_instruction_cold_and_warm() {
    let Some(root) = corpus::root() else { return };
    for name in corpus::CAPTURES {
        let capture = Capture::load(&root, name);
        let (trace, setup, mut image) = (&capture.trace, Setup::of(&capture), Image::of(&capture));
        for pass in ["cold", "warm"] {
            let mut count = 0;
            let failures =
                libipt::blocks(trace, &setup, &mut image, |block| count += u64::from(block.ninsn));
            assert_eq!((count, failures), (capture.instructions, vec![]), "{name}, {pass}");
        }
        let mut count = 0;
        let failures = libipt::instructions(trace, &setup, &mut image, |_| count += 1);
        assert_eq!((count, failures), (capture.instructions, vec![]), "{name}");
        assert_eq!(libipt::packets(trace, &setup, |_| ()), [], "{name}");
    }
}
