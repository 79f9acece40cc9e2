//! Bytes to packets and back, and the search for a PSB.

mod encode;
mod ip;
mod kinds;
mod tnt;

pub use encode::EncodeError;
pub use ip::{Ip, IpForm};
pub use kinds::{ItemSize, Mwait, Packet, PowerEntry, PowerExit, Trigger};
pub use tnt::Tnt;
