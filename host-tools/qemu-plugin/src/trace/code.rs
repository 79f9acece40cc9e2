//! The code that ran, and how it changed.

use std::collections::BTreeMap;

use super::Clock;

const LINE: usize = 64;

/// Code bytes that hold from some time on, until a later piece overlays them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The address space, or `None` for all.
    pub cr3: Option<u64>,
    pub from: u64,
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// What is known of one byte.
#[derive(Clone, Copy)]
struct Byte {
    first: u8,
    latest: u8,
}

type Line = [Option<Byte>; LINE];

/// Every byte of code that has run.
#[derive(Default)]
pub struct CodeLog {
    lines: BTreeMap<(Option<u64>, u64), Box<Line>>,
    changes: Vec<Piece>,
}

impl CodeLog {
    /// Notes that `bytes` are at `address` now. If others were there before, the clock ticks.
    pub fn note(&mut self, cr3: Option<u64>, address: u64, bytes: &[u8], clock: &Clock) {
        let (mut done, mut changed) = (0, false);
        while done < bytes.len() {
            let next = address.wrapping_add(done as u64);
            let offset = next as usize % LINE;
            let line = self.lines.entry((cr3, next - offset as u64));
            let line = line.or_insert_with(|| Box::new([None; LINE]));
            for (known, &byte) in line[offset..].iter_mut().zip(&bytes[done..]) {
                let known = known.get_or_insert(Byte { first: byte, latest: byte });
                changed |= std::mem::replace(&mut known.latest, byte) != byte;
            }
            done += LINE - offset;
        }
        if changed {
            self.changes.push(Piece { cr3, from: clock.change(), address, bytes: bytes.into() });
        }
    }

    /// Each byte as it first ran, and then the changes in order of time.
    pub fn pieces(&self) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        for (&(cr3, start), line) in &self.lines {
            for (offset, byte) in line.iter().enumerate() {
                let (address, Some(byte)) = (start + offset as u64, byte) else { continue };
                match pieces.last_mut() {
                    Some(last)
                        if last.cr3 == cr3 && address - last.address == last.bytes.len() as u64 =>
                    {
                        last.bytes.push(byte.first);
                    }
                    _ => pieces.push(Piece { cr3, from: 0, address, bytes: vec![byte.first] }),
                }
            }
        }
        pieces.extend_from_slice(&self.changes);
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_bytes_at_an_address_are_a_change_only_within_one_address_space() {
        let (mut log, clock) = (CodeLog::default(), Clock::default());
        log.note(None, 0x3e, b"abcd", &clock);
        log.note(None, 0x41, b"def", &clock);
        log.note(Some(0x1000), 0x3e, b"xy", &clock);
        clock.count(100);
        log.note(None, 0x43, b"FG", &clock);
        log.note(None, 0x43, b"f", &clock);

        let piece =
            |cr3, from, address, bytes: &[u8]| Piece { cr3, from, address, bytes: bytes.into() };
        let expected = [
            piece(None, 0, 0x3e, b"abcdefG"),
            piece(Some(0x1000), 0, 0x3e, b"xy"),
            piece(None, 101, 0x43, b"FG"),
            piece(None, 102, 0x43, b"f"),
        ];
        assert_eq!(log.pieces(), expected);
    }
}
