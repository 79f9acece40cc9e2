//! ptrail beside libipt on the corpus, as ratios in one run.
//!
//! Arguments pick rows and captures by a part of their name.

mod ours;

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use ptrail::flow::{Config, MIN_ARENA};
use ptrail::image::Sections;
use ptrail::packet;
use ptrail_tests::corpus::{self, Capture, LARGE_CAPTURES};
use ptrail_tests::libipt::{self, Image, Setup};
use ptrail_tests::memory::Shape;

const ARENA: usize = 16 << 20;

/// What a consumer that reads every item has seen.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    addresses: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, ip: u64, count: u32) {
        self.count += u64::from(count);
        self.addresses ^= ip;
    }
}

/// The best time of at least three runs, and of as many as fit in a fifth of a second.
fn best(expected: u64, mut run: impl FnMut() -> Tally) -> Duration {
    let (start, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 3 || start.elapsed() < Duration::from_millis(200) {
        let begin = Instant::now();
        let tally = black_box(run());
        (best, runs) = (best.min(begin.elapsed()), runs + 1);
        assert_eq!(tally.count, expected);
    }
    best
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peer {
    ColdBlocks,
    WarmBlocks,
    Instructions,
    Packets,
}

struct Bench {
    capture: Capture,
    setup: Setup,
    config: Config,
    /// Touched before any timing, as a kernel's static buffer is.
    arena: Vec<MaybeUninit<u8>>,
}

impl Bench {
    fn new(capture: Capture) -> Self {
        let setup = Setup::of(&capture);
        let mut config = Config::DEFAULT;
        config.events.clock = setup.clock;
        Self { capture, setup, config, arena: vec![MaybeUninit::new(1); ARENA] }
    }

    fn packet_count(&self) -> u64 {
        packet::Decoder::new(&self.capture.trace[..], self.config.events.errata).count() as u64
    }

    fn peer(&self, peer: Peer) -> Duration {
        let (trace, setup, expected) =
            (&self.capture.trace, &self.setup, self.capture.instructions);
        let blocks = |image: &mut Image| {
            let mut tally = Tally::default();
            libipt::blocks(trace, setup, image, |block| tally.add(block.ip, block.ninsn.into()));
            tally
        };
        let mut image = Image::of(&self.capture);
        match peer {
            Peer::ColdBlocks => {
                // Making and freeing the images is not timed.
                let mut run = || {
                    image = Image::of(&self.capture);
                    let begin = Instant::now();
                    assert_eq!(black_box(blocks(&mut image)).count, expected);
                    begin.elapsed()
                };
                (0..5).map(|_| run()).min().unwrap()
            }
            Peer::WarmBlocks => best(expected, || blocks(&mut image)),
            Peer::Instructions => best(expected, || {
                let mut tally = Tally::default();
                libipt::instructions(trace, setup, &mut image, |insn| tally.add(insn.ip, 1));
                tally
            }),
            Peer::Packets => best(self.packet_count(), || {
                let mut tally = Tally::default();
                libipt::packets(trace, setup, |packet| tally.add(packet.size.into(), 1));
                tally
            }),
        }
    }
}

/// Times a new decoder in an arena of `$size` bytes.
macro_rules! cold {
    ($consume:path, $size:expr) => {
        |bench| {
            let sections = bench.capture.code_sections();
            best(bench.capture.instructions, || {
                let (arena, trace) = (&mut bench.arena[..$size], &bench.capture.trace[..]);
                $consume(&mut ours::init(arena, &bench.config, trace, Sections::new(&sections)))
            })
        }
    };
}

fn warm(bench: &mut Bench) -> Duration {
    let (sections, trace) = (bench.capture.code_sections(), &bench.capture.trace[..]);
    let mut kept =
        Some(ours::init(&mut bench.arena, &bench.config, trace, Sections::new(&sections)));
    best(bench.capture.instructions, || {
        let decoder = kept.take().unwrap().restart(trace);
        ours::pushed_blocks(kept.insert(decoder))
    })
}

fn from_topa(bench: &mut Bench) -> Duration {
    let sections = bench.capture.code_sections();
    let recording = Shape::Ring(vec![vec![4096; 511]; 2]).record(&bench.capture.trace);
    best(bench.capture.instructions, || {
        let (trace, code) = (recording.in_place(), Sections::new(&sections));
        ours::pushed_blocks(&mut ours::init(&mut bench.arena, &bench.config, trace, code))
    })
}

fn packets(bench: &mut Bench) -> Duration {
    best(bench.packet_count(), || {
        let mut tally = Tally::default();
        let decoder = packet::Decoder::new(&bench.capture.trace[..], bench.config.events.errata);
        decoder.for_each(|at| tally.add(at.size as u64, 1));
        tally
    })
}

type Row = (&'static str, Peer, fn(&mut Bench) -> Duration);

const ROWS: &[Row] = &[
    ("blocks, cold", Peer::ColdBlocks, cold!(ours::pushed_blocks, ARENA)),
    ("blocks, warm", Peer::WarmBlocks, warm),
    ("blocks, pulled", Peer::ColdBlocks, cold!(ours::pulled_blocks, ARENA)),
    ("blocks, 4 KiB regions", Peer::ColdBlocks, from_topa),
    ("blocks, 64 KiB arena", Peer::ColdBlocks, cold!(ours::pushed_blocks, 64 << 10)),
    ("blocks, smallest arena", Peer::ColdBlocks, cold!(ours::pushed_blocks, MIN_ARENA)),
    ("instructions, pushed", Peer::Instructions, cold!(ours::pushed_instructions, ARENA)),
    ("instructions, for_each", Peer::Instructions, cold!(ours::folded_instructions, ARENA)),
    ("instructions, pulled", Peer::Instructions, cold!(ours::pulled_instructions, ARENA)),
    ("packets", Peer::Packets, packets),
];

/// The names that contain an argument, or all of them if none does.
fn chosen<T: Copy>(all: &[T], name: impl Fn(&T) -> &str) -> Vec<T> {
    let named = |item: &&T| std::env::args().skip(1).any(|part| name(item).contains(&part));
    let some: Vec<T> = all.iter().filter(named).copied().collect();
    if some.is_empty() { all.to_vec() } else { some }
}

fn main() {
    let Some(root) = corpus::root() else { return };
    let names = chosen(&LARGE_CAPTURES, |name| name);
    let mut benches: Vec<_> =
        names.iter().map(|name| Bench::new(Capture::load(&root, name))).collect();
    let mut peer_times = std::collections::HashMap::new();

    println!("Times as fast as libipt 2.1.2 (ptrail's milliseconds / libipt's)\n");
    println!("| | {} | geometric mean |", names.join(" | "));
    println!("|---|{}---|", "---|".repeat(names.len()));
    for (row, peer, measure) in chosen(ROWS, |row| row.0) {
        print!("| {row} |");
        let mut product = 1.0;
        for (name, bench) in names.iter().zip(&mut benches) {
            let theirs = *peer_times.entry((name, peer)).or_insert_with(|| bench.peer(peer));
            let [ours, theirs] = [measure(bench), theirs].map(|time| time.as_secs_f64() * 1e3);
            product *= theirs / ours;
            print!(" {:.1}x ({ours:.2} / {theirs:.1}) |", theirs / ours);
        }
        println!(" **{:.1}x** |", product.powf(1.0 / names.len() as f64));
    }
}
