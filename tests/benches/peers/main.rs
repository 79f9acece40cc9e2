//! ptrail's Rust interfaces beside libipt, iptr and ptcov, as ratios in one run.
//!
//! Arguments pick rows and captures by a part of their name.

mod consumers;
mod input;
mod ours;
mod theirs;
mod timing;

use std::collections::HashMap;
use std::time::Duration;

use input::{ARENA, Input, Memory};
use ptrail::flow::MIN_ARENA;
use ptrail_tests::corpus;

/// What a row is set against: its name and its time, if it can decode the input.
type Peer = (&'static str, fn(&Input, &mut Memory) -> Option<Duration>);
type Row = (&'static str, Peer, fn(&Input, &mut Memory) -> Duration);

const BLOCKS: Peer = ("libipt's blocks", theirs::cold_blocks);
const WARM_BLOCKS: Peer = ("libipt's blocks, warm", theirs::warm_blocks);
const INSTRUCTIONS: Peer = ("libipt's instructions", theirs::instructions);
const PACKETS: Peer = ("libipt's packets", theirs::packets);
const COUNTER: Peer = ("iptr's counter", theirs::counted_packets);
const COVERAGE: Peer = ("iptr or ptcov", theirs::coverage::<false>);
const WARM_COVERAGE: Peer = ("iptr or ptcov, warm", theirs::coverage::<true>);
const PLAIN: Peer = ("our plain run", ours::timeless);

/// Times a new decoder in an arena of `$size` bytes.
macro_rules! cold {
    ($consume:expr, $size:expr) => {
        |input, memory| ours::cold(input, memory, $size, |decoder| $consume(decoder))
    };
}

const ROWS: &[Row] = &[
    ("blocks, cold", BLOCKS, cold!(consumers::pushed_blocks::<false>, ARENA)),
    ("blocks, warm", WARM_BLOCKS, ours::warm),
    ("blocks, default settings", BLOCKS, ours::unconfigured),
    ("blocks, pulled", BLOCKS, cold!(consumers::pulled_blocks, ARENA)),
    ("blocks, code by callback", BLOCKS, ours::from_callback),
    ("blocks, 64 KiB arena", BLOCKS, cold!(consumers::pushed_blocks::<false>, 64 << 10)),
    ("blocks, smallest arena", BLOCKS, cold!(consumers::pushed_blocks::<false>, MIN_ARENA)),
    ("blocks, from BTS", BLOCKS, ours::from_bts),
    ("blocks, with time", PLAIN, cold!(consumers::pushed_blocks::<true>, ARENA)),
    ("blocks, 4 KiB regions", PLAIN, ours::from_topa),
    ("instructions, pushed", INSTRUCTIONS, cold!(consumers::pushed_instructions, ARENA)),
    ("instructions, for_each", INSTRUCTIONS, cold!(consumers::folded_instructions, ARENA)),
    ("instructions, pulled", INSTRUCTIONS, cold!(consumers::pulled_instructions, ARENA)),
    ("branches, for_each", INSTRUCTIONS, ours::branches),
    ("coverage, cold", COVERAGE, ours::coverage::<false>),
    ("coverage, warm", WARM_COVERAGE, ours::coverage::<true>),
    ("packets, counted", COUNTER, ours::counted_packets),
    ("packets, for_each", PACKETS, ours::packets::<false>),
    ("packets, pulled", PACKETS, ours::packets::<true>),
];

/// Those whose name contains an argument, or all of them if none does.
fn chosen<T>(all: &[T], name: impl Fn(&T) -> &str) -> Vec<&T> {
    let named = |item: &&T| std::env::args().skip(1).any(|part| name(item).contains(&part));
    let some: Vec<_> = all.iter().filter(named).collect();
    if some.is_empty() { all.iter().collect() } else { some }
}

/// Milliseconds, to about three digits.
fn shown(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    let decimals = (2.0 - milliseconds.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{milliseconds:.decimals$}")
}

fn main() {
    let Some(root) = corpus::root() else { return };
    let inputs = Input::all(&root);
    let inputs = chosen(&inputs, |input| &input.name);
    let (mut memory, mut peer_times) = (Memory::new(), HashMap::new());

    let names: Vec<_> = inputs.iter().map(|input| &input.name[..]).collect();
    println!("| Work | Against | {} | geometric mean |", names.join(" | "));
    println!("|---|---|{}---|", "---|".repeat(names.len()));
    for &(row, (peer, time_peer), time_ours) in chosen(ROWS, |row| row.0) {
        print!("| {row} | {peer} |");
        let mut ratios = vec![];
        for input in &inputs {
            let theirs = peer_times.entry((&input.name, peer));
            let theirs = *theirs.or_insert_with(|| time_peer(input, &mut memory));
            let ours = time_ours(input, &mut memory);
            let Some(theirs) = theirs else {
                print!(" ({} / cannot) |", shown(ours));
                continue;
            };
            let ratio = theirs.div_duration_f64(ours);
            print!(" {ratio:.1}x ({} / {}) |", shown(ours), shown(theirs));
            ratios.push(ratio);
        }
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        if ratios.is_empty() { println!(" |") } else { println!(" **{mean:.2}x** |") }
    }
}
