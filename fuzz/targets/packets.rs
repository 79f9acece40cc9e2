//! Packets and events: the encoder undoes the parser, and every way to read a trace gives the same.

#![no_main]

use std::iter::from_fn;

use libfuzzer_sys::fuzz_target;
use ptrail::buffer::{Format, seam};
use ptrail::cpu::Errata;
use ptrail::event;
use ptrail::packet::{Decoder, Located, Packet, Parser, SyncTo};
use ptrail_fuzz::{Choices, Scene, Segments, assert_same, finish};

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let (config, bytes) = (scene.config(choices).events, scene.trace);
    let (cut, slice) = (Segments::cut(bytes, Format::Pt, choices), choices.budget());

    let mut decoder = Decoder::new(bytes, config.errata);
    let packets: Vec<_> = from_fn(|| decoder.next()).collect();
    round_trip(&packets);
    assert_eq!(Decoder::new(bytes, config.errata).count(), packets.len());
    assert_eq!(Decoder::new(cut.clone(), config.errata).count(), packets.len());
    let mut folded = Vec::new();
    Decoder::new(cut.clone(), config.errata).for_each(|packet| folded.push(packet));
    assert_same(&folded, &packets, "folded across seams");

    let events: Vec<_> = event::Decoder::new(bytes, &config).collect();
    let mut decoder = event::Decoder::new(cut.clone(), &config);
    let polled: Vec<_> = from_fn(|| finish(slice, |budget| decoder.poll_next(budget))).collect();
    assert_same(&polled, &events, "events across seams");

    let psbs = |to| {
        let mut decoder = Decoder::new(cut.clone(), config.errata);
        from_fn(|| finish(slice, |budget| decoder.sync(to, budget))).collect::<Vec<_>>()
    };
    let mut backward = psbs(SyncTo::Previous);
    backward.reverse();
    assert_same(&backward, &psbs(SyncTo::Next), "the PSBs from the end");

    let (older, newer) =
        (&bytes[..choices.up_to(bytes.len())], &bytes[choices.up_to(bytes.len())..]);
    if let Some(seam) = seam(older, newer) {
        let shared = &newer[ptrail::buffer::first_psb(newer).unwrap()..seam.newer];
        assert!(older[..seam.older].ends_with(shared));
    }
});

fn round_trip(packets: &[Located]) {
    for packet in packets.iter().filter_map(|located| located.packet.ok()) {
        let mut bytes = [0; 16];
        let size = packet.encode(&mut bytes).unwrap_or_else(|error| panic!("{packet:x?}: {error}"));
        // A corrupt TMA exists only under SKZ84, and a BIP only after a BBP.
        let mut parser = Parser::new(Errata::SKZ84);
        if let Packet::Bip { size, .. } = packet {
            let mut start = [0; 16];
            Packet::Bbp { kind: 1, size }.encode(&mut start).unwrap();
            parser.parse(&start).unwrap();
        }
        assert_eq!(parser.parse(&bytes[..size]), Ok((packet, size)));
    }
}
