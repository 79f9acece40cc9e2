//! Random functions, made of the idioms that a decoder meets.
//!
//! Direct jumps and calls lead only forwards, unless a conditional branch guards them. So no
//! address is passed twice between two packets, and every FUP names one point of the flow.

use fastrand::Rng;
use ptrail::cpu::Mode;
use ptrail::x86::Class;

use super::assembler::{Assembler, Effect, Label};
use super::styles::pick;

pub(super) const MOV_CR3: &[u8] = &[0x0f, 0x22, 0xd8];
const PAUSE: &[u8] = &[0xf3, 0x90];

pub(super) struct Composer<'a> {
    pub rng: &'a mut Rng,
    pub asm: Assembler,
    /// The functions that end in a near return, in order of address. The last only returns.
    pub callees: Vec<Label>,
    pub stack_tricks: bool,
    pub switches_space: bool,
}

impl Composer<'_> {
    /// Emits a function, all but its last instruction. It may call `callees[later..]` directly, and
    /// if it `returns_near` it may also jump to them.
    pub fn body(&mut self, later: usize, returns_near: bool) {
        let labels: Vec<_> = (0..self.rng.usize(3..10)).map(|_| self.asm.label()).collect();
        let (&exit, pieces) = labels.split_last().unwrap();
        for (index, &label) in pieces.iter().enumerate() {
            self.asm.place(label);
            self.straight_run();
            let callee = pick(self.rng, &self.callees[later..]);
            let ahead = pick(self.rng, &labels[index + 1..]);
            match self.rng.u8(..32) {
                0..4 => self.conditional(ahead, 50),
                4..7 => {
                    let (back, bias) = (pick(self.rng, &labels[..=index]), self.rng.u8(20..70));
                    self.conditional(back, bias);
                }
                7..9 => self.short_skip(),
                9 => self.tight_loop(),
                10..12 => self.asm.near(&[0xe9], Class::Jump, ahead, Effect::None),
                12..17 => self.call(callee),
                17..19 => self.indirect(0xd0, Class::IndirectCall, self.callees.clone()),
                19..21 => self.indirect(0xe0, Class::IndirectJump, labels.clone()),
                21 if returns_near => self.conditional(callee, 30),
                22 if returns_near => self.asm.near(&[0xe9], Class::Jump, callee, Effect::None),
                23 => self.zero_length_call(),
                24 if self.stack_tricks => self.retpoline(),
                25 if self.stack_tricks => self.stuff_return_stack(),
                26 => self.transaction(),
                27 => self.ptwrite(),
                28 if self.switches_space => self.asm.plain(MOV_CR3, Class::MovCr3),
                29 => self.rarity(),
                _ => self.far_call(),
            }
        }
        self.asm.place(exit);
    }

    pub fn call(&mut self, callee: Label) {
        self.asm.near(&[0xe8], Class::Call, callee, Effect::None);
    }

    pub fn near_return(&mut self) {
        let bytes = pick::<&[u8]>(self.rng, &[&[0xc3], &[0xf3, 0xc3], &[0xc2, 0, 0]]);
        self.asm.plain(bytes, Class::Return);
    }

    pub fn far_return(&mut self) {
        let (bytes, class) = pick::<(&[u8], _)>(
            self.rng,
            &[
                (&[0xcb], Class::FarReturn),
                (&[0xcf], Class::FarReturn),
                (&[0x0f, 0x07], Class::FarReturn),
                (&[0xff, 0x28], Class::FarJump),
            ],
        );
        self.asm.plain(bytes, class);
    }

    fn straight_run(&mut self) {
        let most = pick(self.rng, &[0, 2, 2, 4, 4, 4, 8, 20]);
        let most = if self.rng.u8(..100) == 0 { 600 } else { most };
        for _ in 0..self.rng.usize(..=most) {
            self.straight();
        }
    }

    fn straight(&mut self) {
        let (word, long) = (self.asm.word(), self.asm.mode == Mode::Bits64);
        let (opcode, operand): (&[u8], _) = match self.rng.u8(..12) {
            0 => (&[0x01, 0xc0], 0),
            1 => (&[0x83, 0xc0], 1),
            2 => (&[0x0f, 0x1f, 0x00], 0),
            3 => (&[0xf3, 0xa4], 0),
            4 | 5 => (&[0xb8], word),
            6 => (&[0x66, 0xb8], 6 - word),
            7 if long => (&[0x48, 0xb8], 8),
            8 if long => (&[0x48, 0x8b, 0x05], 4),
            9 if long => (&[0xc5, 0xf8, 0x77], 0),
            10 if long => (b"\x66\x66\x66\x66\x66\x66\x2e\x0f\x1f\x84\x00", 4),
            _ => (&[0x90], 0),
        };
        let operand = &self.rng.u64(..).to_le_bytes()[..operand];
        self.asm.plain(&[opcode, operand].concat(), Class::Other);
    }

    fn conditional(&mut self, to: Label, bias: u8) {
        self.asm.near(&[0x0f, self.rng.u8(0x80..0x90)], Class::Conditional, to, Effect::Bias(bias));
    }

    fn indirect(&mut self, modrm: u8, class: Class, targets: Vec<Label>) {
        self.asm.emit(&[0xff, modrm], class, Effect::GoTo(targets));
    }

    /// A short branch over up to two instructions, or over none.
    fn short_skip(&mut self) {
        let over = self.asm.label();
        match pick(self.rng, &[0x74, 0x7f, 0xe3, 0xeb]) {
            0xeb => self.asm.short(0xeb, Class::Jump, over, Effect::None),
            opcode => self.asm.short(opcode, Class::Conditional, over, Effect::Bias(50)),
        }
        for _ in 0..self.rng.u8(..3) {
            self.straight();
        }
        self.asm.place(over);
    }

    /// Fills whole TNT packets.
    fn tight_loop(&mut self) {
        let top = self.asm.label();
        if self.rng.bool() {
            self.short_skip();
        }
        self.asm.short(0xe2, Class::Conditional, top, Effect::Bias(95));
    }

    fn zero_length_call(&mut self) {
        let next = self.asm.label();
        self.call(next);
        self.asm.place(next);
        self.asm.emit(&[0x58], Class::Other, Effect::Discard(1));
    }

    /// Emits `call; jmp` around a local function, whose entry `inner` is given.
    fn local_function(&mut self, inner: impl FnOnce(&mut Self, Label)) {
        let (entry, after) = (self.asm.label(), self.asm.label());
        self.call(entry);
        self.asm.short(0xeb, Class::Jump, after, Effect::None);
        self.asm.place(entry);
        inner(self, entry);
        self.near_return();
        self.asm.place(after);
    }

    fn retpoline(&mut self) {
        self.local_function(|this, _| {
            let overwrite = this.asm.label();
            this.call(overwrite);
            this.spin();
            this.asm.place(overwrite);
            this.asm.emit(&[0x89, 0x07], Class::Other, Effect::Redirect(this.callees.clone()));
        });
    }

    /// Calls that never return, each over one `INT3`.
    fn stuff_return_stack(&mut self) {
        let count = pick(self.rng, &[1, 2, 32]);
        for _ in 0..count {
            let next = self.asm.label();
            self.call(next);
            self.asm.plain(&[0xcc], Class::Interrupt);
            self.asm.place(next);
        }
        self.asm.emit(&[0x83, 0xc4, 0x40], Class::Other, Effect::Discard(count));
    }

    fn recursion(&mut self) {
        self.local_function(|this, entry| {
            let bottom = this.asm.label();
            this.asm.short(0x74, Class::Conditional, bottom, Effect::EndRecursion);
            this.call(entry);
            this.asm.place(bottom);
        });
    }

    fn spin(&mut self) {
        let top = self.asm.label();
        self.asm.plain(PAUSE, Class::Other);
        self.asm.short(0xeb, Class::Jump, top, Effect::Spin);
    }

    fn transaction(&mut self) {
        let fallback = self.asm.label();
        self.asm.near(&[0xc7, 0xf8], Class::Other, fallback, Effect::Begin(fallback));
        self.straight_run();
        if self.rng.bool() {
            self.short_skip();
        }
        self.asm.emit(&[0x0f, 0x01, 0xd5], Class::Other, Effect::Commit);
        self.asm.place(fallback);
    }

    fn ptwrite(&mut self) {
        let wide = self.asm.mode == Mode::Bits64 && self.rng.bool();
        let rex: &[u8] = if wide { &[0x48] } else { &[] };
        self.asm.plain(&[&[0xf3], rex, &[0x0f, 0xae, 0xe0]].concat(), Class::Ptwrite);
    }

    fn rarity(&mut self) {
        match self.rng.u8(..4) {
            0 => self.spin(),
            1 => self.asm.plain(&[0xcd, 0x80], Class::Interrupt),
            _ => self.recursion(),
        }
    }

    fn far_call(&mut self) {
        let direct = &[0x9a, 1, 2, 3, 4, 5, 6][..3 + self.asm.word()];
        let special = if self.asm.mode == Mode::Bits64 { &[0x0f, 0x05] } else { direct };
        self.asm.plain(pick(self.rng, &[special, &[0xff, 0x18]]), Class::FarCall);
    }
}
