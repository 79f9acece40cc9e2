//! Recordings with several streams.

use ptrail::cpu::Mode;
use ptrail_tools::command::flow::FlowFlags;
use ptrail_tools::command::stats;
use ptrail_tools::input::SelectionFlags;
use ptrail_tools::output::{Format, Output, ReportFormat};
use ptrail_tools::recording::{Bytes, Mapping, Recording, Source, Stream};

use crate::support::{LOOP, json_lines, loop_trace, squeezed};

/// CPU 3 runs one lap and thread 7 two. CPU 4 has no trace.
fn recording() -> Recording {
    let stream = |source, bytes| Stream { source: Some(source), ..Stream::new(bytes) };
    let laps = |laps| loop_trace(0x1000, Mode::Bits64, laps).into();
    let streams = vec![
        stream(Source::Cpu(3), laps(1)),
        stream(Source::Thread(7), laps(2)),
        stream(Source::Cpu(4), Bytes::new()),
    ];
    let mut recording = Recording { streams, ..Recording::default() };
    recording.image.mappings.push(Mapping::new(0x1000, Bytes::from_static(&LOOP)));
    recording
}

fn printed(print: impl FnOnce(&mut Output) -> ptrail_tools::Result) -> String {
    let (mut results, mut notes) = (Vec::new(), Vec::new());
    let mut out = Output::new(&mut results, &mut notes);
    print(&mut out).and(out.finish()).unwrap();
    String::from_utf8(results).unwrap()
}

fn instructions(format: Format) -> String {
    printed(|out| {
        let flags = FlowFlags { format, timestamps: false };
        flags.print(&recording(), out, |printer, out, block, detail| {
            printer.instructions(out, block, detail);
        })
    })
}

#[test]
fn text_and_json_say_which_is_which() {
    let mut text = squeezed(&instructions(Format::Text));
    text.retain(|line| line.starts_with("==") || line.ends_with("nop"));
    let nop = "1000 nop";
    assert_eq!(text, ["== core 3 ==", nop, "== thread 7 ==", nop, nop, "== core 4 =="]);

    let lines = json_lines(&instructions(Format::Json));
    let ran = lines.iter().filter(|line| line["text"] == "nop");
    let sources: Vec<_> = ran.map(|line| (line["core"].as_u64(), line["tid"].as_u64())).collect();
    assert_eq!(sources, [(Some(3), None), (None, Some(7)), (None, Some(7))]);

    assert_eq!(instructions(Format::Addr), "1000\n1001\n".repeat(3));
}

#[test]
fn stats_are_given_for_each_and_in_total() {
    let stats = &json_lines(&printed(|out| stats::print(&recording(), ReportFormat::Json, out)))[0];
    assert!(
        stats["instructions"] == 6 && stats["events_by_kind"]["async_disabled"] == 2,
        "{stats}"
    );
    assert!(stats["streams"][1]["tid"] == 7 && stats["streams"][1]["instructions"] == 4, "{stats}");
}

#[test]
fn flags_choose_one() {
    let choose = |core, tid| {
        let mut recording = recording();
        let flags = SelectionFlags { core, tid, ..SelectionFlags::default() };
        flags.apply(&mut recording).map_err(|error| error.to_string())?;
        Ok(recording.streams.iter().filter_map(|stream| stream.source).collect())
    };
    assert_eq!(choose(Some(3), None), Ok(vec![Source::Cpu(3)]));
    assert_eq!(choose(None, Some(7)), Ok(vec![Source::Thread(7)]));
    let refusal = "the input has no trace of thread 3; it names core 3, thread 7, core 4";
    assert_eq!(choose(None, Some(3)), Err(refusal.to_owned()));
}
