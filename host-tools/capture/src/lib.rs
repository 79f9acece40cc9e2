//! Whole captures on a host: written from memory, and read from a file or a console log.
//!
//! The records are those of [`ptrail::capture`]. Give a [`Capture`] all the code and symbols that
//! you have: only what the trace ran is written.
//!
//! ```
//! use ptrail::capture::{Code, Stream};
//! use ptrail::flow::Config;
//! use ptrail_capture::{Capture, Pieces, Traced};
//!
//! // PSB, MODE.Exec, FUP(0x1000), PSBEND, TIP.PGD, and the code: nop; syscall
//! let trace = [&[0x02, 0x82].repeat(8)[..], b"\x99\x01\x3d\x00\x10\x02\x23\x01"].concat();
//! let stream = Stream { tid: Some(7), emulated: true, ..Stream::pt(0, &Config::DEFAULT) };
//! let capture = Capture {
//!     producer: "example",
//!     streams: vec![Traced::new(stream, Pieces::new([&trace[..]], false))],
//!     code: vec![Code { address: 0x1000, bytes: b"\x90\x0f\x05", ..Code::default() }],
//!     ..Capture::default()
//! };
//! let folder = tempfile::tempdir()?;
//! capture.save(&folder.path().join("crash.ptrail"))?;
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod capture;
mod console;
mod file;
mod index;
mod pieces;
mod read;
mod replay;
pub mod text;
mod timeline;
mod write;

pub use capture::{Capture, Traced};
pub use console::{Dump, Log};
pub use file::write_whole;
pub use index::Index;
pub use pieces::Pieces;
pub use read::{LARGEST_STREAM, Loaded, Loss};
pub use replay::{Observer, replay};
pub use timeline::{Moment, Timeline};
