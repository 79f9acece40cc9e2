//! Any calls of the drop-in libipt that `intel-pt.h` allows.

#![no_main]

mod api;
mod flow;

use std::ffi::c_int;

use api::*;
use libfuzzer_sys::fuzz_target;
use ptrail_fuzz::{Choices, Scene};

const EVENT_PENDING: c_int = 1;

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let (choices, mut trace) = (&mut Choices::new(scene.choices), scene.trace.to_vec());
    let (clock, range) = (scene.settings.config().events.clock, trace.as_mut_ptr_range());
    let mut config = Config {
        size: size_of::<Config>(),
        begin: range.start,
        end: range.end,
        tsc_ratio: [clock.tsc_denominator, clock.tsc_numerator],
        frequencies: [clock.mtc_frequency, clock.nominal_ratio],
        ..Config::default()
    };
    (config.errata[0], config.flags[0]) = (choices.any::<u16>().into(), choices.any::<u8>().into());
    config.frequencies[0] ^= choices.pick(&[0, 0, 0, 0xf0]);
    // SAFETY: each pointer is null or valid, and each object is freed once, before what it borrows.
    unsafe {
        match choices.up_to(9) {
            0 => read(&PACKETS, &config, &scene, choices),
            1 => read(&EVENTS, &config, &scene, choices),
            2 => query(&config, &scene, choices),
            3 => encode(&config, &scene, choices),
            kind => flow::calls(kind % 2 == 0, &config, &scene, choices),
        }
    }
});

/// Has `function` fill a structure of `size` bytes, and checks that it writes no more.
unsafe fn fill(function: Fill, object: Handle, size: usize) -> (c_int, [u64; 16]) {
    let mut words = [u64::MAX; 16];
    let status = unsafe { function(object, words.as_mut_ptr().cast(), size) };
    assert!(words.map(u64::to_ne_bytes).as_flattened()[size..].iter().all(|&byte| byte == 0xff));
    (status, words)
}

unsafe fn move_about(api: &Common, decoder: Handle, scene: &Scene, choices: &mut Choices) -> c_int {
    unsafe {
        choices.pick(&api.offsets)(decoder, &mut 0);
        match api.syncs.get(choices.up_to(2)) {
            Some(sync) => sync(decoder),
            None => (api.sync_set)(decoder, choices.offset(scene.trace.len() as u64)),
        }
    }
}

unsafe fn read(api: &Common, config: &Config, scene: &Scene, choices: &mut Choices) {
    unsafe {
        let decoder = (api.alloc)(config);
        while choices.remain() {
            move_about(api, decoder, scene, choices);
            let other = choices.up_to(99);
            let size = choices.pick(&[api.size, other]);
            (0..choices.up_to(63)).for_each(|_| _ = fill(api.next, decoder, size));
        }
        (api.free)(decoder);
    }
}

unsafe fn query(config: &Config, scene: &Scene, choices: &mut Choices) {
    unsafe {
        let (decoder, ip) = (pt_qry_alloc_decoder(config), &mut 0);
        while choices.remain() {
            match choices.up_to(3) {
                0 => pt_qry_sync_forward(decoder, ip),
                1 => pt_qry_sync_backward(decoder, ip),
                2 => pt_qry_sync_set(decoder, ip, choices.offset(scene.trace.len() as u64)),
                _ => pt_qry_get_offset(decoder, ip),
            };
            for turn in choices.up_to(2)..choices.up_to(255) {
                match turn % 3 {
                    0 => pt_qry_cond_branch(decoder, &mut 0),
                    1 => pt_qry_indirect_branch(decoder, ip),
                    _ => fill(pt_qry_event, decoder, EVENTS.size).0,
                };
            }
        }
        pt_qry_free_decoder(decoder);
    }
}

unsafe fn encode(config: &Config, scene: &Scene, choices: &mut Choices) {
    unsafe {
        let encoder = pt_alloc_encoder(config);
        while choices.remain() {
            pt_enc_sync_set(encoder, choices.offset(scene.trace.len() as u64));
            let [low, high] = [(); 2].map(|()| choices.any::<u64>() >> choices.up_to(63));
            pt_enc_next(encoder, &[choices.up_to(31) as u64, low, high]);
        }
        pt_free_encoder(encoder);
    }
}
