//! Writes a capture with every kind of record, in both forms, and the addresses that it holds.
//!
//! `tests/data/version1.*` were made by `specimen tests/data/version1`. They stand for the captures
//! that people have stored, and are never made again.

use std::fs::{self, File};

use ptrail::buffer::{Ending, Fault, Flaw};
use ptrail::capture::{Cause, Form, Format, Options, Reason, Stream};
use ptrail::cpu::{Control, Model, SavedState};
use ptrail::x86::Class;
use ptrail_capture::{Pieces, Traced};
use ptrail_tests::generator::{Recipe, Reloaded};
use ptrail_tracer::{BtsStyle, BtsTracer, Context, Instruction, Style, Tracer};

fn bts(wide: bool) -> anyhow::Result<Vec<u8>> {
    let (address, target) = (Reloaded::ADDRESS + 3, Reloaded::ADDRESS);
    let branch =
        Instruction { address, length: 2, class: Class::Conditional, target: Some(target) };
    let mut tracer = BtsTracer::new(BtsStyle { wide, ..BtsStyle::default() })?;
    tracer.start(target, Context::USER);
    (0..5).try_for_each(|_| tracer.execute(&branch, target))?;
    Ok(tracer.output().to_vec())
}

fn main() -> anyhow::Result<()> {
    let stem = std::env::args().nth(1).ok_or(anyhow::anyhow!("usage: specimen STEM"))?;
    let style = Style { psb_period: 128, ..Style::default() };
    let case =
        Recipe { steps: 1200, style, filtered: false, stopped: false, ..Recipe::new(1) }.build();
    let (reloaded, narrow, wide) = (Reloaded::new(100), bts(false)?, bts(true)?);

    // BTS brings all the code with it, so the program is cut down to what ran.
    let mut first = Vec::new();
    case.capture().write(&mut first, Options::default())?;
    let mut capture = ptrail_capture::Loaded::read(&first)?.capture;
    let model = Model { family: 6, model: 0x9e, stepping: 10 };
    let control = Control::TRACE_EN | Control::OS | Control::USER;
    let state = SavedState { control, model, tsc: 4_000_000, ..SavedState::default() };
    (capture.streams[0].state, capture.streams[0].stream.model) = (Some(state), (6, 0x9e, 10));

    let thread = reloaded.capture();
    capture.streams.extend(thread.streams);
    capture.code.extend(thread.code);
    (capture.patches, capture.symbols, capture.modules) =
        (thread.patches, thread.symbols, thread.modules);

    for (id, format, records) in [(2, Format::BTS32, &narrow), (3, Format::BTS64, &wide)] {
        let stream = Stream { id, format, cpu: Some(id), emulated: true, ..Stream::default() };
        capture.streams.push(Traced::new(stream, Pieces::new([&records[..]], true)));
    }
    let mut lost = Pieces::default();
    lost.skip_to(4096, Fault::Entry { table: 0x7000, index: 3, flaw: Flaw::ReservedBits });
    lost.ending = Ending::Failed;
    let stream =
        Stream { id: 4, cpu: Some(4), unflushed: true, emulated: true, ..Stream::default() };
    capture.streams.push(Traced::new(stream, lost));
    capture.reason = Some(Reason {
        cause: Cause::SIGNAL,
        number: Some(11),
        stream: Some(1),
        ip: Some(Reloaded::ADDRESS),
        address: Some(8),
        message: "a specimen",
    });

    capture.write(File::create(format!("{stem}.ptrail"))?, Options::default())?;
    let console = Options { form: Form::Console { dump: 0x5eed_0001 }, ..Options::default() };
    capture.write(File::create(format!("{stem}.log"))?, console)?;
    let addresses = case.recording.addresses().into_iter().chain(reloaded.addresses.clone());
    fs::write(format!("{stem}.txt"), addresses.map(|ip| format!("{ip:x}\n")).collect::<String>())?;
    Ok(())
}
