//! Keeps a collector in step with a running program.

use ptrail::collect::{Backend, Collector, Plan, Refusal, Settings};

use super::{Action, Observation, Outcome, Recorded, Setup, Software};

/// How many threads can be traced at once, or how many CPUs.
pub const MOST_BUFFERS: usize = 4096;

/// A back end that makes captures.
pub trait Source: Backend {
    /// Takes note of what a thread did.
    fn observe(&mut self, observation: Observation);

    /// All that its buffers held when they were closed, and the code that goes with it.
    fn finish(self) -> Recorded;
}

/// Gathers the traces of a program's threads or of the CPUs, and the code that ran.
pub struct Recorder<S = Software> {
    collector: Box<Collector<S, MOST_BUFFERS>>,
    warnings: Vec<String>,
}

impl Recorder {
    /// A software recorder for the process with this id.
    pub fn new(setup: Setup, process: u32) -> Self {
        let settings = Settings { tsc: setup.has_time(), ..Settings::default() };
        let plan = Plan { settings, per_cpu: setup.cpus().is_some(), limit: None };
        Self::start(Software::new(setup, process), plan).expect("a setup has been checked")
    }
}

impl<S: Source> Recorder<S> {
    /// Starts to trace a process that is about to run.
    pub fn start(source: S, plan: Plan) -> Result<Self, Refusal<S::Error>> {
        let mut collector = Box::new(Collector::new(source));
        collector.process_will_resume()?;
        collector.start_process(plan)?;
        Ok(Self { collector, warnings: Vec::new() })
    }

    /// The back end.
    pub fn source(&mut self) -> &mut S {
        self.collector.backend_mut()
    }

    /// Takes note of what a thread did.
    pub fn observe(&mut self, observation @ Observation { thread, action, .. }: Observation) {
        if let Action::Began = action
            && let Err(refusal) = self.collector.thread_created(thread)
        {
            self.warnings.push(format!("thread {thread} is not in the capture: {refusal}"));
        }
        self.source().observe(observation);
        if let Action::Ended = action {
            self.collector.thread_destroyed(thread);
        }
    }

    /// Ends the recording.
    pub fn finish(self, outcome: Outcome) -> Recorded {
        let mut recorded = Recorded { outcome, ..self.collector.into_backend().finish() };
        recorded.warnings.extend(self.warnings);
        recorded
    }
}
