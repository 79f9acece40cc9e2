//! The frames of gdb's remote protocol: `$`, a packet, `#` and a checksum.

use std::io::{self, BufRead, ErrorKind, Read, Write};

/// The most bytes between a client's `$` and `#`. More closes the connection.
pub const LARGEST_PACKET: usize = 1 << 16;

pub struct Wire<R, W> {
    reader: R,
    writer: W,
    /// Whether each packet is still answered with `+` or `-`.
    pub acknowledges: bool,
    /// The last reply, in case the client asks for it again.
    frame: Vec<u8>,
}

impl<R: BufRead, W: Write> Wire<R, W> {
    pub const fn new(reader: R, writer: W) -> Self {
        Self { reader, writer, acknowledges: true, frame: Vec::new() }
    }

    /// The next sound packet, unless the client has left.
    pub fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(byte) = self.reader.by_ref().bytes().next().transpose()? {
            match byte {
                b'$' => match (self.rest_of_frame()?, self.acknowledges) {
                    (Some(packet), acknowledges) => {
                        self.write(if acknowledges { b"+" } else { b"" })?;
                        return Ok(Some(packet));
                    }
                    (None, true) => self.write(b"-")?,
                    (None, false) => self.send(super::MALFORMED)?,
                },
                b'-' if self.acknowledges => self.repeat()?,
                // An acknowledgement, or a request to stop what has stopped already.
                _ => {}
            }
        }
        Ok(None)
    }

    /// Sends a reply, which has its escapes.
    pub fn send(&mut self, reply: &[u8]) -> io::Result<()> {
        self.frame = [b"$", reply, format!("#{:02x}", checksum(reply)).as_bytes()].concat();
        self.repeat()
    }

    /// The packet, if its checksum is right.
    fn rest_of_frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut packet = Vec::new();
        self.reader.by_ref().take(LARGEST_PACKET as u64 + 1).read_until(b'#', &mut packet)?;
        if packet.pop_if(|last| *last == b'#').is_none() && packet.len() > LARGEST_PACKET {
            let cause = format!("a packet has more than {LARGEST_PACKET} bytes");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        let mut stated = Vec::new();
        if self.reader.by_ref().take(2).read_to_end(&mut stated)? < 2 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "a packet was cut short"));
        }
        Ok((hex::decode(stated) == Ok(vec![checksum(&packet)])).then_some(packet))
    }

    fn repeat(&mut self) -> io::Result<()> {
        self.writer.write_all(&self.frame)?;
        self.writer.flush()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)?;
        self.writer.flush()
    }
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}
