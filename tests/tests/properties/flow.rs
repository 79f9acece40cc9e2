//! In every legal style, and through every interface, the decoder finds the known flow.

use std::collections::HashSet;

use ptrail::cpu::Errata;
use ptrail::event::Kind;
use ptrail::flow::{Config, Item, Reason};
use ptrail::image::{Scope, Section, Sections};
use ptrail::view::{Branches, Entry, Instructions};
use ptrail::x86::Class;
use ptrail_tests::generator::{Case, Recipe, Step, seeds};
use ptrail_tracer::{PtTracer, Style, Tracer};

use crate::harness::*;

#[track_caller]
fn assert_exact(case: &Case, log: &[Seen]) {
    let unexpected = |reason| !(reason == Reason::OutputStopped && case.recipe.stopped);
    let gap = gaps(log).into_iter().find(|gap| unexpected(gap.reason));
    assert_same(&proven(log), &truth(&case.recording.flow), gap);
    assert_eq!(gap, None);
}

#[test]
fn every_style_gives_the_known_flow() {
    for seed in seeds(600) {
        let case = Recipe::new(seed).build();
        assert_exact(&case, &decode(&case));
    }
}

#[test]
fn blocks_agree_with_their_instructions() {
    for seed in seeds(200) {
        let case = Recipe::new(seed).build();
        let (end_on_call, end_on_jump) = (seed & 1 != 0, seed & 2 != 0);
        let config = Config { end_on_call, end_on_jump, ticks: seed & 4 != 0, ..config(&case) };
        let log = decode_with(ROOMY, &config, &case.recording.trace[..], code(&case.program));
        assert_exact(&case, &log);

        let mut flow = &case.recording.flow[..];
        for item in &log {
            let Seen::Block { block, instructions, space, .. } = item else { continue };
            let ran = flow.split_off(..instructions.len()).unwrap();
            let (last, inner) = ran.split_last().unwrap();
            assert_eq!(
                (block.ip, block.last_ip, block.class, block.count as usize),
                (instructions[0].ip, last.instruction.address, last.instruction.class, ran.len()),
            );
            assert!(block.next.is_none_or(|next| next == last.next), "{block:x?}");
            for executed in inner {
                let class = executed.instruction.class;
                let ends =
                    end_on_call && class == Class::Call || end_on_jump && class == Class::Jump;
                assert!(!ends && !class.needs_trace(), "{block:x?}");
            }
            if case.recipe.shape.several_spaces {
                assert!(ran.iter().all(|ran| space.cr3 == Some(ran.context.cr3)), "{block:x?}");
            }
        }
    }
}

#[test]
fn transfers_and_ptwrites_are_reported() {
    for seed in seeds(200) {
        let case = Recipe::new(seed).build();
        let (mut transfers, mut ptwrites) = (Vec::new(), Vec::new());
        for event in events(&decode(&case)) {
            match event.kind {
                Kind::AsyncBranch { to } => transfers.push((event.ip.unwrap(), to.unwrap())),
                Kind::Ptwrite { payload, .. } => ptwrites.push(payload),
                _ => {}
            }
        }
        assert_same(&transfers, &case.recording.transfers, "transfers");
        assert_same(&ptwrites, &case.recording.ptwrites, "operands");
    }
}

#[test]
fn workarounds_do_no_harm_to_a_sound_trace() {
    for seed in seeds(200) {
        let case = Recipe::new(seed).build();
        let mut config = config(&case);
        // This one makes sound traces ambiguous, by its nature.
        config.events.errata = Errata::all() - Errata::FUP_WITH_NEXT_IP;
        let trace = &case.recording.trace[..];
        assert_exact(&case, &decode_with(ROOMY, &config, trace, code(&case.program)));
    }
}

#[test]
fn pulling_gives_what_pushing_gives() {
    for seed in seeds(100) {
        let (case, mut arena) = (eventful(seed, 3000), arena(ROOMY));
        let (mut decoder, mut pulled) = (decoder(&mut arena, &case), Vec::new());
        while let Some(item) = decoder.next() {
            pulled.push(match item {
                Item::Block(block) => Seen::block(&block, decoder.detail()),
                Item::Event(event) => Seen::Event(event),
                Item::Gap(gap) => Seen::Gap(gap),
            });
        }
        assert_same(&pulled, &decode(&case), "pulled");
    }
}

