//! Code that changes while it is traced.

use ptrail::cpu::AddressSpace;
use ptrail::image::{Code, Patch, PatchLog, Patched, Scope, Travel};
use ptrail::view::{Record, Records, TailOptions, Unit, What};

use crate::machine::{BASE, Cpu, JMP_RAX, Text, config, decoding, timed, with_tail};

const LABEL: u64 = 0x1004;
const NOP5: &[u8] = &[0x0f, 0x1f, 0x44, 0, 0];

/// A loop with a jump label, off and on. The way on has a branch that the other lacks.
fn texts() -> [Text; 2] {
    let off = Text::new().put(LABEL, NOP5).put(0x1010, JMP_RAX).jnz(0x2000, 0x1010);
    [off.clone(), off.jmp(LABEL, 0x2000)]
}

/// Flips the label three times, and ends with it on. Also gives the length of the last stretch.
fn run() -> (Vec<u8>, Vec<u64>, PatchLog<8>, usize) {
    let (texts, mut log, mut last) = (texts(), PatchLog::new(), 0);
    let mut cpu = Cpu::new(&texts[0], timed());
    for stretch in 0..4 {
        if stretch > 0 {
            let old = std::mem::replace(&mut cpu.text, texts[stretch % 2].clone());
            assert!(log.append(
                cpu.time + 5,
                LABEL,
                &old.from(LABEL)[..5],
                &cpu.text.from(LABEL)[..5]
            ));
        }
        last = cpu.ran.len();
        cpu.go(&[&[BASE][..], &[0x1010, BASE]][stretch % 2].repeat(500));
    }
    let last = cpu.ran.len() - last;
    (cpu.stop(), cpu.ran, log, last)
}

fn flow(records: &[Record]) -> Vec<u64> {
    let ips = records.iter().filter_map(|record| match record.what {
        What::Instruction { instruction, .. } => Some(instruction.ip),
        _ => None,
    });
    ips.collect()
}

fn decode(trace: &[u8], code: impl Code) -> Vec<Record> {
    decoding(&config(&timed()), trace, code, |d| Records::new(d, Unit::Instructions, &[]).collect())
}

#[test]
fn a_flipped_jump_label_decodes_exactly_over_live_or_original_code() {
    let (trace, ran, log, last) = run();
    for text in &texts() {
        assert_eq!(flow(&decode(&trace, log.over(text))), ran);
        // The tail goes back and forth over the changes.
        let options = TailOptions { unit: Unit::Instructions, fold: false, ..Default::default() };
        let tail = with_tail(&trace, log.over(text), 3 * last, &options, |t| flow(t.records()));
        assert!(tail.len() == 3 * last - 1 && ran.ends_with(&tail));
    }
}

#[test]
fn going_back_to_a_checkpoint_takes_the_code_back_too() {
    let (trace, _, log, _) = run();
    decoding(&config(&timed()), &trace[..], log.over(&texts()[1]), |decoder| {
        decoder.by_ref().take(100).for_each(drop);
        let place = decoder.checkpoint();
        let first = Vec::from_iter(decoder.by_ref());
        decoder.restore(&place);
        assert!(first.len() > 1000 && decoder.eq(first));
    });
}

#[test]
fn without_the_log_the_damage_is_reported_and_ends_at_a_psb() {
    let (trace, ran, _, last) = run();
    let records = decode(&trace, &texts()[1]);
    let gaps = records.iter().filter_map(|record| match record.what {
        What::Gap(gap) => Some(gap.skipped),
        _ => None,
    });
    assert!(gaps.max().is_some_and(|skipped| skipped <= timed().psb_period + 16));
    let sound = records.rsplit(|record| matches!(record.what, What::Gap(_))).next().unwrap();
    assert!(ran.ends_with(&flow(sound)) && sound.len() > last * 9 / 10);
}

fn read_at(code: &mut impl Code, time: u64, address: u64) -> [u8; 20] {
    while let Travel::Changed(_) = code.travel(time) {}
    let mut bytes = [0; 20];
    assert_eq!(code.read(&AddressSpace::default(), address, &mut bytes), 20);
    bytes
}

#[test]
fn overlapping_patches_of_any_length_give_each_state_in_any_order() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let (mut states, mut log) = (vec![Text::new()], PatchLog::<40>::new());
    for time in 1..60 {
        let (address, text) = (BASE + rng.u64(..40), states.last().unwrap().clone());
        let new = Vec::from_iter((0..rng.usize(1..35)).map(|_| rng.u8(..)));
        assert!(log.append(time, address, &text.from(address)[..new.len()], &new));
        states.push(text.put(address, &new));
    }
    assert_eq!(log.iter().count(), 40);
    let (from, mut code) = (log.complete_from().unwrap(), log.over(states.last().unwrap()));
    for _ in 0..500 {
        let (time, address) = (rng.u64(from..60), BASE + rng.u64(..60));
        assert_eq!(read_at(&mut code, time, address), states[time as usize].from(address)[..20]);
    }
}

#[test]
fn bad_patches_are_refused_and_scoped_ones_stay_in_scope() {
    assert!(!PatchLog::<4>::new().append(1, BASE, &[1], &[1, 2]));
    let patch = |time| Patch::split(time, BASE, &[0x90], &[1]).unwrap().next().unwrap();
    let (text, patches) = (Text::new(), [patch(1)]);
    assert!(Patched::new(&text, &[patch(2), patch(1)]).is_none());
    let code = Patched::new(&text, &patches).unwrap();
    assert_eq!(read_at(&mut code.clone(), 1, BASE)[0], 1);
    assert_eq!(read_at(&mut code.within(Scope { cr3: &[0x5000], ..Scope::ALL }), 1, BASE)[0], 0x90);
}
