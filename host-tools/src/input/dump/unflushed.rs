//! The ring of a CPU that never stopped, whose write position only its content can show.

use std::ops::Range;

use ptrail::cpu::Errata;
use ptrail::packet::{Decoder, Packet};
use ptrail_capture::Pieces;

/// A ring that ends in this many zeros has not been written to its end.
const UNWRITTEN: usize = 256;

/// The part of `ring` whose order is certain, oldest byte first.
///
/// In a ring that has wrapped, the newest bytes end somewhere after the PSB with the highest TSC,
/// and old ones follow that may well decode. So that whole stretch is left out.
pub fn put_in_order(ring: &Pieces<'_>, errata: Errata) -> Option<Pieces<'static>> {
    let last = ring.iter().last()?.1.unwrap_or_default();
    let zeros = last.iter().rev().take_while(|&&byte| byte == 0).count();
    let mut ordered = Pieces::default();
    if zeros >= UNWRITTEN {
        copy(ring, 0..ring.end() - zeros as u64, &mut ordered);
        return Some(ordered);
    }
    let psbs = dated_psbs(ring, errata);
    let neighbours = psbs.iter().zip(psbs.iter().cycle().skip(1));
    let steps_back: Vec<_> = neighbours.filter(|(this, next)| next.1 < this.1).collect();
    let [(&(newest, _), &(oldest, _))] = steps_back[..] else { return None };
    if oldest > newest {
        copy(ring, oldest..ring.end(), &mut ordered);
        copy(ring, 0..newest, &mut ordered);
    } else {
        copy(ring, oldest..newest, &mut ordered);
    }
    ordered.wrapped = true;
    Some(ordered)
}

/// The offset and the TSC of each whole PSB+.
fn dated_psbs(ring: &Pieces<'_>, errata: Errata) -> Vec<(u64, u64)> {
    let (mut psbs, mut psb, mut time) = (Vec::new(), None, None);
    for at in Decoder::new(ring.borrowed(), errata) {
        match at.packet {
            Ok(Packet::Psb) => (psb, time) = (Some(at.offset), None),
            Ok(Packet::Tsc(tsc)) => time = Some(tsc),
            Ok(Packet::PsbEnd) => psbs.extend(psb.take().zip(time)),
            Ok(_) => {}
            Err(_) => psb = None,
        }
    }
    psbs
}

fn copy(from: &Pieces<'_>, offsets: Range<u64>, to: &mut Pieces<'static>) {
    for (offsets, bytes) in from.within(offsets) {
        match bytes {
            Ok(bytes) => to.append(bytes),
            Err(fault) => to.skip_to(to.end() + (offsets.end - offsets.start), fault),
        }
    }
}
