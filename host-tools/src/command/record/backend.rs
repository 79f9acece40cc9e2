//! From the flags to a back end, and a recording with it.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;

use ptrail::collect::{Plan, Settings};
use ptrail_tracer::BtsStyle;

use super::Record;
use crate::record::perf::{Aux, Perf, PerfError, Pmu};
use crate::record::{MOST_BUFFERS, Recorded, Recorder, Setup, Stepper, Technique};
use crate::style::Wishes;
use crate::{Error, Result};

const SYSFS: &str = "/sys";
const USUAL_CPUS: NonZeroU32 = NonZeroU32::new(2).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// The processor's own tracing, through Linux's perf events
    Perf,
    /// Single-step by ptrace, and emulate the hardware. Slow, and works on any x86-64 Linux
    Software,
}

/// A back end whose flags have been checked.
#[allow(clippy::large_enum_variant, reason = "there is one for a whole recording")]
pub enum Backend {
    Software(Setup),
    Perf { pmu: Pmu, wishes: Wishes, plan: Plan, buffer: Option<usize> },
}

impl Backend {
    pub fn choose(flags: &Record) -> Result<Self> {
        match flags.backend {
            Choice::Software => Self::software(flags),
            Choice::Perf => Self::perf(flags),
        }
    }

    fn software(flags: &Record) -> Result<Self> {
        if flags.buffer.is_some() {
            return Err(Error::Usage("--buffer is for the hardware; --ring bounds a trace".into()));
        }
        let technique = match flags.bts {
            true => Technique::Bts(BtsStyle { ring: flags.style.ring, ..BtsStyle::default() }),
            false => Technique::Pt(flags.style.style()?),
        };
        let mut setup = Setup::new(technique).map_err(|error| Error::Usage(error.to_string()))?;
        setup.truth = flags.truth.is_some() || flags.truth_dir.is_some();
        let cpus = flags.cpus.or(flags.per_cpu.then_some(USUAL_CPUS));
        let setup = cpus.map_or(Some(setup), |cpus| setup.per_cpu(cpus));
        setup.map(Self::Software).ok_or_else(|| {
            Error::Usage(format!(
                "streams per CPU need TSC packets to tell which thread ran when, and there are \
                 {MOST_BUFFERS} at most"
            ))
        })
    }

    fn perf(flags: &Record) -> Result<Self> {
        if flags.truth.is_some() || flags.truth_dir.is_some() || flags.cpus.is_some() {
            let why = "--truth, --truth-dir and --cpus need --backend software";
            return Err(Error::Usage(why.into()));
        }
        let wishes = flags.style.wishes()?;
        let mut sizes = flags.style.ring.iter().chain(&flags.buffer);
        if sizes.any(|&size| size < 4096 || !size.is_power_of_two()) {
            let why = "the hardware takes a --ring or --buffer that is a power of two from 4096";
            return Err(Error::Usage(why.into()));
        }
        let pmu = Pmu::find(Path::new(SYSFS), flags.bts).map_err(|error| match error {
            PerfError::Absent { .. } => Error::Usage(format!(
                "{error}; --backend software records without it, by single-stepping, which is \
                 very slow"
            )),
            error => failure(error),
        })?;
        let settings = Settings {
            size: flags.style.ring.map(|size| size as u64),
            tsc: wishes.tsc,
            psb_period: wishes.psb_period,
            cgroup: true,
        };
        let plan = Plan { settings, per_cpu: flags.per_cpu, limit: None };
        Ok(Self::Perf { pmu, wishes, plan, buffer: flags.buffer })
    }

    /// Records until the program ends, or `leave` is true.
    pub fn record(self, mut stepper: Stepper, leave: impl Fn() -> bool) -> Result<Recorded> {
        let recorded: io::Result<_> = match self {
            Self::Software(setup) => {
                setup.cpus().inspect(|&cpus| stepper.take_turns(cpus));
                let mut recorder = Recorder::new(setup, stepper.process());
                let outcome = stepper.run(leave, &mut |seen| recorder.observe(seen));
                outcome.map(|outcome| recorder.finish(outcome))
            }
            Self::Perf { pmu, wishes, plan, buffer } => {
                let perf = Perf::new(Path::new(SYSFS), pmu, wishes, stepper.process());
                let mut perf = perf.map_err(failure)?;
                perf.aux = buffer.map_or(perf.aux, Aux::Streaming);
                Recorder::start(perf, plan).map_err(failure)?.run(stepper, leave)
            }
        };
        recorded.map_err(failure)
    }
}

fn failure(cause: impl ToString) -> Error {
    Error::Recording(cause.to_string())
}
