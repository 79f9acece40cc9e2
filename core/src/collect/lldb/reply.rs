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

/// Writes `bytes` as a packet's binary data. The stretches between escapes come in one piece each.
pub fn escape(mut bytes: &[u8], out: &mut dyn FnMut(&[u8])) {
    while let Some(at) = bytes.iter().position(|byte| matches!(byte, b'#' | b'$' | b'*' | b'}'))
        && let Some((plain, [special, rest @ ..])) = bytes.split_at_checked(at)
    {
        out(plain);
        out(&[b'}', special ^ 0x20]);
        bytes = rest;
    }
    out(bytes);
}

pub fn hex(bytes: &[u8], out: Sink<'_>) {
    for byte in bytes {
        out(&[byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 }));
    }
}
