//! Captures out of a console log.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ptrail::capture::{CONSOLE_TAG, Frame, LONGEST_LINE, LONGEST_RECORD, MAGIC, VERSION, checksum};

/// How many earlier dumps a repeated one is compared with.
const REPEAT_REACH: usize = 64;

/// A record's number, and the number of the line among those of the record.
type Place = (u32, u32);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    body: Vec<u8>,
    is_last: bool,
}

/// One capture in a log.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    /// The identifier in its lines.
    pub id: u32,
    /// The number of the log's line at which it begins, from one.
    pub line: usize,
    /// The numbers of the lines that begin like its own and fail their checksum.
    pub damaged_lines: Vec<usize>,
    parts: BTreeMap<Place, Part>,
}

impl Dump {
    /// The capture as a file. A record that lacks a line is missing from it, and so is its number.
    pub fn to_file(&self) -> Vec<u8> {
        let mut file = [&MAGIC[..], &[VERSION]].concat();
        let (mut body, mut wanted) = (Vec::new(), None);
        for (&(number, index), part) in &self.parts {
            if index == 0 {
                body.clear();
            } else if wanted != Some((number, index)) {
                continue;
            }
            body.extend(&part.body);
            wanted = (!part.is_last && body.len() < LONGEST_RECORD).then_some((number, index + 1));
            if part.is_last && (1..=LONGEST_RECORD).contains(&body.len()) {
                Frame { number, body: &body }.emit(|bytes| file.extend(bytes));
            }
        }
        file
    }

    fn admits(&self, place: &Place, part: &Part) -> bool {
        self.parts.get(place).is_none_or(|held| held == part)
    }
}

/// What a console log holds.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The captures, oldest first.
    pub dumps: Vec<Dump>,
    /// The numbers of the damaged lines, if there is no sound line to tell whose they are.
    pub stray_lines: Vec<usize>,
}

impl Log {
    /// Finds the captures among whatever else `log` holds.
    pub fn scan(log: &[u8]) -> Self {
        let mut runs: Vec<Dump> = Vec::new();
        let (mut open, mut latest) = (HashMap::new(), None);
        let mut stray_lines = Vec::new();
        for (line, text) in (1..).zip(crate::text::lines(log)) {
            let text = anstream::adapter::strip_str(&text).to_string();
            for (start, _) in text.match_indices(CONSOLE_TAG) {
                let Some((id, place, part)) = parse(&text.as_bytes()[start..]) else {
                    latest
                        .map_or(&mut stray_lines, |run: usize| &mut runs[run].damaged_lines)
                        .push(line);
                    continue;
                };
                // Two boots can choose the same identifier, so a first line always begins a run.
                let goes_on = |run: &usize| place != (0, 0) && runs[*run].admits(&place, &part);
                let run = open.get(&id).copied().filter(goes_on).unwrap_or_else(|| {
                    let damaged_lines = std::mem::take(&mut stray_lines);
                    runs.push(Dump { id, line, damaged_lines, ..Dump::default() });
                    runs.len() - 1
                });
                runs[run].parts.insert(place, part);
                open.insert(id, run);
                latest = Some(run);
            }
        }
        Self { dumps: merge_repeats(runs), stray_lines }
    }
}

/// A log may show a dump twice, as the console got it and as `dmesg` replayed it.
fn merge_repeats(runs: Vec<Dump>) -> Vec<Dump> {
    let mut dumps: Vec<Dump> = Vec::new();
    for run in runs {
        let repeated = |dump: &&mut Dump| {
            dump.id == run.id && run.parts.iter().all(|(place, part)| dump.admits(place, part))
        };
        match dumps.iter_mut().rev().take(REPEAT_REACH).find(repeated) {
            Some(dump) => {
                dump.parts.extend(run.parts);
                dump.damaged_lines.extend(run.damaged_lines);
            }
            None => dumps.push(run),
        }
    }
    dumps
}

/// Reads the line whose tag begins `text`. Anything may follow its checksum.
fn parse(text: &[u8]) -> Option<(u32, Place, Part)> {
    let mark = text.iter().take(LONGEST_LINE).position(|byte| b".~".contains(byte))?;
    let (checked, rest) = text.split_at(mark + 1);
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    if hex(str::from_utf8(rest.get(..8)?).ok()?)? != checksum(checked) {
        return None;
    }
    let (id, rest) = str::from_utf8(&checked[CONSOLE_TAG.len()..mark]).ok()?.split_once(':')?;
    let (place, body) = rest.split_once(':')?;
    let (number, index) = place.split_once('+').unwrap_or((place, "0"));
    let part =
        Part { body: BASE64_STANDARD_NO_PAD.decode(body).ok()?, is_last: text[mark] == b'.' };
    Some((hex(id)?, (number.parse().ok()?, index.parse::<u16>().ok()?.into()), part))
}
