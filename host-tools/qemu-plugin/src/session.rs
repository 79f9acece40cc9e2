//! The vCPUs of one run of QEMU, from the first instruction to the capture.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ptrail::capture::{Cause, Reason};

use crate::arguments::Arguments;
use crate::observe::{Block, Observer};
use crate::output::{self, Observed, Owner, Stream};
use crate::qemu::Cpu;
use crate::qemu::log::Notice;
use crate::trace::{Recorder, Shared};

/// QEMU numbers a new thread one above the highest that is alive.
const MOST_VCPUS: usize = 1 << 16;

static SLOTS: [Slot; MOST_VCPUS] = [const { Slot::empty() }; MOST_VCPUS];

/// One vCPU, on a cache line of its own.
#[repr(align(64))]
struct Slot {
    /// The instruction of the present block that began last.
    begun: AtomicUsize,
    /// [`Cpu::identity`], or zero.
    identity: AtomicUsize,
    /// Only writing the capture takes this lock from another thread.
    vcpu: Mutex<Option<Box<Vcpu>>>,
}

struct Vcpu {
    owner: Owner,
    observer: Observer<Cpu, Recorder>,
}

impl Slot {
    const fn empty() -> Self {
        Self { begun: AtomicUsize::new(0), identity: AtomicUsize::new(0), vcpu: Mutex::new(None) }
    }

    fn with<T>(&self, action: impl FnOnce(&mut Vcpu, usize) -> T) -> Option<T> {
        let mut vcpu = self.vcpu.lock().unwrap();
        Some(action(vcpu.as_mut()?, self.begun.load(Relaxed)))
    }
}

impl Vcpu {
    /// Its trace so far. Tracing pauses until its next block.
    fn stream(&mut self, begun: usize) -> Stream {
        self.observer.suspend(begun);
        let Recorder { tracer, observed, .. } = &mut self.observer.witness;
        if let Some(Err(error)) = observed.as_mut().map(Observed::flush) {
            report(&error);
        }
        Stream::new(self.owner, tracer)
    }
}

/// Notes that `vcpu` begins the instruction `index` of its block.
#[inline]
pub fn begin(vcpu: u32, index: usize) {
    if let Some(slot) = SLOTS.get(vcpu as usize) {
        slot.begun.store(index, Relaxed);
    }
}

pub fn report(error: &str) {
    eprintln!("ptrail plugin: {error}");
}

/// What QEMU emulates.
#[derive(Clone, Copy)]
pub struct Target {
    /// A whole machine, or else one user program.
    pub system: bool,
    /// x86-64, or else i386.
    wide: bool,
}

impl Target {
    pub fn new(name: &str, system: bool) -> Result<Self, String> {
        match name {
            "x86_64" | "i386" => Ok(Self { system, wide: name == "x86_64" }),
            _ => Err(format!("Intel PT describes x86 code, and this QEMU emulates {name}")),
        }
    }

    /// Whether the system call is `execve` or `execveat`.
    fn replaces_program(self, number: i64) -> bool {
        if self.wide { [59, 322] } else { [11, 358] }.contains(&number)
    }
}

pub struct Session {
    target: Target,
    shared: Shared,
    output: PathBuf,
    observed: Option<PathBuf>,
    /// Cleared once the capture is final, and in the child of a `fork`.
    active: AtomicBool,
    /// Set in that child, where a lock may be held by a thread that is not there.
    forked: AtomicBool,
    /// One more than the highest number of a vCPU.
    slots_used: AtomicUsize,
    /// The traces of threads that have exited.
    retired: Mutex<Vec<Stream>>,
}

impl Session {
    pub fn new(target: Target, arguments: Arguments) -> Result<Self, String> {
        Ok(Self {
            target,
            shared: Shared::new(arguments.style(target.system)?, arguments.window())?,
            output: output::prepare(&arguments.output)?,
            observed: arguments.observed.as_deref().map(output::prepare).transpose()?,
            active: AtomicBool::new(true),
            forked: AtomicBool::new(false),
            slots_used: AtomicUsize::new(0),
            retired: Mutex::default(),
        })
    }

    /// `vcpu` enters `block`.
    #[inline]
    pub fn enter(&'static self, vcpu: u32, block: &'static Block) {
        if self.forked.load(Relaxed) {
            return;
        }
        let Some(slot) = SLOTS.get(vcpu as usize) else {
            report(&format!("the capture ends here, at more than {MOST_VCPUS} threads"));
            return self.finish(Reason::default());
        };
        let mut state = slot.vcpu.lock().unwrap();
        if !self.active.load(Relaxed) {
            // It runs on while the capture is written, and `begun` is about to be another block's.
            return state.iter_mut().for_each(|it| it.observer.suspend(slot.begun.load(Relaxed)));
        }
        let state = state.get_or_insert_with(|| self.welcome(vcpu, slot));
        state.observer.enter(block, slot.begun.load(Relaxed));
        slot.begun.store(0, Relaxed);
    }

