//! Seeded property tests: the decoder against generated programs whose flow is known.

mod bts;
mod cache;
mod consumers;
mod corruption;
mod coverage;
mod damage;
mod flow;
mod harness;
mod input;
mod linear;
mod packets;
#[cfg(target_os = "linux")]
mod signal;
mod time;
mod unsteady;
