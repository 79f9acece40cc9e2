//! The encoder and the parser undo each other.

use std::collections::HashSet;
use std::mem::discriminant;

use fastrand::Rng;
use ptrail::cpu::Errata;
use ptrail::packet::*;
use ptrail_tests::generator::seeds;

use crate::harness::{assert_same, eventful};

const VARIANTS: u8 = 33;

/// A value of up to `width` bits, of any magnitude.
fn bits(rng: &mut Rng, width: u32) -> u64 {
    rng.u64(..) >> (64 - if rng.bool() { width } else { rng.u32(1..=width) })
}

fn tnt(rng: &mut Rng, capacity: u32) -> Tnt {
    let count = rng.u32(1..=capacity);
    Tnt::from_payload(1 << count | bits(rng, count))
}

fn any_packet(rng: &mut Rng) -> Packet {
    let ip = Ip::new(rng.choice(IpForm::WITH_ADDRESS).unwrap(), rng.u64(..));
    let maybe_ip = if rng.u8(..6) == 0 { Ip::SUPPRESSED } else { ip };
    let size = if rng.bool() { ItemSize::Four } else { ItemSize::Eight };
    let (item, has_ip) = (bits(rng, 8 * size as u32), rng.bool());
    let (a, b, c) = (rng.bool(), rng.bool(), rng.bool());
    let (high, low) = (rng.u8(..16), rng.u8(..16));
    match rng.u8(..VARIANTS) {
        0 => Packet::Pad,
        1 => Packet::Tnt(tnt(rng, Tnt::SHORT_CAPACITY)),
        2 => Packet::LongTnt(tnt(rng, Tnt::LONG_CAPACITY)),
        3 => Packet::Tip(maybe_ip),
        4 => Packet::TipPge(maybe_ip),
        5 => Packet::TipPgd(maybe_ip),
        6 => Packet::Fup(maybe_ip),
        7 => Packet::ModeExec { long: a, default_32: b && !a, interrupts: c },
        8 => Packet::ModeTsx { inside: a, aborted: b && !a },
        9 => Packet::Pip { cr3: bits(rng, 47) << 5, non_root: a },
        10 => Packet::Vmcs(bits(rng, 40) << 12),
        11 => Packet::Tsc(bits(rng, 56)),
        12 => Packet::Tma { crystal: rng.u16(..), fast_counter: rng.u16(..512) },
        13 => Packet::CorruptTma,
        14 => Packet::Mtc(rng.u8(..)),
        15 => Packet::Cyc(bits(rng, 64)),
        16 => Packet::Cbr(rng.u8(..)),
        17 => Packet::Psb,
        18 => Packet::PsbEnd,
        19 => Packet::Ovf,
        20 => Packet::TraceStop,
        21 => Packet::Mnt(rng.u64(..)),
        22 => Packet::Ptw { payload: item, size, has_ip },
        23 => Packet::ExStop { has_ip },
        24 => Packet::Mwait(Mwait { hints: rng.u32(..256), extensions: rng.u32(..4) }),
        25 => Packet::Pwre(PowerEntry { state: high, sub_state: low, by_hardware: a }),
        26 => Packet::Pwrx(PowerExit {
            last_state: high,
            deepest_state: low,
            by_interrupt: a,
            by_store: b,
            by_hardware: c,
        }),
        27 => Packet::Bbp { kind: rng.u8(..32), size },
        28 => Packet::Bip { id: rng.u8(..32), value: item, size },
        29 => Packet::Bep { has_ip },
        30 => Packet::Cfe { kind: rng.u8(..32), vector: rng.u8(..), has_ip },
        31 => Packet::Evd { kind: rng.u8(..64), value: rng.u64(..) },
        _ => {
            let instructions = a.then(|| rng.u16(..));
            Packet::Trig {
                trigger: Trigger { bits: rng.u8(..), instructions, multiple: b },
                has_ip,
            }
        }
    }
}

fn encoded(packet: Packet) -> Vec<u8> {
    let mut bytes = [0; 16];
    let size = packet.encode(&mut bytes).unwrap();
    bytes[..size].to_vec()
}

#[test]
fn every_packet_parses_back_and_no_part_of_one_does() {
    let (rng, mut variants) = (&mut Rng::with_seed(0), HashSet::new());
    for _ in 0..100_000 {
        let packet = any_packet(rng);
        variants.insert(discriminant(&packet));
        let parse = |bytes: &[u8]| {
            let mut parser = Parser::new(Errata::SKZ84);
            if let Packet::Bip { size, .. } = packet {
                parser.parse(&encoded(Packet::Bbp { kind: 1, size })).unwrap();
            }
            parser.parse(bytes)
        };
        let bytes = encoded(packet);
        let followed = [&bytes[..], &rng.u128(..).to_le_bytes()].concat();
        assert_eq!(parse(&bytes), Ok((packet, bytes.len())));
        assert_eq!(parse(&followed), Ok((packet, bytes.len())));
        assert_eq!(parse(&bytes[..rng.usize(..bytes.len())]), Err(Error::Truncated), "{packet:?}");
    }
    assert_eq!(variants.len(), usize::from(VARIANTS));
}

#[test]
fn a_parsed_trace_encodes_to_the_same_bytes() {
    for seed in seeds(100) {
        let trace = eventful(seed, 2000).recording.trace;
        let packets: Vec<_> = Decoder::new(&trace[..], Errata::empty()).collect();
        let bytes: Vec<_> = packets.iter().flat_map(|at| encoded(at.packet.unwrap())).collect();
        // Only PADs come before the first PSB.
        let first = trace.iter().position(|&byte| byte != 0).unwrap();
        assert_same(&bytes[bytes.len() - (trace.len() - first)..], &trace[first..], "bytes");
    }
}

#[test]
fn counting_and_folding_agree_with_reading_one_by_one() {
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let mut trace = encoded(Packet::Psb);
        for _ in 0..500 {
            match rng.u8(..50) {
                0 => trace.extend(encoded(Packet::Psb)),
                1 => trace.extend([rng.u8(..) | 7, 0x02, 0xf3]),
                2 => trace.push(rng.u8(..)),
                _ => trace.extend(encoded(any_packet(rng))),
            }
        }
        let errata = if rng.bool() { Errata::all() } else { Errata::empty() };
        let decoder = || ptrail::packet::Decoder::new(&trace[..], errata);
        let (mut one_by_one, mut folded) = (decoder(), vec![]);
        let read: Vec<_> = std::iter::from_fn(|| one_by_one.next()).collect();
        decoder().for_each(|at| folded.push(at));
        assert_eq!((decoder().count(), folded), (read.len(), read), "seed {seed}");
    }
}
