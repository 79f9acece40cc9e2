//! `struct pt_encoder`

use alloc::boxed::Box;
use core::ffi::c_int;

use crate::abi::{Config, Error, Packet, Result};
use crate::boundary::{answer, boxed, given};

pub struct Encoder {
    config: Config,
    offset: usize,
}

impl Encoder {
    fn new(config: &Config) -> Option<Box<Self>> {
        boxed(|| Self { config: *config, offset: 0 })
    }

    const fn config(&self) -> &Config {
        &self.config
    }

    const fn offset(&self) -> Result<u64> {
        Ok(self.offset as u64)
    }

    /// Moves to `offset`, which may be the end.
    fn go_to(&mut self, offset: usize) -> Result {
        self.offset =
            Some(offset).filter(|at| *at <= self.config.trace_size()).ok_or(Error::END)?;
        Ok(0)
    }

    fn next(&mut self, packet: Packet) -> Result {
        let (mut bytes, start) = ([0; 16], self.offset);
        let size = packet.to_core()?.encode(&mut bytes).map_err(|_| Error::BAD_PACKET)?;
        self.go_to(start + size)?;
        unsafe { self.config.begin.add(start).copy_from_nonoverlapping(bytes.as_ptr(), size) };
        Ok(size as c_int)
    }
}

object_functions!(Encoder: pt_alloc_encoder, pt_free_encoder, pt_enc_get_config, pt_enc_get_offset);

#[unsafe(no_mangle)]
extern "C" fn pt_enc_sync_set(encoder: Option<&mut Encoder>, offset: u64) -> c_int {
    answer(|| given(encoder)?.go_to(offset as usize))
}

#[unsafe(no_mangle)]
extern "C" fn pt_enc_next(encoder: Option<&mut Encoder>, packet: Option<&Packet>) -> c_int {
    answer(|| given(encoder)?.next(*given(packet)?))
}
