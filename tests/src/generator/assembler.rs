//! Just enough of an assembler: bytes, labels, and a note of what each instruction does.

use std::collections::HashMap;

use ptrail::cpu::Mode;
use ptrail::x86::Class;
use ptrail_tracer::Instruction;

/// A place in a module's code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label(usize);

/// What the walk needs to know of an instruction beyond its class.
#[derive(Clone, Debug)]
pub(super) enum Effect {
    None,
    /// A conditional branch that is taken this many times in a hundred.
    Bias(u8),
    /// A conditional branch that is taken once the recursion is deep enough.
    EndRecursion,
    /// An indirect branch to one of these. The last is the quickest way out.
    GoTo(Vec<Label>),
    /// Overwrites the return address with one of these.
    Redirect(Vec<Label>),
    /// Drops this many return addresses.
    Discard(usize),
    /// An `XBEGIN` with its fallback.
    Begin(Label),
    /// An `XEND`.
    Commit,
    /// Closes a loop that gives no packets. No trace tells how often that ran, so an interrupt
    /// always comes before the first round is complete.
    Spin,
}

/// Assembled code.
#[derive(Clone, Debug)]
pub(super) struct Code {
    pub bytes: Vec<u8>,
    pub instructions: HashMap<u64, (Instruction, Effect)>,
    labels: Vec<u64>,
}

impl Code {
    pub fn address(&self, label: Label) -> u64 {
        self.labels[label.0]
    }
}

pub(super) struct Assembler {
    pub mode: Mode,
    base: u64,
    code: Code,
    /// The address of each instruction that ends in a displacement, that field's size, and its aim.
    displacements: Vec<(u64, usize, Label)>,
}

impl Assembler {
    pub fn new(mode: Mode, base: u64) -> Self {
        let code = Code { bytes: Vec::new(), instructions: HashMap::new(), labels: Vec::new() };
        Self { mode, base, code, displacements: Vec::new() }
    }

    /// The size of a near displacement, and of most immediates.
    pub fn word(&self) -> usize {
        if self.mode == Mode::Bits16 { 2 } else { 4 }
    }

    pub fn here(&self) -> u64 {
        self.base + self.code.bytes.len() as u64
    }

    pub fn label(&mut self) -> Label {
        self.code.labels.push(self.here());
        Label(self.code.labels.len() - 1)
    }

    /// Moves a label to the next instruction.
    pub fn place(&mut self, label: Label) {
        self.code.labels[label.0] = self.here();
    }

    pub fn emit(&mut self, bytes: &[u8], class: Class, effect: Effect) {
        let address = self.here();
        let instruction = Instruction { address, length: bytes.len() as u8, class, target: None };
        self.code.instructions.insert(address, (instruction, effect));
        self.code.bytes.extend(bytes);
    }

    pub fn plain(&mut self, bytes: &[u8], class: Class) {
        self.emit(bytes, class, Effect::None);
    }

    /// Emits an instruction with a one-byte displacement.
    pub fn short(&mut self, opcode: u8, class: Class, to: Label, effect: Effect) {
        self.displacements.push((self.here(), 1, to));
        self.emit(&[opcode, 0], class, effect);
    }

    /// Emits an instruction with a full displacement.
    pub fn near(&mut self, opcode: &[u8], class: Class, to: Label, effect: Effect) {
        self.displacements.push((self.here(), self.word(), to));
        self.emit(&[opcode, &[0; 4][..self.word()]].concat(), class, effect);
    }

    pub fn finish(mut self) -> Code {
        for (address, size, label) in self.displacements {
            let target = self.code.address(label);
            let (instruction, _) = self.code.instructions.get_mut(&address).unwrap();
            instruction.target = instruction.class.has_target().then_some(target);
            let distance = target.wrapping_sub(instruction.end()) as i64;
            assert!(matches!(distance >> (8 * size - 1), 0 | -1), "a branch is out of reach");
            let end = (instruction.end() - self.base) as usize;
            self.code.bytes[end - size..end].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
        self.code
    }
}
