//! Keeps the buffers of one process's threads or CPUs, as a debugger's stub must.

mod backend;
mod machine;
mod refusal;

pub use backend::{Backend, Settings, Target};
pub use machine::{Machine, RegisterBackend};
pub use refusal::Refusal;

type Outcome<B, T = ()> = Result<T, Refusal<<B as Backend>::Error>>;

/// How to trace a whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Plan {
    /// How each buffer is written.
    pub settings: Settings,
    /// Whether each CPU has a buffer, and not each thread.
    pub per_cpu: bool,
    /// The most bytes for all of them. Threads that were started by name do not count.
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    target: Target,
    /// Whether it belongs to the [`Plan`].
    planned: bool,
    stage: Stage,
}

/// A start makes all its checks before it opens anything, and keeps all its buffers or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Reserved,
    Opened,
    Kept,
}

/// Traces chosen threads, a whole process or all CPUs, with room for `N` buffers.
///
/// A start that fails leaves everything as it was. Whoever controls the process tells the collector
/// when threads come and go, and when the process stops and resumes. At first it counts as stopped.
/// Dropping the collector closes nothing: call [`clear`](Self::clear) first.
#[derive(Debug)]
pub struct Collector<B, const N: usize> {
    backend: B,
    slots: [Option<Slot>; N],
    plan: Option<Plan>,
    is_running: bool,
}

impl<B: Backend, const N: usize> Collector<B, N> {
    /// A collector that traces nothing yet.
    pub const fn new(backend: B) -> Self {
        Self { backend, slots: [None; N], plan: None, is_running: false }
    }

    /// The back end.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    /// The back end, for all but opening, pausing, resuming and closing.
    pub const fn backend_mut(&mut self) -> &mut B {
        &mut self.backend
    }

    /// Stops all tracing, and gives the back end back.
    pub fn into_backend(mut self) -> B {
        self.clear();
        self.backend
    }

    /// Whether there is a process, and it can be traced.
    pub fn support(&mut self) -> Outcome<B> {
        self.backend.threads().next().ok_or(Refusal::NoProcess)?;
        self.backend.support().map_err(Refusal::Backend)
    }

    /// Whether each CPU has a buffer.
    pub fn is_per_cpu(&self) -> bool {
        self.plan.is_some_and(|plan| plan.per_cpu)
    }

