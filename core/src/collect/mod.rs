//! Setting the hardware up, and stopping it when the machine dies.
//!
//! Each processor has its own registers, so everything here that takes [`Registers`] must run on
//! the processor that it is about, and must not move to another on the way.
//!
//! 1. [`Processor::probe`] says whether there is PT, and what it can do.
//! 2. [`build_ring`] lays ToPA tables over the caller's pages. [`check_chain`] checks other tables.
//! 3. [`Header::start`] checks a [`Config`], describes the recording in memory and starts it.
//! 4. [`Header::stop`] is for the crash handler. [`Header::read`] then gives what a decoder needs.
//!
//! [`bts`] does the same for the Branch Trace Store.
//!
//! Above that, a [`Collector`] keeps the buffers of a process's threads or CPUs over any
//! [`Backend`], and [`lldb`] answers a debugger from it.
//!
//! ```
//! use ptrail::collect::{Config, Error, Header, Label, Processor, Region, Registers, Table};
//!
//! static HEADER: Header = Header::new();
//!
//! fn record(cpu: &mut impl Registers, pages: [Region; 4], table: Table) -> Result<(), Error> {
//!     let processor = Processor::probe(cpu)?;
//!     let ring = ptrail::collect::build_ring(&processor, pages, [table])?;
//!     HEADER.start(cpu, &Config::KERNEL, ring, Label::default())
//! }
//!
//! fn crash(cpu: &mut impl Registers) -> Option<ptrail::cpu::SavedState> {
//!     HEADER.stop(cpu);
//!     HEADER.read().ok().filter(|record| record.phase.is_flushed()).map(|record| record.state)
//! }
//! ```

pub mod bts;
mod chain;
mod collector;
mod config;
mod error;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod hardware;
mod header;
pub mod lldb;
mod processor;
mod record;
mod registers;
mod ring;
mod sequence;

pub use chain::{Chain, check_chain};
pub use collector::{
    Backend, Collector, Machine, Plan, Refusal, RegisterBackend, Settings, Target,
};
pub use config::Config;
pub use error::Error;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub use hardware::Hardware;
pub use header::Header;
pub use processor::Processor;
pub use record::{HeaderError, Label, Phase, Record};
pub use registers::Registers;
pub use ring::{Region, Table, build_ring, tables_needed};
