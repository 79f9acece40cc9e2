//! Whole traces from real hardware and real programs give the instructions that ran.

use std::collections::BTreeMap;
use std::io::Write;

use ptrail::event::Kind;
use ptrail::flow::{Config, Decoder, MIN_ARENA, Reason};
use ptrail::image::Sections;
use ptrail::view::{Entry, Instructions};
use ptrail_tests::corpus::{self, CAPTURES, Capture};
use sha2::{Digest, Sha256};

fn check(name: &str, arena_size: usize) {
    let Some(root) = corpus::root() else { return };
    let capture = Capture::load(&root, name);
    let sections = capture.code_sections();
    let mut arena = Box::new_uninit_slice(arena_size);
    let code = Sections::new(&sections);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &capture.trace[..], code).unwrap();

    let mut digest = std::io::BufWriter::new(Sha256::new());
    let mut events: BTreeMap<_, _> = capture.events.keys().map(|name| (name.clone(), 0)).collect();
    let mut count = 0;
    for entry in Instructions::new(&mut decoder) {
        let event = match entry {
            Entry::Flow(ran) if ran.block.inferred => continue,
            Entry::Flow(ran) => {
                count += 1;
                writeln!(digest, "{:x}", ran.instruction.ip).unwrap();
                continue;
            }
            Entry::Event(event) => match event.kind {
                Kind::Enabled { .. } => "enabled",
                Kind::Disabled => "disabled",
                Kind::AsyncDisabled { .. } => "async_disabled",
                Kind::AsyncBranch { .. } => "async_branch",
                _ => continue,
            },
            Entry::Gap(gap) if matches!(gap.reason, Reason::Overflow { .. }) => "overflow",
            Entry::Gap(gap) => panic!("{name}: {gap}"),
        };
        *events.get_mut(event).unwrap() += 1;
    }
    assert_eq!((count, events), (capture.instructions, capture.events), "{name}");
    assert_eq!(format!("{:x}", digest.into_inner().unwrap().finalize()), capture.sha256, "{name}");
}

#[test]
fn each_capture_gives_its_addresses_and_events_with_no_cpu_model() {
    CAPTURES.iter().for_each(|name| check(name, 16 << 20));
}

#[test]
fn the_smallest_arena_gives_the_same() {
    const { assert!(MIN_ARENA <= 4096) };
    ["mruby", "unzip", "icelake", "cc1"].iter().for_each(|name| check(name, MIN_ARENA));
}

#[test]
fn the_fast_paths_give_what_single_steps_give() {
    let Some(root) = corpus::root() else { return };
    for name in ["mruby", "unzip"] {
        let capture = Capture::load(&root, name);
        let (sections, trace) =
            (capture.code_sections(), &capture.trace[..capture.trace.len().min(100_000)]);
        let mut arena = Box::new_uninit_slice(1 << 20);
        let mut decoder =
            Decoder::init(&mut arena, &Config::DEFAULT, trace, Sections::new(&sections)).unwrap();
        // With nothing cached, there is no fast path.
        let stepped: Vec<_> =
            std::iter::from_fn(|| decoder.next().inspect(|_| decoder.flush())).collect();
        decoder.rewind();
        assert!(decoder.by_ref().eq(stepped.iter().copied()), "{name}, pulled");
        decoder.rewind();
        let mut pushed = vec![];
        decoder.for_each(|item| pushed.push(item));
        assert!(pushed == stepped, "{name}, pushed");
    }
}
