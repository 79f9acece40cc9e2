//! A random execution of a program.

use fastrand::Rng;
use ptrail::x86::Class;
use ptrail_tracer::{Context, Instruction};

use super::Program;
use super::assembler::{Code, Effect, Label};
use super::styles::pick;

/// With this many frames on the stack, the walk always takes the quickest way out.
const CROWDED: usize = 10;
/// An address that no module has.
const UNMAPPED: u64 = 0xdead_0000;

/// One thing that happened.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Step {
    /// An instruction ran, and left the processor at `next` in `context`.
    Run { instruction: Instruction, next: u64, context: Context },
    /// An `XBEGIN` ran.
    Begin(Instruction),
    /// An `XEND` ran.
    Commit(Instruction),
    /// A transaction aborted.
    Abort { from: u64, to: u64 },
    /// An interrupt or a fault came before the instruction at `from`.
    Interrupt { from: u64, to: u64, context: Context },
}

/// All that one CPU did.
#[derive(Clone, Debug)]
pub struct Execution {
    /// The first address.
    pub entry: u64,
    /// The first context.
    pub context: Context,
    /// What happened.
    pub steps: Vec<Step>,
    /// The address of the instruction that would have been next.
    pub exit: u64,
}

impl Execution {
    /// A random execution of about `length` steps.
    pub fn new(rng: &mut Rng, program: &Program, length: usize) -> Self {
        let interrupt_period = pick(rng, &[15, 100, 1000]);
        let mut walk = Walk {
            rng,
            program,
            ip: 0,
            context: Context { cr3: program.spaces[0], ..Context::KERNEL },
            calls: Vec::new(),
            far_calls: Vec::new(),
            recursions_left: None,
            fallback: None,
        };
        walk.enter_gate();
        let (entry, context) = (walk.ip, walk.context);
        let steps = (0..length).map(|_| walk.step(interrupt_period)).collect();
        Self { entry, context, steps, exit: walk.ip }
    }
}

struct Walk<'a> {
    rng: &'a mut Rng,
    program: &'a Program,
    ip: u64,
    context: Context,
    calls: Vec<u64>,
    far_calls: Vec<(u64, Context)>,
    recursions_left: Option<u8>,
    /// Set inside a transaction.
    fallback: Option<u64>,
}

impl Walk<'_> {
    fn step(&mut self, interrupt_period: u32) -> Step {
        let from = self.ip;
        if from == UNMAPPED {
            // The handler of the fault ends the call that went wild.
            let resume = self.calls.pop().unwrap();
            return self.interrupt(resume);
        }
        let code = self.program.code_at(&self.context, from);
        let (instruction, effect) = &code.instructions[&from];
        let period = if self.fallback.is_some() { 12 } else { interrupt_period };
        if self.rng.u32(..period) == 0 {
            let Some(to) = self.fallback.take() else { return self.interrupt(from) };
            self.ip = to;
            return Step::Abort { from, to };
        }
        self.ip = instruction.end();
        match effect {
            Effect::Spin => {
                self.ip = from;
                return self.interrupt(instruction.end());
            }
            Effect::Begin(fallback) => {
                self.fallback = Some(code.address(*fallback));
                return Step::Begin(*instruction);
            }
            Effect::Commit => {
                self.fallback = None;
                return Step::Commit(*instruction);
            }
            Effect::Redirect(targets) => {
                *self.calls.last_mut().unwrap() = self.choose(code, targets);
            }
            Effect::Discard(count) => self.calls.truncate(self.calls.len() - count),
            _ => self.run(code, instruction, effect),
        }
        Step::Run { instruction: *instruction, next: self.ip, context: self.context }
    }

    fn run(&mut self, code: &Code, instruction: &Instruction, effect: &Effect) {
        if matches!(instruction.class, Class::Call | Class::IndirectCall) {
            self.calls.push(self.ip);
        }
        match (instruction.class, effect) {
            (Class::IndirectCall, _) if self.rng.u8(..40) == 0 => self.ip = UNMAPPED,
            (_, Effect::GoTo(targets)) => self.ip = self.choose(code, targets),
            (_, Effect::Bias(bias)) if self.rng.u8(..100) >= *bias => {}
            (_, Effect::EndRecursion) if self.recurses() => {}
            (Class::Return, _) => self.ip = self.calls.pop().unwrap(),
            (Class::MovCr3, _) => self.context.cr3 = pick(self.rng, &self.program.spaces),
            (Class::FarCall | Class::Interrupt, _) => {
                self.far_calls.push((self.ip, self.context));
                self.enter_gate();
            }
            (Class::FarReturn | Class::FarJump, _) => match self.far_calls.pop() {
                Some(frame) => (self.ip, self.context) = frame,
                None => self.enter_gate(),
            },
            _ => self.ip = instruction.target.unwrap_or(self.ip),
        }
    }

    fn recurses(&mut self) -> bool {
        let depth = pick(self.rng, &[2, 62, 63, 64, 65, 100]);
        self.recursions_left = self.recursions_left.unwrap_or(depth).checked_sub(1);
        self.recursions_left.is_some()
    }

    fn interrupt(&mut self, resume: u64) -> Step {
        let from = self.ip;
        self.far_calls.push((resume, self.context));
        self.enter_gate();
        Step::Interrupt { from, to: self.ip, context: self.context }
    }

    fn enter_gate(&mut self) {
        let module = &self.program.modules[self.rng.usize(..self.program.modules.len())];
        self.ip = self.choose_among(&module.gates);
        let cr3 = module.cr3.unwrap_or(self.context.cr3);
        self.context = Context { mode: module.mode, user: module.user, cr3, ..self.context };
    }

    fn choose(&mut self, code: &Code, targets: &[Label]) -> u64 {
        code.address(self.choose_among(targets))
    }

    /// The fuller the stack, the likelier the last choice, so that calls do return.
    fn choose_among<T: Copy>(&mut self, choices: &[T]) -> T {
        let hurried = self.rng.usize(..CROWDED) < self.calls.len() + self.far_calls.len();
        if hurried { choices[choices.len() - 1] } else { pick(self.rng, choices) }
    }
}
