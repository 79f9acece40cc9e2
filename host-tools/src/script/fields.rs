//! The values of `-F`: which columns a line has.

use std::str::FromStr;

use super::Itrace;
use crate::perf_data::Session;
use crate::{Error, Result};

bitflags::bitflags! {
    /// Columns, under perf's names.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(super) struct Fields: u32 {
        const COMM = 1 << 0;
        const PID = 1 << 1;
        const TID = 1 << 2;
        const CPU = 1 << 3;
        const TIME = 1 << 4;
        const PERIOD = 1 << 5;
        const EVENT = 1 << 6;
        const IP = 1 << 7;
        const SYM = 1 << 8;
        const SYMOFF = 1 << 9;
        const DSO = 1 << 10;
        const ADDR = 1 << 11;
        const FLAGS = 1 << 12;
        const INSN = 1 << 13;
        const INSNLEN = 1 << 14;
        const BRSTACK = 1 << 15;
        const SYNTH = 1 << 16;
    }
}

impl Fields {
    /// What every kind of sample shows by default.
    const COMMON: Self = (Self::COMM.union(Self::TID).union(Self::CPU).union(Self::TIME))
        .union(Self::EVENT.union(Self::IP).union(Self::SYM).union(Self::SYMOFF).union(Self::DSO));

    fn named(name: &str) -> std::result::Result<Self, String> {
        let all = || Self::all().iter_names().map(|(name, field)| (name.to_lowercase(), field));
        all().find(|(known, _)| known == name).map(|(_, field)| field).ok_or_else(|| {
            let names: Vec<_> = all().map(|(name, _)| name).collect();
            format!("the field {name:?} is not supported; these are: {}", names.join(", "))
        })
    }
}

/// One value of `-F`: all the fields, or with `+` and `-` changes to them.
#[derive(Clone, Copy, Debug, Default)]
pub struct FieldChoice {
    replaces: bool,
    added: Fields,
    removed: Fields,
}

impl FromStr for FieldChoice {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let mut choice = Self { replaces: !text.contains(['+', '-']), ..Self::default() };
        for word in text.split(',').filter(|word| !word.is_empty()) {
            let name = word.strip_prefix(['+', '-']).or(choice.replaces.then_some(word));
            let field = Fields::named(name.ok_or("give every field a + or a -, or else none")?)?;
            choice.added.set(field, !word.starts_with('-'));
            choice.removed.set(field, word.starts_with('-'));
        }
        let is_empty = (choice.added | choice.removed).is_empty();
        if is_empty { Err("no field is named".into()) } else { Ok(choice) }
    }
}

/// The columns of each kind of sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Columns {
    /// Those of instructions, branches and transactions.
    pub counted: Fields,
    /// Those of the events that only PT has.
    pub synthetic: Fields,
    /// Whether a branch shows where it went.
    pub targets: bool,
}

impl Columns {
    pub fn new(choices: &[FieldChoice], itrace: &Itrace, session: &Session) -> Result<Self> {
        let mut all = FieldChoice::default();
        for choice in choices {
            if choice.replaces {
                (all.replaces, all.added) = (true, all.added & Fields::FLAGS);
            }
            all.added = (all.added - choice.removed) | choice.added;
            all.removed = (all.removed - choice.added) | choice.removed;
        }
        let mut common = Fields::COMMON;
        common.set(Fields::TIME, session.timed);
        common.set(Fields::CPU, session.per_cpu);
        let chosen = |default: Fields, has_chain: bool| {
            let default = if all.replaces { Fields::empty() } else { default };
            let implied = if has_chain { Fields::IP | Fields::SYM } else { Fields::empty() };
            (default | implied | all.added) - all.removed
        };
        // perf looks for call chains in the first event of each kind alone, and branches have none.
        let counted = chosen(common | Fields::PERIOD, itrace.chain > 0 && !itrace.branches);
        let synthetic = chosen(common | Fields::SYNTH, itrace.chain > 0);
        if counted.contains(Fields::TIME) && !session.timed {
            return Err(Error::Usage(
                "the field \"time\" cannot be shown: the trace has none".into(),
            ));
        }
        if counted.contains(Fields::SYMOFF) && !counted.contains(Fields::SYM) {
            return Err(Error::Usage("the field \"symoff\" needs \"sym\"".into()));
        }
        let untouched = !all.replaces && Fields::FLAGS.contains(all.added | all.removed);
        Ok(Self { counted, synthetic, targets: untouched || counted.contains(Fields::ADDR) })
    }
}
