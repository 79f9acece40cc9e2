//! Traces with their code.

use ptrail::buffer::Format;
use ptrail::capture::{Code, Scope};
use ptrail_fuzz::Scene;
use ptrail_tests::generator::{BtsCase, Case, Program, Recipe, Reloaded};
use ptrail_tracer::{Habit, Overflows};

use crate::choices;

/// PSB, PSBEND, and then the packets that the tracer never writes: MWAIT, PWRE, EXSTOP, FUP, PWRX,
/// MNT, VMCS, BBP, BIP, BEP, EVD, CFE, FUP and TRIG.
const RARE: &[u8] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x23\
    \x99\x01\x31\x00\x10\x02\xc2\x01\0\0\0\x01\0\0\0\x02\x22\x80\x21\x02\xe2\x3d\x01\x10\
    \x02\xa2\x12\x01\0\0\0\x02\xc3\x88\x01\0\0\0\0\0\0\0\x02\xc8\x01\0\0\0\0\
    \x02\x63\x81\x04\x01\0\0\0\x02\x33\x02\x53\0\x01\0\0\0\0\0\0\0\x02\x13\x81\x0e\x3d\x02\x10\
    \x2d\x00\x10\xd9\x40\x01\x01\x00\x1c\x01";

/// A short run of a generated program.
pub fn case(seed: u64) -> Case {
    let mut recipe = Recipe { steps: 40 << (seed % 5), ..Recipe::new(seed) };
    recipe.style.psb_period = recipe.style.psb_period.min(128);
    if seed % 7 == 3 {
        recipe.style.overflows = Some(Overflows { period: 50, steps: 5, skd010: seed % 2 == 1 });
    }
    // The coverage memo works only without compressed returns.
    if seed.is_multiple_of(3) {
        recipe.style.return_compression = Habit::Never;
        recipe.style.timing.cyc_threshold = None;
    }
    recipe.build()
}

/// The modules that hold any of `addresses`.
pub fn code<'a>(program: &'a Program, addresses: &[u64]) -> Vec<Code<'a>> {
    let code = program.modules.iter().map(|module| Code {
        scope: Scope { cr3: module.cr3, ..Scope::ALL },
        address: module.base,
        bytes: module.bytes(),
        ..Code::default()
    });
    let holds = |code: &Code, ip: u64| ip.wrapping_sub(code.address) < code.bytes.len() as u64;
    code.filter(|code| addresses.iter().any(|&ip| holds(code, ip))).collect()
}

/// A scene of any kind.
pub fn any(seed: u64) -> Vec<u8> {
    match seed % 8 {
        0 => rare(seed),
        1 => patched(seed),
        2 | 3 => bts(seed),
        _ => pt(seed),
    }
}

/// A PT trace without its code.
pub fn packets(seed: u64) -> Vec<u8> {
    let scene = if seed.is_multiple_of(8) { rare(seed) } else { pt(seed) };
    Scene { code: Vec::new(), ..Scene::read(&scene).unwrap() }.to_bytes()
}

/// A generated program and its PT trace.
pub fn pt(seed: u64) -> Vec<u8> {
    let case = case(seed);
    Scene {
        choices: &choices(seed),
        settings: (&case.config()).into(),
        code: code(&case.program, &case.recording.addresses()),
        trace: &case.recording.trace,
        ..Scene::default()
    }
    .to_bytes()
}

fn bts(seed: u64) -> Vec<u8> {
    let case = BtsCase::new(seed, 200);
    let addresses: Vec<_> = case.flow.iter().map(|shown| shown.instruction.address).collect();
    Scene {
        choices: &choices(seed),
        settings: (&case.config).into(),
        format: Format::Bts(case.layout).into(),
        code: code(&case.program, &addresses),
        trace: &case.trace,
        ..Scene::default()
    }
    .to_bytes()
}

fn patched(seed: u64) -> Vec<u8> {
    let reloaded = Reloaded::new(20);
    let capture = reloaded.capture();
    Scene {
        choices: &choices(seed),
        settings: capture.streams[0].stream.settings,
        code: capture.code,
        patches: capture.patches,
        trace: &reloaded.trace,
        ..Scene::default()
    }
    .to_bytes()
}

fn rare(seed: u64) -> Vec<u8> {
    // Two `nop`s, `jnz` back, a call of the `ret`, `jmp rax`, `syscall` and `ret`.
    let bytes = b"\x90\x90\x75\xfc\xe8\x04\0\0\0\xff\xe0\x0f\x05\xc3";
    let code = vec![Code { address: 0x1000, bytes, ..Code::default() }];
    Scene { choices: &choices(seed), code, trace: RARE, ..Scene::default() }.to_bytes()
}
