//! Recording a program's user code, on x86-64 Linux.
//!
//! A [`Stepper`] runs the program and makes observations. A [`Recorder`] passes them to a collector
//! and its back end: [`Software`] writes what tracing would have, and [`perf`] drives the hardware.
//!
//! ```
//! use std::process::Command;
//! use ptrail_tools::record::{Recorder, Setup, Stepper, Technique};
//!
//! # fn record(program: Command) -> Result<(), Box<dyn std::error::Error>> {
//! let setup = Setup::new(Technique::Pt(Default::default()))?;
//! let mut stepper = Stepper::launch(program)?;
//! let mut recorder = Recorder::new(setup, stepper.process());
//! let outcome = loop {
//!     if let Some(outcome) = stepper.step(&mut |seen| recorder.observe(seen))? {
//!         break outcome;
//!     }
//! };
//! recorder.finish(outcome).capture().save("program.ptrail".as_ref())?;
//! # Ok(())
//! # }
//! ```

mod modules;
pub mod perf;
mod process;
mod recorded;
mod recorder;
mod software;
mod stepper;

pub use recorded::{Recorded, RecordedThread};
pub use recorder::{MOST_BUFFERS, Recorder, Source};
pub use software::{Setup, Software, Technique};
pub use stepper::{Action, Fetched, Observation, Outcome, Place, Signal, Stepper};
