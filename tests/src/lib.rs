//! What the tests and the benchmarks share.

pub mod corpus;
pub mod generator;
#[cfg(feature = "libipt")]
pub mod libipt;
pub mod memory;
pub mod program;

use std::mem::MaybeUninit;

use ptrail::packet::Packet;

/// Memory for a decoder, full of bytes that it must not rely on.
pub fn arena(size: usize) -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::new(0xa5); size]
}

/// The bytes of `packets`.
pub fn encode(packets: &[Packet]) -> Vec<u8> {
    let bytes = |packet: &Packet| {
        let mut bytes = [0; 16];
        let size = packet.encode(&mut bytes).unwrap();
        bytes.into_iter().take(size)
    };
    packets.iter().flat_map(bytes).collect()
}
