//! The capture format: what a host needs to replay and check a trace, as checksummed records.
//!
//! A [`Writer`] streams records to any `embedded-io` sink, as a file or as console lines. An
//! [`Exporter`] decodes a trace and writes it with the code that it ran, newest stretch first. A
//! [`Reader`] gives the records of a file back. None of them allocates. `docs/capture-format.md` is
//! the specification.
//!
//! ```
//! use core::mem::MaybeUninit;
//! use ptrail::capture::{Exporter, Form, Live, MIN_ARENA, Options, Stream, Writer};
//! use ptrail::image::{Section, Sections};
//! use ptrail::{Budget, flow};
//!
//! // PSB, MODE.Exec, FUP(0x1000), PSBEND, TIP.PGD, and the code: nop; syscall
//! let trace = [&[0x02, 0x82].repeat(8)[..], b"\x99\x01\x3d\x00\x10\x02\x23\x01"].concat();
//! let sections = [Section::new(0x1000, b"\x90\x0f\x05")];
//!
//! let mut log = [0; 1024];
//! let options = Options { form: Form::Console { dump: 7 }, limit: 1024 };
//! let mut writer = Writer::new(&mut log[..], options);
//! writer.begin("example")?;
//!
//! let mut arena = [MaybeUninit::uninit(); MIN_ARENA];
//! let mut exporter = Exporter::init(&mut arena, Live::new(Sections::new(&sections), ()))?;
//! let (stream, mut trace) = (Stream::pt(0, &flow::Config::DEFAULT), &trace[..]);
//! let mut export = exporter.export(&stream, &mut trace, writer.room());
//! let kept = Budget::finish(|budget| export.run(&mut writer, budget))?;
//! writer.finish()?;
//!
//! assert_eq!((kept.from, kept.size), (0, 24));
//! assert!(log.starts_with(b"ptrail1:00000007:0:"));
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

mod digest;
mod export;
mod frame;
mod hole;
mod ledger;
mod reader;
mod records;
mod stream;
mod stretch;
mod subject;
mod writer;

pub use digest::FlowDigest;
pub use export::{Export, Exporter, Kept, MIN_ARENA};
pub use frame::{CONSOLE_TAG, LONGEST_LINE, LONGEST_RECORD, MAGIC, VERSION, checksum};
pub use hole::Hole;
pub use ledger::{CELL, Cell};
pub use reader::{Damage, Frame, OpenError, Reader};
pub use records::{
    Cause, Code, Digest, End, Fields, Header, Module, Patch, Reason, Record, Scope, Switch,
    SwitchAddress, Symbol, ThreadName, Trace,
};
pub use stream::{Format, Registers, Settings, Stream};
pub use stretch::Clipped;
pub use subject::{Live, Subject, Symbols};
pub use writer::{Error, Form, Options, Records, Writer};
