//! A recording as a stopped process, for gdb and LLDB.
//!
//! [`Process`] is what a debugger sees: threads, code, and each thread's trace. `protocol` speaks
//! gdb's remote protocol about it. Nothing that a client sends opens a file or runs anything.
//!
//! ```
//! use ptrail_tools::recording::{Mapping, Recording, Stream};
//!
//! // PSB, MODE.Exec, FUP(0x1000), PSBEND, TIP.PGD, and the code: nop; syscall
//! let trace = [&[0x02, 0x82].repeat(8)[..], b"\x99\x01\x3d\x00\x10\x02\x23\x01"].concat();
//! let mut recording = Recording { streams: vec![Stream::new(trace.into())], ..Default::default() };
//! recording.image.mappings.push(Mapping::new(0x1000, b"\x90\x0f\x05"[..].into()));
//!
//! let process = ptrail_tools::serve::Process::new(&recording, Vec::new())?;
//! let mut replies = Vec::new();
//! ptrail_tools::serve::talk(&process, &b"$m1000,3#8d"[..], &mut replies)?;
//! assert_eq!(replies, b"+$900f05#64");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod listener;
mod process;
mod protocol;

pub use listener::{Listener, MOST_CLIENTS};
pub use process::Process;
pub use protocol::{LARGEST_PACKET, talk};
