//! The value of `--itrace`: which samples to make.

use std::str::FromStr;

/// The most entries in a call chain or a list of last branches.
const LONGEST_LIST: u64 = 1024;

/// How far apart instruction samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// So many instructions.
    Instructions(u64),
    /// So many ticks of the TSC.
    Ticks(u64),
    /// So many nanoseconds.
    Nanoseconds(u64),
}

/// Which samples to make. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Itrace {
    /// `i`: instructions, this far apart.
    pub instructions: Option<Period>,
    /// `b`, `c` or `r`: branches. They are all of them unless `calls` or `returns` is set.
    pub branches: bool,
    /// `c`: calls, interrupts and ends of tracing.
    pub calls: bool,
    /// `r`: returns and starts of tracing.
    pub returns: bool,
    /// `x`: transactions.
    pub transactions: bool,
    /// `w`: `PTWRITE`.
    pub ptwrites: bool,
    /// `p`: power events, changes of frequency and PSBs.
    pub power: bool,
    /// `e`: errors.
    pub errors: bool,
    /// `e-o`: no errors for overflows.
    pub hide_overflows: bool,
    /// `e-l`: no errors for lost trace.
    pub hide_losses: bool,
    /// `g`: the most entries in a call chain, or zero for none.
    pub chain: usize,
    /// `l`: the most last branches, or zero for none.
    pub last_branches: usize,
    /// `s`: how many samples to leave out first.
    pub skip: u64,
}

impl Itrace {
    /// The letters that `perf script` takes when it is given none.
    pub const DEFAULT: &str = "cxwpe";

    /// Whether every taken branch counts, as a sample or as one of the last.
    pub const fn needs_every_branch(&self) -> bool {
        self.branches && !self.calls && !self.returns || self.last_branches > 0
    }

    /// Whether samples show what came before them in their thread.
    pub const fn needs_history(&self) -> bool {
        self.chain > 0 || self.last_branches > 0
    }
}

impl FromStr for Itrace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut itrace, mut rest) = (Self::default(), Letters(text));
        while let Some(letter) = rest.letter() {
            match letter {
                'i' => itrace.instructions = Some(rest.period()?),
                'b' => itrace.branches = true,
                'c' => (itrace.branches, itrace.calls) = (true, true),
                'r' => (itrace.branches, itrace.returns) = (true, true),
                'x' => itrace.transactions = true,
                'w' => itrace.ptwrites = true,
                'p' => itrace.power = true,
                'e' => {
                    itrace.errors = true;
                    while let Some((sign, flag)) = rest.flag()? {
                        *match flag {
                            'o' => &mut itrace.hide_overflows,
                            _ => &mut itrace.hide_losses,
                        } |= sign == '-';
                    }
                }
                'g' => itrace.chain = rest.size(letter, 16)?,
                'l' => itrace.last_branches = rest.size(letter, 64)?,
                's' => itrace.skip = rest.number()?.ok_or("'s' needs a number, as in s1000")?,
                _ => return Err(refusal(letter)),
            }
        }
        Ok(itrace)
    }
}

fn refusal(letter: char) -> String {
    let meaning = match letter {
        'y' => "cycle samples",
        'o' => "PEBS samples",
        'I' => "Event Trace samples",
        'd' => "a debug log",
        'G' => "call chains on recorded samples",
        'L' => "last branches on recorded samples",
        'q' => "decoding without code",
        'A' => "approximate IPC",
        'Z' => "decoding without time",
        'T' => "trace time as kernel time",
        'f' | 'm' | 'M' | 't' | 'a' => "memory events of other trace units",
        _ => "unknown to perf too",
    };
    format!("the letter {letter:?} ({meaning}) is not supported; i b c r x w p e g l and s are")
}

/// What is left of the text.
struct Letters<'a>(&'a str);

impl Letters<'_> {
    fn skip_separators(&mut self) {
        self.0 = self.0.trim_start_matches([' ', ',']);
    }

    fn letter(&mut self) -> Option<char> {
        self.skip_separators();
        let mut letters = self.0.chars();
        let letter = letters.next();
        self.0 = letters.as_str();
        letter
    }

    fn take(&mut self, word: &str) -> bool {
        self.0.strip_prefix(word).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<u64>, String> {
        self.skip_separators();
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        let number = (!digits.is_empty()).then(|| digits.parse());
        number.transpose().map_err(|_| format!("{digits} is too large"))
    }

    fn period(&mut self) -> Result<Period, String> {
        let Some(number) = self.number()? else { return Ok(Period::Nanoseconds(100_000)) };
        self.skip_separators();
        let time = |scale| Period::Nanoseconds(number.saturating_mul(scale));
        let units = [
            ("i", Period::Instructions(number)),
            ("t", Period::Ticks(number)),
            ("ms", time(1_000_000)),
            ("us", time(1000)),
            ("ns", time(1)),
        ];
        let at_end = self.0.is_empty().then_some(time(1));
        let period = units.into_iter().find(|(unit, _)| self.take(unit)).map(|(_, period)| period);
        period.or(at_end).ok_or_else(|| format!("i{number} needs a unit: i, t, ms, us or ns"))
    }

    fn size(&mut self, letter: char, default: u64) -> Result<usize, String> {
        match self.number()?.unwrap_or(default) {
            size @ 1..=LONGEST_LIST => Ok(size as usize),
            _ => Err(format!("the size after {letter:?} must be from 1 to {LONGEST_LIST}")),
        }
    }

    /// One of the signed flags of `e`.
    fn flag(&mut self) -> Result<Option<(char, char)>, String> {
        self.0 = self.0.trim_start_matches(' ');
        if !self.0.starts_with(['+', '-']) {
            return Ok(None);
        }
        match (self.letter(), self.letter()) {
            (Some(sign), Some(flag @ ('o' | 'l'))) => Ok(Some((sign, flag))),
            _ => Err("the flags of 'e' are -o, for overflows, and -l, for lost trace".into()),
        }
    }
}
