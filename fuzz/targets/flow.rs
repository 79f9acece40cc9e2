//! Any calls on a flow decoder, with any trace, code and arena. None may panic, hang or stray.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::flow::MIN_ARENA;
use ptrail_fuzz::{Choices, Decoder, Log, Scene, Segments, arena, finish};

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let (config, size) = (scene.config(choices), scene.trace.len());
    let (skew, spare) = (choices.up_to(15), choices.up_to(0xffff) >> choices.up_to(8));
    let mut arena = arena(skew + MIN_ARENA + spare);
    let trace = Segments::worn(scene.trace, scene.format(), choices);
    // A checkpoint is good only in one trace of one segment.
    let mut first = trace.clone();
    let mut may_restore = first.seek(0).is_ok() && first.segment().len() == size;
    scene.with_code(|code| {
        let mut decoder = Decoder::init(&mut arena[skew..], &config, trace.clone(), code).unwrap();
        let (mut log, mut place) = (Log::default(), decoder.checkpoint());
        while choices.remain() && !log.is_full() {
            match choices.up_to(23) {
                0 => decoder.flush(),
                1 => decoder.invalidate(scene.address(choices)..=scene.address(choices)),
                2 => decoder.rewind(),
                3 => decoder = decoder.restart(trace.clone()),
                4 => decoder.expect_more(choices.any()),
                5 => {
                    let piece = &scene.trace[choices.up_to(size)..];
                    decoder.append(Segments::worn(piece, scene.format(), choices));
                    may_restore = false;
                }
                6 => {
                    let to = choices.sync_to(size as u64);
                    finish(choices.budget(), |budget| decoder.sync(to, budget));
                }
                7 => _ = decoder.sync(choices.sync_to(size as u64), &mut Budget(1)),
                8 => place = decoder.checkpoint(),
                9 if may_restore => decoder.restore(&place),
                10 => decoder.pass_over(choices.up_to(9)),
                11 => decoder.abandon_flow(),
                12 => _ = decoder.code_mut(),
                13..18 => _ = log.push(&mut decoder, &mut Budget(4 * choices.up_to(255) as u64)),
                _ => _ = (0..choices.up_to(31)).all(|_| log.pull(&mut decoder, u64::MAX)),
            }
            // These are safe calls, so they must be harmless even where they mean nothing.
            let instructions = decoder.detail().instructions.count();
            std::hint::black_box((instructions, decoder.offset(), decoder.time()));
            std::hint::black_box((decoder.is_past_end(), decoder.spare_blocks()));
        }
        log.push_all(&mut decoder, u64::MAX);
    });
});
