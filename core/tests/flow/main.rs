//! The decoder on short traces that are written out packet by packet.

mod bts;
mod code;
mod control;
mod hardware;
mod harness;
mod loss;
mod returns;
mod time;
