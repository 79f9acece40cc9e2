//! Text as people save it. It is decoded as it is read, so a large file is never copied.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A longer line is cut at the next carriage return, or else after as many bytes again.
const LONG_LINE: u64 = 1 << 20;

/// `bytes` as valid UTF-8. They are UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> impl BufRead {
    let mut decoder = DecodeReaderBytesBuilder::new();
    BufReader::new(decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes))
}

/// The lines of the [decoded](decode) `bytes`, with no white space at their ends. Only a line feed
/// ends a line, as it does for the tools that number them.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = String> {
    let mut text = decode(bytes);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        for end in *b"\n\r" {
            if !line.ends_with(b"\n") {
                text.by_ref().take(LONG_LINE).read_until(end, &mut line).ok()?;
            }
        }
        (!line.is_empty()).then(|| String::from_utf8_lossy(&line).trim_end().into())
    })
}
