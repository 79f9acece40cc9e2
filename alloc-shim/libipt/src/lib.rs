//! libipt's C API over ptrail. `docs/moving-from-libipt.md` is its manual, and `include/intel-pt.h`
//! is each function's contract.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | libipt's structures and codes, from and to ptrail's types |
//! | `boundary` | what all functions share: results, `size` arguments, allocation |
//! | `sync` | which PSB each of the three ways to synchronise means |
//! | `packets`, `encoder`, `events`, `query` | one kind of object each |
//! | `image` | images, the section cache, and how a decoder reads them |
//! | `flow` | the instruction and block decoders |
//! | `freestanding` | the heap, on a target without an operating system |

// `abi` lays unions out as 64-bit words.
#![cfg(all(target_pointer_width = "64", target_endian = "little"))]
#![cfg_attr(target_os = "none", no_std)]
#![allow(missing_docs, reason = "the interface is the header")]
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "a block with no comment rests on the header's contract for a pointer"
)]

extern crate alloc;

mod abi;
#[macro_use]
mod boundary;
mod encoder;
mod events;
mod flow;
#[cfg(target_os = "none")]
mod freestanding;
mod image;
mod packets;
mod query;
mod sync;