#[test]
fn sections_give_what_a_callback_gives() {
    for seed in seeds(100) {
        let case = eventful(seed, 3000);
        // Small sections, so that instructions straddle them.
        let size = [7, 64, 4096][seed as usize % 3];
        let mut sections = Vec::new();
        for module in &case.program.modules {
            let scope = Scope { cr3: module.cr3.as_slice(), ..Scope::ALL };
            let pieces = module.bytes().chunks(size).zip((module.base..).step_by(size));
            sections.extend(pieces.map(|(bytes, address)| Section { address, bytes, scope }));
        }
        sections.sort_by_key(|section| section.address);
        let trace = &case.recording.trace[..];
        let log = decode_with(ROOMY, &config(&case), trace, Sections::new(&sections));
        assert_same(&log, &decode(&case), size);
    }
}

fn flow_of<T>(view: impl Iterator<Item = Entry<T>>) -> impl Iterator<Item = T> {
    view.filter_map(|entry| if let Entry::Flow(item) = entry { Some(item) } else { None })
}

#[test]
fn the_instruction_view_gives_the_known_flow() {
    for seed in seeds(100) {
        let (case, mut arena) = (Recipe::new(seed).build(), arena(ROOMY));
        let mut decoder = decoder(&mut arena, &case);
        let found: Vec<_> =
            flow_of(Instructions::new(&mut decoder)).map(|ran| ran.instruction.ip).collect();
        assert_same(&found, &case.recording.addresses(), "addresses");
    }
}

#[test]
fn the_branch_view_gives_the_taken_branches() {
    for seed in seeds(100) {
        // A TIP.PGD does not say whether the conditional branch that left a filter was taken.
        let case = Recipe { filtered: false, stopped: false, ..Recipe::new(seed) }.build();
        let mut arena = arena(ROOMY);
        let mut decoder = decoder(&mut arena, &case);
        let mut found = flow_of(Branches::new(&mut decoder));
        for ran in case.recording.flow.iter().filter(|ran| ran.instruction.is_taken(ran.next)) {
            let branch = found.next().unwrap();
            assert_eq!(
                (branch.from, branch.class),
                (ran.instruction.address, ran.instruction.class)
            );
            let may_leave = branch.class.is_far() && !case.recipe.shape.several_spaces;
            assert!(branch.to == Some(ran.next) || may_leave && branch.to.is_none(), "{branch:x?}");
        }
        assert_eq!(found.next(), None);
    }
}

#[test]
fn the_tracer_needs_only_the_last_instruction_of_each_run() {
    for seed in seeds(50) {
        let case = Recipe::new(seed).build();
        let trace = |tells: fn(Class) -> bool| {
            let style = Style { filters: case.recipe.style.filters, ..Style::default() };
            let mut tracer = PtTracer::new(style).unwrap();
            tracer.start(case.execution.entry, case.execution.context);
            for step in &case.execution.steps {
                match *step {
                    Step::Run { instruction, next, context } if tells(instruction.class) => {
                        tracer.execute_into(&instruction, next, context).unwrap();
                    }
                    Step::Interrupt { from, to, context } => tracer.transfer(from, to, context),
                    Step::Abort { from, to } => tracer.abort_transaction(from, to),
                    _ => {}
                }
            }
            tracer.stop(case.execution.exit);
            tracer.output().to_vec()
        };
        assert_same(&trace(|class| class != Class::Other), &trace(|_| true), "bytes");
    }
}

/// The other tests are only as good as what the generator makes.
#[test]
fn the_generator_reaches_every_idiom() {
    let mut reached = HashSet::new();
    for seed in 0..100 {
        let case = Recipe::new(seed).build();
        let (mut returns_in_a_row, mut run) = (0, 0);
        for ran in &case.recording.flow {
            let class = ran.instruction.class;
            returns_in_a_row = if class == Class::Return { returns_in_a_row + 1 } else { 0 };
            run = if class == Class::Other { run + 1 } else { 0 };
            let idioms = [
                (returns_in_a_row > 64, "deep recursion"),
                (run > 256, "long run"),
                (ran.speculative, "transaction"),
                (ran.instruction.address == 0, "address zero"),
                (ran.next == 0xdead_0000, "wild call"),
                (class == Class::Call && ran.next == ran.instruction.end(), "zero-length call"),
                (!case.recipe.style.filters.traces(ran.next), "filter exit"),
            ];
            reached.extend(idioms.iter().filter(|idiom| idiom.0).map(|idiom| idiom.1.to_owned()));
            reached.insert(format!("{class:?} in {:?}", ran.context.mode));
        }
    }
    // All classes but `Vmptrld`, `VmEntry` and `Interrupt`, in three modes.
    assert_eq!(reached.len(), 7 + 12 * 3, "{reached:#?}");
}
