//! The search for headers, and the choice among them.

use std::cmp::Reverse;

use ptrail::collect::{Header, HeaderError, Record};

use crate::message::some_of;
use crate::recording::Memory;
use crate::{Error, Result};

/// A sound header.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub address: u64,
    pub record: Record,
}

/// The headers in a dump.
#[derive(Debug)]
pub struct Headers {
    sound: Vec<Found>,
    /// Names those that are not used.
    pub notes: Vec<String>,
    /// Whether there is none at all, not even a damaged one.
    pub none: bool,
}

impl Headers {
    pub fn find(memory: &Memory) -> Self {
        let (mut sound, mut damaged) = (Vec::new(), Vec::new());
        for (start, bytes) in &memory.runs {
            let skip = start.wrapping_neg() as usize % Header::SIZE;
            let places = bytes.get(skip..).unwrap_or_default().as_chunks().0;
            for (index, place) in places.iter().enumerate() {
                let address = start + (skip + index * Header::SIZE) as u64;
                match Record::parse(place) {
                    Ok(record) => sound.push(Found { address, record }),
                    Err(HeaderError::Absent) => {}
                    Err(error) => damaged.push(format!("{address:#x} ({error})")),
                }
            }
        }
        let none = sound.is_empty() && damaged.is_empty();
        let mut headers = Self { sound, notes: Vec::new(), none };
        headers.name("unusable", &damaged);
        headers
    }

    /// One header for each CPU of a session: the `choice`th from the oldest, or else the newest.
    pub fn choose(&mut self, choice: Option<usize>) -> Result<Vec<Found>> {
        let mut sound = std::mem::take(&mut self.sound);
        sound.sort_by_key(|Found { record, .. }| {
            (record.label.session, record.label.cpu, Reverse(record.state.tsc))
        });
        let session = |found: &Found| found.record.label.session;
        let sessions: Vec<_> = sound.chunk_by(|a, b| session(a) == session(b)).collect();
        let count = sessions.len();
        if let Some(other) = choice.filter(|number| !(1..=count).contains(number)) {
            return Err(Error::Usage(format!("there is no dump {other}; the input has {count}")));
        }

        let (mut chosen, mut stale) = (Vec::<Found>::new(), Vec::new());
        for (number, headers) in (1..).zip(sessions) {
            for found in headers {
                let (address, cpu) = (found.address, found.record.label.cpu);
                match chosen.last().filter(|newer| newer.record.label.cpu == cpu) {
                    _ if number != choice.unwrap_or(count) => {
                        stale.push(format!("{address:#x} (core {cpu}, shown by --dump {number})"));
                    }
                    None => chosen.push(*found),
                    Some(newer) if newer.record == found.record => {}
                    Some(_) => stale.push(format!("{address:#x} (an older one of core {cpu})")),
                }
            }
        }
        self.name(if choice.is_some() { "other" } else { "stale" }, &stale);
        Ok(chosen)
    }

    fn name(&mut self, kind: &str, headers: &[String]) {
        if !headers.is_empty() {
            self.notes.push(format!("{kind} headers are left out, at {}", some_of(headers.iter())));
        }
    }
}
