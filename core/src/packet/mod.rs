//! Bytes to packets and back, and the search for a PSB.

mod cursor;
mod decoder;
mod encode;
mod error;
mod ip;
mod kinds;
mod opcode;
mod parse;
mod reader;
mod skim;
mod sync;
mod tnt;

pub use decoder::{Decoder, Located};
pub use encode::EncodeError;
pub use error::Error;
pub use ip::{Ip, IpForm};
pub use kinds::{ItemSize, Mwait, Packet, PowerEntry, PowerExit, Trigger};
pub(crate) use opcode::{TIP_PGD, TIP_PGE};
pub use parse::Parser;
pub(crate) use parse::{Frequent, Window, ip_of, leading_pads};
pub(crate) use reader::{Halt, Miss, Reader};
pub(crate) use skim::{FlowPackets, flow_packets};
pub use sync::SyncTo;
pub use tnt::Tnt;
