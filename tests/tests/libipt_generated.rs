//! libipt decodes the software tracer's output to the known flow, so our encoder and our decoder
//! cannot share a mistake.

#![cfg(feature = "libipt")]

use std::fs;

use ptrail::x86::Class;
use ptrail_tests::generator::{Case, Executed, Recipe, seeds};
use ptrail_tests::libipt::{self, Image, Setup};
use ptrail_tracer::{Habit, IpForms, Overflows};
use tempfile::NamedTempFile;

/// A case without the things in which libipt 2.1.2 departs from the manual.
fn within_reach_of_libipt(seed: u64) -> Case {
    let mut recipe = Recipe::new(seed);
    // It pops its return stack only for compressed returns.
    if recipe.style.return_compression != Habit::Never {
        recipe.style.return_compression = Habit::Always;
        recipe.shape.stack_tricks = false;
    }
    // It takes no note of the address in BDM70's FUP, against which the TIP.PGE is compressed.
    recipe.style.bdm70 = Habit::Never;
    // It forgets the last address at an overflow, and takes a new mode after one for an error.
    if seed.is_multiple_of(4) {
        recipe.style.overflows = Some(Overflows { period: 500, steps: 20, skd010: false });
        recipe.style.ip_forms = IpForms::Full;
        recipe.shape.several_modes = false;
    }
    // It binds a TIP.PGD without an address to no conditional branch and to no near return.
    loop {
        let case = recipe.build();
        let leaves_the_filter = |&Executed { instruction, next, .. }: &Executed| {
            matches!(instruction.class, Class::Conditional | Class::Return)
                && !case.recipe.style.filters.traces(next)
        };
        if !case.recording.flow.iter().any(leaves_the_filter) {
            return case;
        }
        recipe.steps = recipe.steps * 2 / 3;
    }
}

/// The image, and the file that it reads.
fn image_of(case: &Case) -> (Image, NamedTempFile) {
    let (modules, file) = (&case.program.modules, NamedTempFile::new().unwrap());
    fs::write(&file, modules.iter().map(|module| module.bytes()).collect::<Vec<_>>().concat())
        .unwrap();
    let (mut image, mut offset) = (Image::default(), 0);
    for module in modules {
        image.add(file.path(), offset, module.bytes().len(), module.base, module.cr3);
        offset += module.bytes().len();
    }
    (image, file)
}

#[test]
fn libipt_finds_the_known_flow() {
    for seed in seeds(300) {
        let case = within_reach_of_libipt(seed);
        let (mut image, _file) = image_of(&case);
        let setup = Setup { clock: case.recipe.style.timing.clock, ..Setup::default() };
        let mut flow = case.recording.addresses().into_iter().enumerate();
        // Checking at each step also stops libipt if it strays into an endless loop.
        let failures = libipt::instructions(&case.recording.trace, &setup, &mut image, |insn| {
            let (index, address) = flow.next().expect("libipt goes on past the end");
            assert_eq!(insn.ip, address, "instruction {index}");
        });
        assert_eq!((failures, flow.next()), (vec![], None));
    }
}