    /// All that has a buffer.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.slots.iter().flatten().map(|slot| slot.target)
    }

    /// Starts to trace these threads.
    pub fn start_threads(
        &mut self,
        threads: impl IntoIterator<Item = u32>,
        settings: &Settings,
    ) -> Outcome<B> {
        self.check(settings)?;
        if self.is_per_cpu() {
            return Err(Refusal::PerCpu);
        }
        let reserved = threads.into_iter().try_for_each(|id| {
            self.backend.threads().find(|&own| own == id).ok_or(Refusal::NoSuchThread(id))?;
            reserve(&mut self.slots, Target::Thread(id), None)
        });
        self.open_reserved(reserved, settings)
    }

    /// Starts to trace every CPU, or every thread that is not traced yet and all that follow.
    pub fn start_process(&mut self, mut plan: Plan) -> Outcome<B> {
        self.check(&plan.settings)?;
        if self.plan.is_some() {
            return Err(Refusal::ProcessTraced);
        }
        let slots = &mut self.slots;
        let reserved = if plan.per_cpu {
            if slots.iter().any(Option::is_some) {
                return Err(Refusal::ThreadsTraced);
            }
            self.backend.wall_clock().ok_or(Refusal::NoWallClock)?;
            plan.settings.tsc = true;
            self.backend.cpus().try_for_each(|cpu| reserve(slots, Target::Cpu(cpu), Some(&plan)))
        } else {
            self.backend.threads().try_for_each(|id| reserve_if_new(slots, id, &plan))
        };
        self.open_reserved(reserved, &plan.settings)?;
        self.plan = Some(plan);
        Ok(())
    }

    /// Stops as many of these threads as it can, and gives the first refusal.
    pub fn stop_threads(&mut self, threads: impl IntoIterator<Item = u32>) -> Outcome<B> {
        if self.is_per_cpu() {
            return Err(Refusal::PerCpu);
        }
        let mut outcome = Ok(());
        for target in threads.into_iter().map(Target::Thread) {
            if !self.close(|slot| slot.target == target) {
                outcome = outcome.and(Err(Refusal::NotTraced(target)));
            }
        }
        outcome
    }

    /// Stops all tracing, of single threads too.
    pub fn clear(&mut self) {
        self.close(|_| true);
        self.plan = None;
    }

    /// A thread is about to run its first instruction. After a refusal it is not traced, and a
    /// debugger should stop the process and say why.
    pub fn thread_created(&mut self, id: u32) -> Outcome<B> {
        let Some(plan) = self.plan.filter(|plan| !plan.per_cpu) else { return Ok(()) };
        let reserved = reserve_if_new(&mut self.slots, id, &plan);
        self.open_reserved(reserved, &plan.settings)
    }

    /// A thread has ended. Its buffer is closed, and no longer counts toward the limit.
    pub fn thread_destroyed(&mut self, id: u32) {
        self.close(|slot| slot.target == Target::Thread(id));
    }

    /// The process has stopped. Tracing pauses, so that others cannot overwrite a CPU's buffer.
    pub fn process_stopped(&mut self) {
        self.is_running = false;
        self.slots.iter().flatten().for_each(|slot| self.backend.pause(slot.target));
    }

    /// The process is about to run, so that its first instructions are caught. As many buffers
    /// resume as can, and the first refusal is given.
    pub fn process_will_resume(&mut self) -> Outcome<B> {
        self.is_running = true;
        let outcomes = self.slots.iter().flatten().map(|slot| self.backend.resume(slot.target));
        outcomes.reduce(Result::and).unwrap_or(Ok(())).map_err(Refusal::Backend)
    }

    /// Lets `look` ask the back end for a target's trace or switches, with tracing paused.
    pub fn inspect<T>(
        &mut self,
        target: Target,
        look: impl FnOnce(&mut B) -> Result<T, B::Error>,
    ) -> Outcome<B, T> {
        self.targets().find(|&traced| traced == target).ok_or(Refusal::NotTraced(target))?;
        self.backend.pause(target);
        let seen = look(&mut self.backend);
        if self.is_running {
            self.backend.resume(target).map_err(Refusal::Backend)?;
        }
        seen.map_err(Refusal::Backend)
    }

    fn check(&mut self, settings: &Settings) -> Outcome<B> {
        self.support()?;
        let periods = self.backend.psb_periods();
        match (settings.size, settings.psb_period) {
            (Some(size), _) if size < 4096 || !size.is_power_of_two() => Err(Refusal::Size(size)),
            (_, Some(period)) if periods.unbounded_shr(period.into()) & 1 == 0 => {
                Err(Refusal::PsbPeriod(period))
            }
            _ => Ok(()),
        }
    }

    /// Keeps all the reserved slots, or else none.
    fn open_reserved(&mut self, reserved: Outcome<B>, settings: &Settings) -> Outcome<B> {
        let mut slots = self.slots.iter_mut().flatten().filter(|slot| slot.stage != Stage::Kept);
        let open = |slot: &mut Slot| {
            self.backend.open(slot.target, settings)?;
            slot.stage = Stage::Opened;
            if self.is_running { self.backend.resume(slot.target) } else { Ok(()) }
        };
        let outcome = reserved.and_then(|()| slots.try_for_each(open).map_err(Refusal::Backend));
        if outcome.is_err() {
            self.close(|slot| slot.stage != Stage::Kept);
        }
        self.slots.iter_mut().flatten().for_each(|slot| slot.stage = Stage::Kept);
        outcome
    }

    /// Frees the chosen slots, and says whether there were any.
    fn close(&mut self, chosen: impl Fn(&Slot) -> bool) -> bool {
        let mut any = false;
        for slot in self.slots.iter_mut().filter_map(|slot| slot.take_if(|slot| chosen(slot))) {
            any = true;
            if slot.stage != Stage::Reserved {
                self.backend.close(slot.target);
            }
        }
        any
    }
}

fn reserve<E>(
    slots: &mut [Option<Slot>],
    target: Target,
    plan: Option<&Plan>,
) -> Result<(), Refusal<E>> {
    if slots.iter().flatten().any(|slot| slot.target == target) {
        return Err(Refusal::Traced(target));
    }
    if let Some(&Plan { settings: Settings { size: Some(size), .. }, limit: Some(limit), .. }) =
        plan
    {
        let mut others = slots.iter().flatten().filter(|slot| slot.planned);
        let total = others.try_fold(size, |total, _| total.checked_add(size));
        total.filter(|&total| total <= limit).ok_or(Refusal::Limit(limit))?;
    }
    let free = slots.iter_mut().find(|slot| slot.is_none()).ok_or(Refusal::Full)?;
    *free = Some(Slot { target, planned: plan.is_some(), stage: Stage::Reserved });
    Ok(())
}

fn reserve_if_new<E>(slots: &mut [Option<Slot>], id: u32, plan: &Plan) -> Result<(), Refusal<E>> {
    match reserve(slots, Target::Thread(id), Some(plan)) {
        Err(Refusal::Traced(_)) => Ok(()),
        outcome => outcome,
    }
}
