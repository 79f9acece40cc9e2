//! What surrounds a record's body: a frame in a file, or lines on a console.

use crc::{CRC_32_ISO_HDLC, Crc, Table};

/// The first bytes of a capture file. The version follows, in one byte.
pub const MAGIC: [u8; 8] = *b"\x89PTRAIL\n";

/// The version of the format.
pub const VERSION: u8 = 1;

/// What each console line begins with. The digit is the version.
pub const CONSOLE_TAG: &str = "ptrail1:";

/// The most bytes in the body of a record.
pub const LONGEST_RECORD: usize = 16384;

/// The most bytes in a console line, with its line feed.
pub const LONGEST_LINE: usize = CONSOLE_TAG.len() + 9 + 15 + LINE_BODY / 3 * 4 + LINE_END;

/// The first byte of a frame.
pub(super) const MARKER: u8 = 0xa7;

/// The bytes of a frame that are not its body: marker, length, number and checksum.
const FRAME_OVERHEAD: usize = 1 + 2 + 4 + 4;

/// The most bytes of a body in one line.
const LINE_BODY: usize = 96;

/// The mark, the checksum and the line feed.
const LINE_END: usize = 1 + 8 + 1;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// The checksum of frames and lines: the CRC-32 of zlib.
#[inline(never)]
pub fn checksum(bytes: &[u8]) -> u32 {
    // Only a reader links these 16 KiB of tables.
    static QUICK: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);
    QUICK.checksum(bytes)
}

/// Takes finished output.
pub(super) type Output<'a> = &'a mut dyn FnMut(&[u8]);

/// Wraps one body after another. It holds at most a line's worth.
pub(super) struct Framer {
    /// The dump's identifier, on a console.
    dump: Option<u32>,
    number: u32,
    /// How many bytes of the body are still to come, and how many lines it has filled.
    left: usize,
    part: u32,
    /// Up to three bytes that wait to become four characters.
    group: u32,
    grouped: u32,
    in_line: usize,
    held: [u8; LONGEST_LINE],
    len: usize,
    crc: crc::Digest<'static, u32>,
}

impl Framer {
    pub const fn new(dump: Option<u32>) -> Self {
        Self {
            dump,
            number: 0,
            left: 0,
            part: 0,
            group: 0,
            grouped: 0,
            in_line: 0,
            held: [0; LONGEST_LINE],
            len: 0,
            crc: CRC.digest(),
        }
    }

    pub const fn is_console(&self) -> bool {
        self.dump.is_some()
    }

    /// At most how many bytes of output a body of `size` becomes.
    pub const fn cost(&self, size: usize) -> u64 {
        if !self.is_console() {
            return (size + FRAME_OVERHEAD) as u64;
        }
        (size.div_ceil(LINE_BODY) * (LONGEST_LINE - LINE_BODY / 3 * 4) + size.div_ceil(3) * 4)
            as u64
    }

    /// Begins the record `number`, whose body has `size` bytes.
    pub fn open(&mut self, number: u32, size: u16) {
        (self.number, self.left, self.part) = (number, size.into(), 0);
        if !self.is_console() {
            let ([a, b], [c, d, e, f]) = (size.to_le_bytes(), number.to_le_bytes());
            self.hold_all(&[MARKER, a, b, c, d, e, f]);
        }
    }

    /// Takes more of the body, and ends the record with its last byte.
    #[inline(never)]
    pub fn put(&mut self, bytes: &[u8], out: Output<'_>) {
        if let Some(dump) = self.dump {
            return bytes.iter().for_each(|byte| self.put_in_line(dump, *byte, out));
        }
        if self.len + bytes.len() + 4 <= LONGEST_LINE {
            self.hold_all(bytes);
        } else {
            self.release(out);
            self.crc.update(bytes);
            out(bytes);
        }
        self.left = self.left.saturating_sub(bytes.len());
        if self.left == 0 && !bytes.is_empty() {
            let crc = self.take_checksum();
            self.hold_all(&crc.to_le_bytes());
            self.release(out);
            self.take_checksum();
        }
    }

    fn put_in_line(&mut self, dump: u32, byte: u8, out: Output<'_>) {
        if self.in_line == 0 {
            self.hold_all(CONSOLE_TAG.as_bytes());
            self.hold_hex(dump);
            self.hold(b':');
            self.hold_decimal(self.number);
            if self.part > 0 {
                self.hold(b'+');
                self.hold_decimal(self.part);
            }
            self.hold(b':');
        }
        (self.group, self.grouped) = (self.group << 8 | u32::from(byte), self.grouped + 1);
        (self.left, self.in_line) = (self.left.saturating_sub(1), self.in_line + 1);
        if self.grouped == 3 || self.left == 0 {
            self.hold_group();
        }
        if self.in_line == LINE_BODY || self.left == 0 {
            self.hold(if self.left == 0 { b'.' } else { b'~' });
            let crc = self.take_checksum();
            self.hold_hex(crc);
            self.hold(b'\n');
            self.release(out);
            self.take_checksum();
            (self.in_line, self.part) = (0, self.part + 1);
        }
    }

    /// Base64 with no padding. The crates for it have panic paths.
    fn hold_group(&mut self) {
        const ALPHABET: &[u8; 64] =
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let mut bits = self.group << (32 - 8 * self.grouped);
        for _ in 0..=self.grouped {
            self.hold(ALPHABET.get(bits as usize >> 26).copied().unwrap_or(0));
            bits <<= 6;
        }
        self.grouped = 0;
    }

    #[inline(never)]
    fn hold_hex(&mut self, value: u32) {
        for place in (0..8).rev() {
            let digit = (value >> (4 * place) & 0xf) as u8;
            self.hold(digit + if digit < 10 { b'0' } else { b'a' - 10 });
        }
    }

    #[inline(never)]
    fn hold_decimal(&mut self, value: u32) {
        let mut unit = 1_000_000_000;
        while unit > 0 {
            if value >= unit || unit == 1 {
                self.hold(b'0' + (value / unit % 10) as u8);
            }
            unit /= 10;
        }
    }

    fn hold(&mut self, byte: u8) {
        self.hold_all(&[byte]);
    }

    #[inline(never)]
    fn hold_all(&mut self, bytes: &[u8]) {
        self.crc.update(bytes);
        self.len += crate::copy_prefix(self.held.get_mut(self.len..).unwrap_or_default(), bytes);
    }

    /// The checksum of all since the last call.
    fn take_checksum(&mut self) -> u32 {
        core::mem::replace(&mut self.crc, CRC.digest()).finalize()
    }

    fn release(&mut self, out: Output<'_>) {
        out(self.held.get(..core::mem::take(&mut self.len)).unwrap_or_default());
    }
}
