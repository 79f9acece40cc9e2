//! Seeded property tests: the decoder against generated programs whose flow is known.

mod bts;
mod cache;
mod coverage;
mod damage;
mod flow;
mod harness;
mod input;
mod packets;
mod time;
