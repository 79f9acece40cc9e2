//! The forms that a reply's bytes take.

use core::fmt;

pub type Sink<'a> = &'a mut dyn FnMut(&[u8]);

/// Text, as it is.
pub struct Text<'a>(pub Sink<'a>);

impl fmt::Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0)(text.as_bytes());
        Ok(())
    }
}

/// Passes on the stretches between special bytes in one piece each.
pub fn escape(bytes: &[u8], out: Sink<'_>) {
    let is_special = |byte: &u8| b"#$*}".contains(byte);
    for stretch in bytes.split_inclusive(is_special) {
        match stretch {
            [plain @ .., last] if is_special(last) => {
                out(plain);
                out(&[b'}', last ^ 0x20]);
            }
            _ => out(stretch),
        }
    }
}

pub fn hex(bytes: &[u8], out: Sink<'_>) {
    for byte in bytes {
        out(&[byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 }));
    }
}
