//! Frames and records: frozen, open to extension, and safe when damaged.

use ptrail::capture::{Error, Fields, Form, Frame, Options, Reader, Record, Symbol, Writer};
use ptrail_capture::{Loaded, Log, Loss};
use ptrail_tests::generator::{Reloaded, seeds};

use crate::support::{Flow, case, decode, replayed};

const VERSION1: &[u8] = include_bytes!("../../data/version1.ptrail");
const VERSION1_LOG: &[u8] = include_bytes!("../../data/version1.log");

fn frames(file: &[u8]) -> Vec<Frame<'_>> {
    Reader::new(file).unwrap().map(Result::unwrap).collect()
}

fn file_of<'a>(frames: impl IntoIterator<Item = Frame<'a>>) -> Vec<u8> {
    let mut file = VERSION1[..9].to_vec();
    frames.into_iter().for_each(|frame| frame.emit(|bytes| file.extend(bytes)));
    file
}

#[test]
fn version_1_has_every_kind_and_is_still_written_the_same() {
    let console = Log::scan(VERSION1_LOG).dumps[0].to_file();
    for (file, form, expected) in [
        (VERSION1, Form::File, VERSION1),
        (&console, Form::Console { dump: 0x5eed_0001 }, VERSION1_LOG),
    ] {
        let mut out = vec![0; expected.len()];
        let mut writer = Writer::new(&mut out[..], Options { form, ..Options::default() });
        let mut kinds = 0;
        for frame in frames(file) {
            kinds |= 1 << frame.body[0];
            match Record::parse(frame.body).unwrap() {
                Record::Header(header) => writer.begin(header.producer),
                Record::End(_) => writer.finish(),
                Record::Reason(record) => writer.write(&record),
                Record::Stream(record) => writer.write(&record),
                Record::Registers(record) => writer.write(&record),
                Record::Trace(record) => writer.write(&record),
                Record::Hole(record) => writer.write(&record),
                Record::Digest(record) => writer.write(&record),
                Record::Code(record) => writer.write(&record),
                Record::Patch(record) => writer.write(&record),
                Record::Symbol(record) => writer.write(&record),
                Record::Module(record) => writer.write(&record),
                other => panic!("{other:?}"),
            }
            .unwrap();
        }
        assert!(kinds == 0xfff && out == expected, "{form:?}");
    }
}

#[test]
fn later_kinds_and_later_fields_are_skipped() {
    let mut bodies: Vec<_> =
        frames(VERSION1).iter().map(|frame| [frame.body, b"more"].concat()).collect();
    bodies.insert(3, b"\xe8\x07a record of kind 1000".to_vec());
    let file = file_of((0..).zip(&bodies).map(|(number, body)| Frame { number, body }));
    let loaded = Loaded::read(&file).unwrap();
    assert_eq!((loaded.unknown_records, &loaded.losses[..]), (1, &[][..]));
    assert_eq!(replayed(&file), replayed(VERSION1));
}

#[test]
fn a_damaged_byte_costs_one_record() {
    let all = frames(VERSION1);
    for offset in (9..VERSION1.len()).step_by(37) {
        let mut file = VERSION1.to_vec();
        file[offset] ^= 0x40;
        let (sound, damaged): (Vec<_>, Vec<_>) =
            Reader::new(&file).unwrap().partition(Result::is_ok);
        assert_eq!((sound.len(), damaged.len()), (all.len() - 1, 1), "byte {offset}");
        assert!(
            matches!(&Loaded::read(&file).unwrap().losses[0], Loss::Bytes(at) if at.contains(&offset))
        );
    }
}

