//! Length, class and target against iced-x86, over the encoding space and over real code.

use ptrail::cpu::Mode;
use ptrail::x86::{self, MAX_LENGTH};
use ptrail_tests::corpus::{self, CAPTURES, Capture};

use crate::limits::assert_ends_after;
use crate::oracle::{self, MODES};

const MAPS: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
const LEGACY_PREFIXES: [u8; 11] =
    [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];

/// One ModRM byte of each size, and a register and a memory form for each `reg`.
fn some_modrms() -> impl Iterator<Item = u8> + Clone {
    (0..8).flat_map(|reg| [reg << 3 | 4, 0xc1 | reg << 3]).chain([0x05, 0x06, 0x44, 0x80])
}

/// Compares encodings in one mode, and counts those that iced-x86 knows.
struct Comparison {
    mode: Mode,
    valid: u64,
}

impl Comparison {
    /// Runs `sweep` in each mode and gives the three counts.
    fn in_each_mode(sweep: impl Fn(&mut Self)) -> [u64; 3] {
        MODES.map(|mode| {
            let mut comparison = Self { mode, valid: 0 };
            sweep(&mut comparison);
            comparison.valid
        })
    }

    /// Checks the instruction that starts with `parts`, with two fillers in turn after them: a SIB
    /// byte with and without a base, and displacements of both signs.
    fn check(&mut self, parts: &[&[u8]]) {
        let mut bytes = [if self.valid.is_multiple_of(2) { 0x9a } else { 0x1d }; 24];
        bytes.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
        // Addresses near the points where 16, 32 and 64 bits wrap.
        let ips = [0, 0xfffa, 0x1234_5678, 0xffff_fffa, u64::MAX - 5];
        self.check_at(&bytes, ips[(self.valid % 5) as usize]);
    }

    fn check_at(&mut self, bytes: &[u8], ip: u64) {
        let mode = self.mode;
        let ours = x86::decode(bytes, mode);
        let Some(theirs) = oracle::decode(bytes, mode, ip) else {
            let in_range = |length: u8| (1..=MAX_LENGTH.min(bytes.len())).contains(&length.into());
            assert!(ours.is_err() || in_range(ours.unwrap().length), "{bytes:02x?} in {mode:?}");
            return;
        };
        let (length, class) = (theirs.len(), oracle::class(&theirs));
        let target = class.has_target().then(|| theirs.near_branch_target());
        let found = ours.map(|ours| (usize::from(ours.length), ours.class, ours.target(ip)));
        assert_eq!(found, Ok((length, class, target)), "{bytes:02x?} in {mode:?} at {ip:#x}");
        assert_ends_after(length, bytes, mode);
        self.valid += 1;
    }

    /// Checks every opcode after `head` with each of `modrms`.
    fn check_opcodes(&mut self, head: [&[u8]; 2], modrms: impl Iterator<Item = u8> + Clone) {
        for opcode in 0..=0xff {
            modrms.clone().for_each(|modrm| self.check(&[head[0], head[1], &[opcode, modrm]]));
        }
    }

    /// The legacy prefixes, and in 64-bit code the given REX bytes.
    fn prefixes(&self, rex: impl IntoIterator<Item = u8>) -> Vec<u8> {
        let rex = rex.into_iter().filter(|_| self.mode == Mode::Bits64);
        LEGACY_PREFIXES.into_iter().chain(rex).collect()
    }
}

/// A newer iced-x86 may know more encodings, but a sweep must never shrink.
#[track_caller]
fn assert_at_least(counts: &[u64], least: &[u64]) {
    println!("compared {counts:?}");
    assert!(counts.iter().zip(least).all(|(count, least)| count >= least), "only {counts:?}");
}

#[test]
fn every_opcode_and_modrm_under_each_prefix() {
    let counts = Comparison::in_each_mode(|comparison| {
        for map in MAPS {
            comparison.check_opcodes([&[], map], 0..=0xff);
            for prefix in comparison.prefixes(0x40..=0x4f) {
                comparison.check_opcodes([&[prefix], map], 0..=0xff);
            }
        }
    });
    assert_at_least(&counts, &[1_350_000, 1_350_000, 3_170_000]);
}

#[test]
fn every_opcode_under_each_pair_of_prefixes() {
    let counts = Comparison::in_each_mode(|comparison| {
        let prefixes = comparison.prefixes([0x40, 0x44, 0x48]);
        for pair in prefixes.iter().flat_map(|&a| prefixes.iter().map(move |&b| [a, b])) {
            MAPS.iter().for_each(|map| comparison.check_opcodes([&pair, map], some_modrms()));
        }
    });
    assert_at_least(&counts, &[930_000, 930_000, 1_510_000]);
}

