//! The cache changes the speed and never the result.

use std::cell::Cell;

use fastrand::Rng;
use ptrail::Budget;
use ptrail::cpu::AddressSpace;
use ptrail::flow::{Decoder, MIN_ARENA, Progress};
use ptrail::image::Callback;
use ptrail_tests::generator::{Case, Recipe, seeds};

use crate::harness::*;

#[test]
fn every_arena_size_gives_the_same() {
    // Between them, the seeds try each size up to 4 KiB above the minimum, at every alignment.
    const SEEDS: usize = 64;
    for seed in seeds(SEEDS as u64) {
        let case = eventful(seed, 1500);
        let expected = decode(&case);
        let small = (seed as usize % SEEDS..4096).step_by(SEEDS);
        for (index, spare) in small.chain([0, 6000, 10_000, 20_000, 50_000]).enumerate() {
            let skew = index % 16;
            let mut arena = arena(skew + MIN_ARENA + spare);
            assert_same(&finish(&mut decoder(&mut arena[skew..], &case)), &expected, spare);
        }
    }
}

#[test]
fn a_warm_cache_gives_the_same() {
    for seed in seeds(100) {
        let case = eventful(seed, 3000);
        let mut arena = arena([MIN_ARENA, MIN_ARENA + 5000, ROOMY][seed as usize % 3]);
        let mut decoder = decoder(&mut arena, &case);
        let cold = finish(&mut decoder);
        assert_same(&finish(&mut decoder.restart(&case.recording.trace[..])), &cold, "warm");
    }
}

#[test]
fn a_flush_or_an_invalidation_may_come_at_any_point() {
    for seed in seeds(100) {
        let (case, rng) = (eventful(seed, 2000), &mut Rng::with_seed(seed));
        let expected = decode(&case);
        // After every item, after every step of work, and at random.
        for (pauses, most, one_in) in
            [(true, 1000, 1), (false, 1, 1), (true, 40, 9), (false, 99, 3)]
        {
            let mut arena = arena(if rng.bool() { ROOMY } else { MIN_ARENA + rng.usize(..9000) });
            let (mut decoder, mut log) =
                (decoder(&mut arena, &case), Log { pauses, items: vec![] });
            let ended = (0..1_000_000).any(|_| {
                if rng.u8(..one_in) == 0 {
                    let module = rng.choice(&case.program.modules).unwrap();
                    let first = module.base + rng.u64(..module.bytes().len() as u64);
                    match rng.u8(..4) {
                        0 => decoder.flush(),
                        1 => decoder.invalidate(0..=u64::MAX),
                        _ => decoder.invalidate(first..=first + rng.u64(..300)),
                    }
                }
                decoder.run(&mut log, &mut Budget(rng.u64(1..=most))) == Progress::End
            });
            assert!(ended, "the decoder makes no progress");
            assert_same(&log.items, &expected, (pauses, most, one_in));
        }
    }
}

#[test]
fn invalidating_the_changed_bytes_brings_in_new_code() {
    for seed in seeds(60) {
        // Two programs with their modules at the same addresses.
        let recipe = Recipe::new(seed);
        let (old, new) = (Recipe { seed: !seed, ..recipe }.build(), recipe.build());
        let program = Cell::new(&old.program);
        let code = Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
            supply(program.get().bytes_at(space.cr3, address), buffer)
        });
        let mut arena = arena(ROOMY);
        let mut decoder =
            Decoder::init(&mut arena, &config(&new), &old.recording.trace[..], code).unwrap();
        finish(&mut decoder);

        program.set(&new.program);
        for module in old.program.modules.iter().chain(&new.program.modules) {
            let byte =
                |case: &Case, address| case.program.bytes_at(module.cr3, address).first().copied();
            let addresses = (module.base..).take(module.bytes().len());
            for address in addresses.filter(|&at| byte(&old, at) != byte(&new, at)) {
                decoder.invalidate(address..=address);
            }
        }
        let log = finish(&mut decoder.restart(&new.recording.trace[..]));
        assert_same(&log, &decode(&new), "new code");
    }
}