/// Whether `flow` is `truth` but for its gaps: each run between two of them is a run of the truth.
fn is_part(flow: &Flow, mut truth: &[u64]) -> bool {
    let ends = flow.breaks.iter().copied().chain([flow.addresses.len()]);
    let starts = [0].into_iter().chain(flow.breaks.iter().copied());
    let mut runs = starts.zip(ends).map(|(start, end)| &flow.addresses[start..end]);
    if flow.gaps.is_empty() {
        return flow.addresses == truth;
    }
    runs.all(|run| {
        let found = (0..=truth.len()).find(|at| truth[*at..].starts_with(run));
        found.map(|at| truth = &truth[at + run.len()..]).is_some()
    })
}

#[test]
fn the_loss_of_any_record_gives_gaps_and_no_false_flow() {
    let (thread, case) = (Reloaded::new(200), case(2));
    let expected = decode(&case, &case.recording.trace[..]).addresses;
    for (capture, truth) in [(thread.capture(), &thread.addresses), (case.capture(), &expected)] {
        let mut log = Vec::new();
        capture
            .write(&mut log, Options { form: Form::Console { dump: 1 }, limit: u64::MAX })
            .unwrap();
        let file = Log::scan(&log).dumps[0].to_file();
        let all = frames(&file);
        for lost in &all {
            let flow = replayed(&file_of(all.iter().copied().filter(|frame| frame != lost)));
            assert!(is_part(&flow, truth), "{:?}", Record::parse(lost.body));
        }
    }
}

#[test]
fn no_limit_leaves_false_code_in_place() {
    let thread = Reloaded::new(20);
    let (capture, mut whole) = (thread.capture(), Vec::new());
    capture.write(&mut whole, Options::default()).unwrap();
    for limit in (150..whole.len() as u64).step_by(7) {
        let mut file = Vec::new();
        capture.write(&mut file, Options { form: Form::File, limit }).unwrap();
        let flow = replayed(&file);
        assert!(flow.addresses.is_empty() || is_part(&flow, &thread.addresses), "limit {limit}");
    }
}

#[test]
fn any_fields_with_a_right_checksum_are_survived() {
    let all = frames(VERSION1);
    let mut noticed = 0;
    for seed in seeds(400) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut bodies: Vec<_> = all.iter().map(|frame| frame.body.to_vec()).collect();
        for _ in 0..10 {
            let body = &mut bodies[rng.usize(..all.len())];
            // The numbers come first, and a run of high bytes makes one huge.
            let at = rng.usize(..body.len().min(24));
            body.splice(at..at, vec![rng.u8(0x80..); rng.usize(..9)]);
            body[at] = rng.u8(..);
        }
        let file = file_of((0..).zip(&bodies).map(|(number, body)| Frame { number, body }));
        let counted = allocation_counter::measure(|| _ = replayed(&file));
        assert!(counted.bytes_max < 8 << 20, "seed {seed}");
        noticed += usize::from(!Loaded::read(&file).unwrap().losses.is_empty());
    }
    assert!(noticed > 0);
}

#[test]
fn a_record_is_written_whole_or_not_at_all() {
    let name = "x".repeat(20_000);
    let mut out = [0; 400];
    let mut writer = Writer::new(&mut out[..], Options { form: Form::File, limit: 300 });
    writer.begin("test").unwrap();
    assert_eq!(writer.write(&Symbol { name: &name, ..Symbol::default() }), Err(Error::TooLong));
    assert_eq!(writer.write(&Symbol { name: &name[..300], ..Symbol::default() }), Err(Error::Full));
    writer.write(&Symbol { name: &name[..200], ..Symbol::default() }).unwrap();
    writer.finish().unwrap();
    let size = writer.written() as usize;
    let kinds: Vec<_> = frames(&out[..size]).iter().map(|frame| u32::from(frame.body[0])).collect();
    assert_eq!(kinds, [0, Symbol::KIND, 1]);

    let mut writer = Writer::new(&mut out[..20], Options::default());
    assert!(matches!(writer.begin("a producer that does not fit"), Err(Error::Output(_))));
    assert!(matches!(writer.finish(), Err(Error::Output(_))));
}