#[test]
fn opcodes_that_a_prefix_extends_under_each_three_prefixes() {
    let counts = Comparison::in_each_mode(|comparison| {
        let prefixes = comparison.prefixes([0x48]);
        for (a, b) in prefixes.iter().flat_map(|&a| prefixes.iter().map(move |&b| (a, b))) {
            for (&c, opcode) in prefixes.iter().flat_map(|c| [1, 0x78, 0xae, 0xc7].map(|o| (c, o)))
            {
                (0..=0xff).for_each(|modrm| comparison.check(&[&[a, b, c, 0x0f, opcode, modrm]]));
            }
        }
    });
    assert_at_least(&counts, &[500_000, 500_000, 720_000]);
}

#[test]
fn every_modrm_and_sib_in_each_encoding() {
    let heads: [&[u8]; 8] = [
        &[0x8b],
        &[0x48, 0x81],
        &[0x0f, 0xaf],
        &[0x66, 0x0f, 0x38, 0x00],
        &[0x66, 0x4f, 0x0f, 0x3a, 0x0f],
        &[0xc5, 0xf8, 0x58],
        &[0xc4, 0xe3, 0x79, 0x0f],
        &[0x62, 0xf3, 0x7d, 0x48, 0x0f],
    ];
    let counts = Comparison::in_each_mode(|comparison| {
        for head in heads {
            for operand in (0..=u16::MAX).map(u16::to_le_bytes) {
                comparison.check(&[head, &operand]);
                comparison.check(&[&[0x67], head, &operand]);
            }
        }
    });
    assert_at_least(&counts, &[1 << 20; 3]);
}

#[test]
fn every_vex_opcode() {
    let counts = Comparison::in_each_mode(|comparison| {
        // W, L and pp take every value; vvvv names no register, as is valid everywhere.
        for fields in (0..=0xff).filter(|fields| fields & 0x78 == 0x78) {
            comparison.check_opcodes([&[0xc5, fields], &[]], 0..=0xff);
            for map in 0..32 {
                comparison.check_opcodes([&[0xc4, 0xe0 | map, fields], &[]], some_modrms());
            }
        }
    });
    assert_at_least(&counts, &[630_000, 630_000, 199_000]);
}

#[test]
fn every_evex_opcode() {
    let counts = Comparison::in_each_mode(|comparison| {
        for (map, w, pp) in (0..64).map(|bits| (bits >> 3, bits >> 2 & 1, bits & 3)) {
            // Each vector length with and without a mask, then broadcast and zeroing.
            for last in [0x08, 0x09, 0x28, 0x29, 0x48, 0x49, 0x58, 0xc9] {
                let evex = [0x62, 0xf0 | map, w << 7 | 0x7c | pp, last];
                comparison.check_opcodes([&evex, &[]], some_modrms());
            }
        }
    });
    assert_at_least(&counts, &[95_000; 3]);
}

#[test]
fn every_value_of_the_vex_and_evex_fields() {
    let counts = Comparison::in_each_mode(|comparison| {
        for [a, b] in (0..=u16::MAX).map(u16::to_le_bytes) {
            for rest in [[0x58, 0x04], [0x0f, 0xc1], [0xc2, 0x80]] {
                comparison.check(&[&[0xc5, a, b], &rest]);
                comparison.check(&[&[0xc4, a, b], &rest]);
                comparison.check(&[&[0x62, a, b, 0x48], &rest]);
                comparison.check(&[&[0x62, 0xf1, a, b], &rest]);
            }
        }
    });
    assert_at_least(&counts, &[450_000, 450_000, 43_000]);
}

#[test]
fn runs_of_prefixes_up_to_the_longest_instruction() {
    let counts = Comparison::in_each_mode(|comparison| {
        for prefix in comparison.prefixes([0x48]) {
            for run in (3..=MAX_LENGTH + 1).map(|count| vec![prefix; count]) {
                for map in MAPS {
                    comparison.check_opcodes([&run, map], [0x04, 0xd0].into_iter());
                }
            }
        }
    });
    assert_at_least(&counts, &[100_000, 95_000, 97_000]);
}

#[test]
fn every_byte_offset_in_the_code_of_the_captures() {
    let Some(root) = corpus::root() else { return };
    let counts = CAPTURES.map(|name| {
        let mut comparison = Comparison { mode: Mode::Bits64, valid: 0 };
        for (address, code) in Capture::load(&root, name).mapped() {
            for (offset, ip) in (0..code.len()).zip(address..) {
                comparison.check_at(&code[offset..code.len().min(offset + 24)], ip);
            }
        }
        comparison.valid
    });
    assert_at_least(&counts, &[660_000, 145_000, 590_000, 1_590_000, 3_480_000, 11_000]);
}
