//! The exporter: whatever it is given, its capture reads back whole and replays to its digests.

#![no_main]

use std::ops::ControlFlow;

use libfuzzer_sys::fuzz_target;
use ptrail::capture::{Digest, Exporter, Form, Live, MIN_ARENA, Options, Stream, Writer};
use ptrail_capture::{Loaded, Log, Observer, Timeline, replay};
use ptrail_fuzz::{Choices, Scene, Segments, arena, finish};

struct Agreement;

impl Observer for Agreement {
    fn end(&mut self, expected: &Digest, found: &Digest) -> ControlFlow<()> {
        assert_eq!(found, expected);
        ControlFlow::Continue(())
    }
}

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let form = choices.pick(&[Form::File, Form::File, Form::Console { dump: 1 }]);
    let limits = [u64::MAX, u64::MAX, choices.up_to(4000) as u64];
    let (limit, allowance) = (choices.pick(&limits), choices.pick(&limits));
    let stream = Stream { settings: scene.settings, ..Stream::default() };
    let mut trace = Segments::worn(scene.trace, scene.format(), choices);
    let (mut arena, mut file) = (arena(MIN_ARENA + (0xffff >> choices.up_to(15))), Vec::new());

    let mut writer =
        Writer::new(embedded_io_adapters::std::FromStd::new(&mut file), Options { form, limit });
    if writer.begin("fuzz").is_err() {
        return;
    }
    scene.with_code(|code| {
        let mut exporter = Exporter::init(&mut arena, Live::new(code, ())).unwrap();
        let mut export = exporter.export(&stream, &mut trace, allowance);
        _ = finish(choices.budget(), |budget| export.run(&mut writer, budget));
    });
    writer.finish().unwrap();
    assert!(file.len() as u64 <= limit);

    if form != Form::File {
        file = Log::scan(&file).dumps[0].to_file();
    }
    let loaded = Loaded::read(&file).unwrap();
    assert_eq!(loaded.losses, []);
    let timeline = Timeline::new(&loaded.capture.code, &loaded.capture.patches);
    for traced in &loaded.capture.streams {
        replay(traced, loaded.digests_of(traced.stream.id), &timeline, &mut Agreement);
    }
});
