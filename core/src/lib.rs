//! A decoder for Intel Processor Trace that needs no allocator and no operating system.
//!
//! It reads the trace where the hardware wrote it, keeps all of its state in memory that the caller
//! hands over, and has no panic path, lock, recursion, floating point or SIMD. Every read may fail,
//! and every loop answers to a [`Budget`]. So it can run in a kernel that is dying.
//!
//! ```
//! use core::mem::MaybeUninit;
//! use ptrail::flow::{Config, Decoder, Item, arena_size};
//! use ptrail::image::{Section, Sections};
//!
//! // At 0x1000: `dec ecx; jnz 0x1000; syscall`.
//! let code = [Section::new(0x1000, &[0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05])];
//! // PSB, PSBEND, tracing on at 0x1000, two branches taken and one not, tracing off.
//! let trace = [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x31, 0x00, 0x10, 0x1c, 0x01]].concat();
//!
//! let mut arena = [MaybeUninit::uninit(); arena_size(100)];
//! let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code))?;
//! let mut blocks = Vec::new();
//! for item in &mut decoder {
//!     match item {
//!         Item::Block(block) => blocks.push((block.ip, block.count)),
//!         Item::Event(event) => println!("{:?}", event.kind),
//!         Item::Gap(gap) => println!("lost: {gap}"),
//!     }
//! }
//! assert_eq!(blocks, [(0x1000, 2), (0x1000, 2), (0x1000, 2), (0x1004, 1)]);
//! let _arena = decoder.deinit();
//! # Ok::<(), ptrail::flow::ArenaTooSmall>(())
//! ```
//!
//! # The layers
//!
//! Each is usable alone, and imports only those above it.
//!
//! | Layer | Job |
//! |---|---|
//! | [`cpu`] | register layouts, CPUID, the models and their errata, the state saved at a stop |
//! | [`buffer`] | the trace as ordered segments, read in place: a slice, a ring, a ToPA chain |
//! | [`packet`] | bytes to packets and back; the search for a PSB |
//! | [`event`] | packets to events, and time. It reads no code |
//! | [`x86`] | an instruction's length, branch class and direct target |
//! | [`image`] | code by address space and address; the patch log |
//! | [`flow`] | events and code to blocks and gaps |
//! | [`view`] | instructions, branches, the tail, call stacks, merged CPUs, threads, coverage, and reports |
//! | `capture` | the wire format and its console form, behind the feature of that name |
//! | [`collect`] | checking a configuration, and starting and stopping the hardware |

#![no_std]
#![cfg_attr(
    not(test),
    warn(
        clippy::expect_used,
        clippy::float_arithmetic,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod budget;

pub use budget::Budget;

pub mod buffer;
#[cfg(feature = "capture")]
pub mod capture;
#[cfg(target_has_atomic = "32")]
pub mod collect;
pub mod cpu;
pub mod event;
pub mod flow;
pub mod image;
pub mod packet;
pub mod view;
pub mod x86;

/// Fibonacci hashing, for tables. The high bits of the result are the good ones.
#[inline(always)]
const fn scatter(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Copies as many bytes as both slices have, and says how many that was.
#[inline]
fn copy_prefix(to: &mut [u8], from: &[u8]) -> usize {
    let count = to.len().min(from.len());
    if let (Some(to), Some(from)) = (to.get_mut(..count), from.get(..count)) {
        to.copy_from_slice(from);
    }
    count
}
