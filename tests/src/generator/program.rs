//! A random program: modules of every width and privilege, in one or several address spaces.

use fastrand::Rng;
use ptrail::cpu::Mode::{self, Bits16, Bits32, Bits64};
use ptrail::x86::Class;
use ptrail_tracer::Context;

use super::assembler::{Assembler, Code};
use super::functions::{Composer, MOV_CR3};
use super::styles::pick;

const SPACES: [u64; 3] = [0x1000, 0x7_1234_5000, 0x7_1234_6020];
const KERNEL: bool = false;
const USER: bool = true;

/// The modules that every address space has. Between them they need every form of IP: one starts
/// at zero, one crosses a 64 KiB boundary, and one crosses a 4 GiB boundary above bit 47.
const SHARED: [(u64, Mode, bool); 5] = [
    (0xffff_ffff_8100_0000, Bits64, KERNEL),
    (0x7f12_3456_fe00, Bits64, USER),
    (0x12_3456_ffff_fe00, Bits64, USER),
    (0xc010_0000, Bits32, KERNEL),
    (0, Bits16, KERNEL),
];

/// What a program may do.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Whether there are several address spaces, with different code at the same addresses.
    pub several_spaces: bool,
    /// Whether there is 16- and 32-bit code as well as 64-bit code.
    pub several_modes: bool,
    /// Whether some returns go elsewhere than their calls said.
    pub stack_tricks: bool,
}

/// A stretch of code. Only far transfers lead in and out.
#[derive(Clone, Debug)]
pub struct Module {
    /// The address of the first byte.
    pub base: u64,
    /// The only address space that has this module, or `None` if all do.
    pub cr3: Option<u64>,
    pub(super) mode: Mode,
    pub(super) user: bool,
    pub(super) code: Code,
    /// The start of each function, and then the end of the last.
    pub(super) functions: Vec<u64>,
    /// The functions that end in a far return. The last does little else.
    pub(super) gates: Vec<u64>,
}

impl Module {
    /// The machine code.
    pub fn bytes(&self) -> &[u8] {
        &self.code.bytes
    }

    fn new(rng: &mut Rng, shape: Shape, place: (u64, Mode, bool), cr3: Option<u64>) -> Self {
        let (base, mode, user) = place;
        let mode = if shape.several_modes { mode } else { Bits64 };
        let mut asm = Assembler::new(mode, base);
        let callees: Vec<_> = (0..rng.usize(4..9)).map(|_| asm.label()).collect();
        let switches_space = shape.several_spaces && !user && cr3.is_none();
        let (stack_tricks, last) = (shape.stack_tricks, callees.len() - 1);
        let mut composer = Composer { rng, asm, callees, stack_tricks, switches_space };
        let (mut functions, mut gates) = (vec![base], Vec::new());

        // Each space's copy starts alike, with a function that changes CR3. What follows the `MOV`
        // and what follows the call are then another space's code.
        let switch = (cr3.is_some() && !user).then(|| {
            let switch = composer.asm.label();
            composer.asm.plain(MOV_CR3, Class::MovCr3);
            let filler = composer.rng.usize(1..=2);
            for _ in 0..2 / filler {
                composer.asm.plain(&[0x66, 0x90][2 - filler..], Class::Other);
            }
            composer.asm.plain(&[0xc3], Class::Return);
            switch
        });
        for gate in 0..4 {
            gates.push(composer.asm.here());
            if let Some(switch) = switch.filter(|_| gate == 0) {
                composer.call(switch);
            }
            if gate < 3 {
                composer.body(0, false);
            }
            composer.far_return();
            functions.push(composer.asm.here());
        }
        for index in 0..=last {
            composer.asm.place(composer.callees[index]);
            if index < last {
                composer.body(index + 1, true);
            }
            composer.near_return();
            functions.push(composer.asm.here());
        }
        Self { base, cr3, mode, user, code: composer.asm.finish(), functions, gates }
    }

    /// Six bytes that are four instructions in 16-bit code and two in wider code.
    fn polyglot(mode: Mode) -> Self {
        let base = 0xff00;
        let mut asm = Assembler::new(mode, base);
        let word = asm.word();
        asm.plain(&[0xb8, 0x90, 0x90, 0x90, 0x90][..1 + word], Class::Other);
        for _ in word..4 {
            asm.plain(&[0x90], Class::Other);
        }
        asm.plain(&[0xcb], Class::FarReturn);
        let (functions, gates) = (vec![base, asm.here()], vec![base]);
        Self { base, cr3: None, mode, user: USER, code: asm.finish(), functions, gates }
    }
}

/// All the code of a machine.
#[derive(Clone, Debug)]
pub struct Program {
    /// The modules. Two that overlap in one address space have the same bytes.
    pub modules: Vec<Module>,
    /// The values that CR3 takes.
    pub spaces: Vec<u64>,
}

impl Program {
    /// A random program.
    pub fn new(rng: &mut Rng, shape: Shape) -> Self {
        let spaces = SPACES[..if shape.several_spaces { 3 } else { 1 }].to_vec();
        let mut modules = SHARED.map(|place| Module::new(rng, shape, place, None)).to_vec();
        if shape.several_modes {
            modules.extend([Bits16, Bits32].map(Module::polyglot));
        }
        for &cr3 in &spaces {
            let cr3 = shape.several_spaces.then_some(cr3);
            let application = (0x40_0000, pick(rng, &[Bits32, Bits64]), USER);
            for place in [application, (0xffff_ffff_c05f_8000, Bits64, KERNEL)] {
                modules.push(Module::new(rng, shape, place, cr3));
            }
        }
        Self { modules, spaces }
    }

    /// The bytes from `address` to the end of its module, as a decoder that knows `cr3` sees them.
    pub fn bytes_at(&self, cr3: Option<u64>, address: u64) -> &[u8] {
        let mut visible = self.modules.iter().filter(|m| m.cr3.is_none() || m.cr3 == cr3);
        let found = visible.find_map(|module| {
            let offset = usize::try_from(address.checked_sub(module.base)?).ok()?;
            module.bytes().get(offset..).filter(|rest| !rest.is_empty())
        });
        found.unwrap_or_default()
    }

    pub(super) fn code_at(&self, context: &Context, address: u64) -> &Code {
        let holds = |module: &&Module| {
            module.mode == context.mode
                && module.cr3.is_none_or(|cr3| cr3 == context.cr3)
                && address.wrapping_sub(module.base) < module.bytes().len() as u64
        };
        &self.modules.iter().find(holds).expect("the walk stays in the program").code
    }
}
