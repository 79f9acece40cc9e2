//! A process is held and let go again and again, and comes to no harm.

use std::cell::Cell;
use std::io::{Read, Write};
use std::num::NonZeroU32;
use std::process::{Command, Stdio};

use ptrail_tests::program::Program;
use ptrail_tools::record::{Recorder, Stepper, Technique};

use crate::family::{assert_decodes, setup, style};

#[test]
fn a_busy_process_survives_being_left_at_any_moment() {
    let program = Program::with_libc("busy.c");
    let mut command = Command::new(&program.path);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let random = &mut fastrand::Rng::with_seed(0);
    for round in 0..60 {
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let mut stepper = Stepper::attach(child.id()).unwrap();
        let mut setup = setup(Technique::Pt(style(false)));
        if round % 2 == 0 {
            stepper.follow_children();
        }
        match round % 3 {
            0 => stepper.run_freely(),
            1 => {
                stepper.take_turns(NonZeroU32::MIN);
                setup = setup.per_cpu(NonZeroU32::MIN).unwrap();
            }
            _ => {}
        }
        let mut recorder = Recorder::new(setup, child.id());
        let steps = Cell::new(random.u32(..if round % 3 == 0 { 40 } else { 600 }));
        let leave = || steps.replace(steps.get().saturating_sub(1)) == 0;
        let outcome = stepper.run(leave, &mut |seen| recorder.observe(seen)).unwrap();
        let recorded = recorder.finish(outcome);
        assert!(outcome.detached && recorded.threads.len() >= 3, "round {round}: {outcome:?}");
        assert_eq!(recorded.strays, 0);
        assert_decodes(&recorded);
        child.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    }
    assert!(child.wait().unwrap().success());
}
