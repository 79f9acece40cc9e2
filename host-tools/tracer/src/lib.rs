//! A software tracer: it turns an observed execution into the Intel PT packets or the BTS records
//! that a processor would write by the manual.
//!
//! A source, such as a debugger or an emulator, keeps one [`Tracer`] for each CPU or thread and
//! tells it what happens. [`PtTracer`] writes PT, taking the hardware's freedoms from a [`Style`].
//! [`BtsTracer`] writes BTS. With a ring as their [`Output`], neither allocates after it is built.
//!
//! ```
//! use ptrail::x86::Class;
//! use ptrail_tracer::{Context, Instruction, PtTracer, Style, Tracer};
//!
//! let mut tracer = PtTracer::new(Style::default())?;
//! tracer.start(0x1000, Context::USER);
//! // Of a straight run, only the last instruction need be told.
//! let branch =
//!     Instruction { address: 0x1020, length: 2, class: Class::Conditional, target: Some(0x1000) };
//! tracer.execute(&branch, 0x1000)?;
//! tracer.execute(&branch, 0x1022)?;
//! tracer.stop(0x1022);
//! // TNT(taken, not taken), FUP(0x1022), TIP.PGD
//! assert!(tracer.output().to_vec().ends_with(&[0x0c, 0x3d, 0x22, 0x10, 0x01]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod bts;
mod dice;
mod execution;
mod output;
mod pt;
mod style;

pub use bts::{BtsStyle, BtsTracer};
pub use execution::{Context, Fate, Instruction, Stray, Tracer};
pub use output::Output;
pub use pt::PtTracer;
pub use style::{Habit, IpForms, Levels, Overflows, Style, StyleError, Timing};