    #[cold]
    fn welcome(&'static self, vcpu: u32, slot: &Slot) -> Box<Vcpu> {
        // SAFETY: the target is x86, and `retire` drops the registers when the vCPU exits.
        let cpu = unsafe { Cpu::new(vcpu, self.target.wide) }.expect("a vCPU that runs exists");
        slot.identity.store(cpu.identity(), Relaxed);
        self.slots_used.fetch_max(vcpu as usize + 1, Relaxed);
        // SAFETY: `gettid` cannot fail.
        let thread = || Owner::Thread(unsafe { libc::gettid() } as u32);
        let owner = if self.target.system { Owner::Cpu(vcpu) } else { thread() };
        let observed = self.observed.as_ref().map(|prefix| {
            let mut path = OsString::from(prefix);
            path.push(format!(".{}", owner.number()));
            Observed::create(path.into())
        });
        let recorder = Recorder::new(&self.shared, observed);
        Box::new(Vcpu { owner, observer: Observer::new(cpu, recorder) })
    }

    /// QEMU's log has given `notice`, on the thread of the vCPU that it is about.
    pub fn notice(&self, notice: Notice) {
        let identity = Cpu::current();
        let slot = self.slots().find(|slot| Some(slot.identity.load(Relaxed)) == identity);
        let owner = slot.and_then(|slot| {
            slot.with(|Vcpu { owner, observer }, begun| {
                let mut ip = None;
                match notice {
                    Notice::Fault => observer.fault(),
                    Notice::Interrupt => observer.interrupt(begun),
                    Notice::Smi => observer.smi(begun),
                    Notice::Signal | Notice::Death(_) => ip = observer.signal(begun),
                }
                (owner.number(), ip)
            })
        });
        if let Notice::Death(signal) = notice {
            let (stream, ip) = owner.unzip();
            let (number, ip) = (Some(signal), ip.flatten());
            self.finish(Reason { cause: Cause::SIGNAL, number, stream, ip, ..Reason::default() });
        }
    }

    /// A user program makes a system call.
    pub fn system_call(&self, vcpu: u32, number: i64) {
        let Some(slot) = self.slot(vcpu) else { return };
        slot.with(|vcpu, begun| vcpu.observer.system_call(begun));
        // If it succeeds, QEMU is gone without another word.
        if self.target.replaces_program(number) {
            self.save(Reason { message: "the program called execve", ..Reason::default() });
        }
    }

    /// `vcpu` is no more. Its number may be given to another.
    pub fn retire(&self, vcpu: u32) {
        let Some(slot) = self.slot(vcpu) else { return };
        let mut retired = self.retired.lock().unwrap();
        slot.identity.store(0, Relaxed);
        let vcpu = slot.vcpu.lock().unwrap().take();
        retired.extend(vcpu.map(|mut vcpu| vcpu.stream(slot.begun.load(Relaxed))));
    }

    /// QEMU exits.
    pub fn exit(&self) {
        let cause = if self.target.system { Cause::REQUEST } else { Cause::EXIT };
        self.finish(Reason { cause, ..Reason::default() });
    }

    /// Does nothing from now on. The child of a `fork` must leave its parent's files alone.
    pub fn abandon(&self) {
        self.active.store(false, Relaxed);
        self.forked.store(true, Relaxed);
    }

    fn finish(&self, reason: Reason<'_>) {
        // Whoever comes second waits, or else the process could end in the middle of the writing.
        static FINISHING: Mutex<()> = Mutex::new(());
        let _finishing = FINISHING.lock().unwrap();
        if self.active.swap(false, Relaxed) {
            self.save(reason);
        }
    }

    fn save(&self, reason: Reason<'_>) {
        let retired = self.retired.lock().unwrap();
        let slots = &SLOTS[..self.slots_used.load(Relaxed)];
        let alive: Vec<_> = slots.iter().filter_map(|slot| slot.with(Vcpu::stream)).collect();
        let streams = alive.iter().chain(&*retired);
        let code = self.shared.code.lock().unwrap().pieces();
        if let Err(error) = output::save(&self.output, &self.shared.style, streams, &code, reason) {
            report(&error);
        }
    }

    /// The slots in use, as long as the session is active.
    fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        let used = if self.active.load(Relaxed) { self.slots_used.load(Relaxed) } else { 0 };
        SLOTS[..used].iter()
    }

    fn slot(&self, vcpu: u32) -> Option<&'static Slot> {
        self.slots().nth(vcpu as usize)
    }
}
