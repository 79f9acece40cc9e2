//! A flow to a [`History`].

use std::mem::{Discriminant, discriminant};
use std::ops::ControlFlow;

use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Detail, Gap, Sink};
use rustc_hash::FxHashMap;

use super::history::{Chunk, Head, History, MODES, MORE_TICKS, NO_TIME, SPELLED_OUT, What, Word};
use crate::decode::Follower;
use crate::recording::Origin;

/// A seek expands one chunk, so this bounds its cost.
const TOKENS_IN_A_CHUNK: usize = 256;

const NO_WORD: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Builder {
    history: History,
    /// The word in hand, and the number of each that is known.
    spelling: Vec<u8>,
    numbers: FxHashMap<Vec<u8>, u32>,
    /// The place of the last event of each kind at each address.
    events: FxHashMap<(Discriminant<Kind>, Option<u64>), u32>,
    /// How things stand, the last word of the chunk, and how many tokens that has room for.
    now: Chunk,
    last: Option<u32>,
    room: usize,
}

fn put(bytes: &mut Vec<u8>, value: impl serde::Serialize) {
    *bytes = postcard::to_extend(&value, std::mem::take(bytes)).expect("a vector has room");
}

impl Builder {
    pub fn finish(self) -> History {
        let mut history = History { instructions: self.now.instructions, ..self.history };
        history.dictionary.shrink_to_fit();
        history.words.shrink_to_fit();
        history.others.shrink_to_fit();
        history.tokens.shrink_to_fit();
        history.chunks.shrink_to_fit();
        history
    }

    /// Adds a token for the word in hand.
    fn say(&mut self, time: Option<u64>) {
        let History { dictionary, words, tokens, chunks, .. } = &mut self.history;
        let word = self.numbers.get(&self.spelling).copied().unwrap_or_else(|| {
            let start = u32::try_from(dictionary.len()).expect("4 GiB of different blocks");
            dictionary.extend(&self.spelling);
            words.push(Word { start, successors: [NO_WORD; 2] });
            self.numbers.insert(self.spelling.clone(), words.len() as u32 - 1);
            words.len() as u32 - 1
        });
        self.spelling.clear();
        if self.room == 0 {
            chunks.push(Chunk { start: tokens.len(), ..self.now });
            (self.room, self.last) = (TOKENS_IN_A_CHUNK, None);
        }
        self.room -= 1;

        let which = self.last.replace(word).and_then(|last| {
            let successors = &mut words[last as usize].successors;
            let which = successors.iter().position(|next| [word, NO_WORD].contains(next))?;
            successors[which] = word;
            Some(which as u8)
        });
        let ticks = time.map(|time| time.wrapping_sub(std::mem::replace(&mut self.now.time, time)));
        let few = ticks.map_or(NO_TIME, |ticks| ticks.min(MORE_TICKS.into()) as u8);
        tokens.push(few << 2 | which.unwrap_or(SPELLED_OUT));
        if which.is_none() {
            put(tokens, word);
        }
        if let (Some(ticks), MORE_TICKS) = (ticks, few) {
            put(tokens, ticks as i64);
        }
    }

    fn list(&mut self, what: What) -> u32 {
        self.history.others.push(what);
        self.history.others.len() as u32 - 1
    }
}

impl Follower<'_> for Builder {
    fn enter(&mut self, origin: Origin<'_>) {
        let core = origin.stream.cpu();
        if core != self.now.core {
            put(&mut self.spelling, Head::Core(core));
            self.say(None);
            self.now.core = core;
        }
    }
}

impl Sink for Builder {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let Block { ip, count, speculative, inferred, .. } = *block;
        let mode = MODES.iter().position(|mode| *mode == block.mode).unwrap_or(0) as u8;
        put(&mut self.spelling, Head::Block { ip, count, mode, speculative, inferred });
        for instruction in detail.instructions {
            self.spelling.push((instruction.class as u8) << 4 | instruction.length);
            if let Some(target) = instruction.target {
                put(&mut self.spelling, target.wrapping_sub(instruction.ip) as i64);
            }
        }
        self.say(detail.time);
        self.now.instructions += u64::from(count);
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        let Event { kind, ip, status, time, .. } = *event;
        if !status && !matches!(kind, Kind::Sync { .. }) {
            let (key, what) = ((discriminant(&kind), ip), What::Event { kind, ip });
            let known =
                self.events.get(&key).filter(|at| self.history.others[**at as usize] == what);
            let place = known.copied().unwrap_or_else(|| self.list(what));
            self.events.insert(key, place);
            put(&mut self.spelling, Head::Other(place));
            self.say(time);
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        let place = self.list(What::Gap(*gap));
        put(&mut self.spelling, Head::Other(place));
        self.say(gap.time);
        ControlFlow::Continue(())
    }
}
