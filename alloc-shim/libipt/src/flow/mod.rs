//! `struct pt_insn_decoder` and `struct pt_block_decoder`.
//!
//! The engine is far quicker at pushing items than at being pulled. So a `session` runs it ahead into
//! a `batch`. Most calls then only copy a `unit`: a block from the batch, or an instruction from
//! the `stage`. The others are `deliver`ed piece by piece.
//!
//! The caller cannot tell. When the image has changed, or `recall` finds that a callback's code has,
//! the rest of the batch is decoded again.

mod batch;
mod decoder;
mod deliver;
mod recall;
mod session;
mod stage;
mod unit;

use core::ffi::c_int;
use core::ptr::NonNull;

use decoder::Flow;
use unit::{Block, Insn, Unit};

use crate::abi::{Asid, Error, Event, Result};
use crate::boundary::{Out, Room, answer, given, report, report_time};
use crate::image::Image;

fn time<U: Unit>(flow: Option<&Flow<U>>, out: Out<u64>, lost: [Out<u32>; 2]) -> Result {
    let time = given(flow)?.mark().time;
    // libipt's block decoder gives zero for a time or a ratio that it does not know.
    report_time(time.or(U::IS_BLOCK.then_some(0)), out, lost)
}

fn ratio<U: Unit>(flow: &Flow<U>) -> Result<u32> {
    flow.situation.get().ratio.or(U::IS_BLOCK.then_some(0)).ok_or(Error::NO_RATIO)
}

macro_rules! flow_functions {
    ($unit:ty: $resync:ident, $get_image:ident, $set_image:ident, $time:ident, $ratio:ident,
        $asid:ident, $next:ident, $event:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $resync(flow: Option<&Flow<$unit>>) -> c_int {
            answer(|| given(flow)?.resync())
        }

        #[unsafe(no_mangle)]
        extern "C" fn $get_image(flow: Option<&Flow<$unit>>) -> Option<NonNull<Image>> {
            flow.map(Flow::image)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $set_image(flow: Option<&Flow<$unit>>, image: Option<&Image>) -> c_int {
            answer(|| {
                given(flow)?.set_image(image);
                Ok(0)
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $time(
            flow: Option<&Flow<$unit>>,
            out: Out<u64>,
            lost_mtc: Out<u32>,
            lost_cyc: Out<u32>,
        ) -> c_int {
            answer(|| time(flow, out, [lost_mtc, lost_cyc]))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $ratio(flow: Option<&Flow<$unit>>, out: Out<u32>) -> c_int {
            report(flow, out, ratio)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $asid(it: Option<&Flow<$unit>>, out: *mut Asid, size: usize) -> c_int {
            answer(|| {
                let asid = given(it.filter(|_| size >= size_of::<usize>()))?.situation.get().asid;
                unsafe { Room::new(out, size) }?.put(&Asid { size: size.min(asid.size), ..asid });
                Ok(0)
            })
        }

        next_function!($next(&Flow<$unit>, $unit): next_if_ready, next);

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $event(
            it: Option<&Flow<$unit>>,
            out: *mut Event,
            size: usize,
        ) -> c_int {
            answer(|| given(it)?.event(&unsafe { Room::new(out, size) }?))
        }
    };
}

object_functions!(Flow<Insn>: pt_insn_alloc_decoder, pt_insn_free_decoder, pt_insn_get_config,
    pt_insn_get_offset, pt_insn_get_sync_offset);
sync_functions!(&Flow<Insn>: pt_insn_sync_forward, pt_insn_sync_backward, pt_insn_sync_set);
flow_functions!(Insn: pt_insn_resync, pt_insn_get_image, pt_insn_set_image, pt_insn_time,
    pt_insn_core_bus_ratio, pt_insn_asid, pt_insn_next, pt_insn_event);

object_functions!(Flow<Block>: pt_blk_alloc_decoder, pt_blk_free_decoder, pt_blk_get_config,
    pt_blk_get_offset, pt_blk_get_sync_offset);
sync_functions!(&Flow<Block>: pt_blk_sync_forward, pt_blk_sync_backward, pt_blk_sync_set);
flow_functions!(Block: pt_blk_resync, pt_blk_get_image, pt_blk_set_image, pt_blk_time,
    pt_blk_core_bus_ratio, pt_blk_asid, pt_blk_next, pt_blk_event);
