//! Small programs laid out by address, and a processor that is told which way their branches go.

use std::mem::MaybeUninit;

use ptrail::buffer::Trace;
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::flow::{Config, Decoder};
use ptrail::image::Code;
use ptrail::view::{Record, Report, Tail, TailOptions};
use ptrail::x86;
use ptrail_tracer::{Context, Instruction, PtTracer, Style, Timing, Tracer};

pub const BASE: u64 = 0x1000;
pub const RET: &[u8] = &[0xc3];
pub const IRET: &[u8] = &[0x48, 0xcf];
pub const CALL_RAX: &[u8] = &[0xff, 0xd0];
pub const JMP_RAX: &[u8] = &[0xff, 0xe0];
pub const PAUSE: &[u8] = &[0xf3, 0x90];

/// Code at [`BASE`], which is `nop` wherever nothing was put.
#[derive(Clone)]
pub struct Text(Vec<u8>);

impl Text {
    pub fn new() -> Self {
        Self(vec![0x90; 0x20000])
    }

    pub fn put(mut self, at: u64, bytes: &[u8]) -> Self {
        self.0[(at - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn branch(self, at: u64, opcode: &[u8], to: u64) -> Self {
        let distance = to.wrapping_sub(at + opcode.len() as u64 + 4) as u32;
        self.put(at, &[opcode, &distance.to_le_bytes()].concat())
    }

    /// Five bytes.
    pub fn call(self, at: u64, to: u64) -> Self {
        self.branch(at, &[0xe8], to)
    }

    /// Five bytes.
    pub fn jmp(self, at: u64, to: u64) -> Self {
        self.branch(at, &[0xe9], to)
    }

    /// Six bytes.
    pub fn jnz(self, at: u64, to: u64) -> Self {
        self.branch(at, &[0x0f, 0x85], to)
    }

    pub fn from(&self, at: u64) -> &[u8] {
        self.0.get(at.wrapping_sub(BASE) as usize..).unwrap_or_default()
    }
}

impl Code for &Text {
    fn read(&mut self, _: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        std::io::Read::read(&mut self.from(address), buffer).unwrap()
    }
}

/// A style with a TSC, MTC and CYC packets, and frequent PSBs.
pub fn timed() -> Style {
    let timing = Timing { tsc: true, mtc: true, cyc_threshold: Some(0), ..Timing::default() };
    Style { timing, psb_period: 256, ..Style::default() }
}

pub fn config(style: &Style) -> Config {
    let mut config = Config::DEFAULT;
    (config.events.clock, config.filters) = (style.timing.clock, style.filters);
    config
}

/// A processor in which each instruction takes ten ticks.
pub struct Cpu {
    pub tracer: PtTracer,
    pub text: Text,
    pub context: Context,
    pub ip: u64,
    pub time: u64,
    /// The address of each instruction that has run.
    pub ran: Vec<u64>,
}

impl Cpu {
    pub fn new(text: &Text, style: Style) -> Self {
        Self::starting(text, style, 1_000_000, Context::KERNEL)
    }

    pub fn starting(text: &Text, style: Style, time: u64, context: Context) -> Self {
        let mut tracer = PtTracer::new(style).unwrap();
        tracer.advance_to(time);
        tracer.start(BASE, context);
        Self { tracer, text: text.clone(), context, ip: BASE, time, ran: Vec::new() }
    }

    fn fetch(&self) -> Instruction {
        let decoded = x86::decode(self.text.from(self.ip), Mode::Bits64).unwrap();
        let (length, class, target) = (decoded.length, decoded.class, decoded.target(self.ip));
        Instruction { address: self.ip, length, class, target }
    }

    fn execute(&mut self, instruction: &Instruction, next: u64) {
        self.time += 10;
        self.tracer.advance_to(self.time);
        self.tracer.execute_into(instruction, next, self.context).unwrap();
        self.ran.push(std::mem::replace(&mut self.ip, next));
    }

    /// Runs code that needs no decision, until `done`.
    fn run(&mut self, done: impl Fn(&Instruction) -> bool) -> Instruction {
        loop {
            let next = self.fetch();
            if done(&next) {
                return next;
            }
            assert!(!next.class.needs_trace(), "no way is given for {:#x}", self.ip);
            self.execute(&next, next.target.unwrap_or(next.end()));
        }
    }

    /// Sends the next branches that need a decision to these addresses.
    pub fn go(&mut self, targets: &[u64]) -> &mut Self {
        targets.iter().for_each(|target| _ = self.enter(*target, self.context));
        self
    }

    /// Sends the next such branch to `target`, in another context.
    pub fn enter(&mut self, target: u64, context: Context) -> &mut Self {
        let branch = self.run(|next| next.class.needs_trace());
        self.context = context;
        self.execute(&branch, target);
        self
    }

    pub fn until(&mut self, ip: u64) -> &mut Self {
        self.run(|next| next.address == ip);
        self
    }

    pub fn interrupt(&mut self, handler: u64) -> &mut Self {
        self.tracer.transfer(std::mem::replace(&mut self.ip, handler), handler, self.context);
        self
    }

    /// Stops tracing, and gives the trace.
    pub fn stop(&mut self) -> Vec<u8> {
        self.tracer.stop(self.ip);
        self.so_far()
    }

    /// The trace of a processor that was never stopped.
    pub fn so_far(&mut self) -> Vec<u8> {
        self.tracer.flush();
        self.tracer.output().to_vec()
    }
}

/// Calls `work` with a decoder in an arena of 16 KiB.
pub fn decoding<T: Trace, C: Code, R>(
    config: &Config,
    trace: T,
    code: C,
    work: impl FnOnce(&mut Decoder<'_, T, C>) -> R,
) -> R {
    let mut arena = [MaybeUninit::uninit(); 16 << 10];
    work(&mut Decoder::init(&mut arena, config, trace, code).unwrap())
}

/// Calls `work` with a finished tail of `size` records, of a trace in the [`timed`] style or none.
pub fn with_tail<R>(
    trace: &[u8],
    code: impl Code,
    size: usize,
    options: &TailOptions<'_>,
    work: impl FnOnce(&Tail<'_>) -> R,
) -> R {
    let (mut config, mut storage) = (config(&timed()), vec![Record::BLANK; size]);
    options.unit.adapt(&mut config);
    let mut tail = Tail::new(&mut storage, options);
    decoding(&config, trace, code, |decoder| _ = tail.finish(decoder));
    work(&tail)
}

/// The lines of a report on such a tail, with single spaces.
pub fn lines(trace: &[u8], code: impl Code, size: usize, options: &TailOptions<'_>) -> Vec<String> {
    squeeze(&with_tail(trace, code, size, options, |tail| Report::tail(tail, &()).to_string()))
}

pub fn squeeze(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
