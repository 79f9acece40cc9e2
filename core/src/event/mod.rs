//! Packets to events: the binding of FUPs, PSB+, overflow, errata and time. It reads no code.
//!
//! One state machine takes a packet at a time and never looks ahead. Where the meaning of a packet
//! depends on later ones, its events are held back in a queue until those arrive. So a decode can
//! stop after any byte and go on from there.

mod calibration;
mod clock;
mod config;
mod control;
mod decoder;
mod doubt;
mod groups;
mod kinds;
mod machine;
mod queue;
mod status;
mod stream;

pub use clock::{Clock, Reading};
pub use config::Config;
pub use control::Control;
pub use decoder::Decoder;
pub use kinds::{Error, Event, Kind, Place, Transaction};
pub(crate) use machine::Machine;
pub(crate) use stream::Stream;
