//! Intel's libipt against the core: the same packets and instructions, until either meets an error.
//!
//! A comparison also ends at the differences that `docs/moving-from-libipt.md` lists.

#![no_main]

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::slice;

use libfuzzer_sys::fuzz_target;
use libipt_sys::*;
use ptrail::buffer::Format;
use ptrail::cpu::Errata;
use ptrail::event::Kind;
use ptrail::flow::{Config, Instruction, arena_size};
use ptrail::packet::Error::UnknownOpcode;
use ptrail::packet::{self, Packet};
use ptrail::x86::Class;
use ptrail_fuzz::{Decoder, Log, Scene, Seen, Segments, arena, copy};

fuzz_target!(|input: &[u8]| {
    let Some(mut scene) = Scene::read(input) else { return };
    // libipt gets its code from a callback, which knows of no address spaces, overlaps or times.
    scene.code.sort_by_key(|code| code.address);
    scene.code.dedup_by(|next, code| next.address - code.address < code.bytes.len() as u64);
    scene.code.iter_mut().for_each(|code| code.scope = Default::default());
    scene.patches.clear();
    // SAFETY: zero is libipt's own initial value for every field.
    let mut config: pt_config = unsafe { zeroed() };
    let range = scene.trace.as_ptr_range();
    (config.size, config.begin, config.end) =
        (size_of::<pt_config>(), range.start.cast_mut(), range.end.cast_mut());
    compare_packets(&config, scene.trace);
    compare_instructions(&config, &scene);
});

fn compare_packets(config: &pt_config, trace: &[u8]) {
    // SAFETY: the decoder is freed before the trace, and a packet is plain data.
    unsafe {
        let (decoder, mut theirs) = (pt_pkt_alloc_decoder(config), zeroed::<pt_packet>());
        let mut ours = packet::Decoder::new(trace, Errata::empty()).peekable();
        ours.peek().map(|first| pt_pkt_sync_set(decoder, first.offset));
        for located in ours {
            let size = pt_pkt_next(decoder, &mut theirs, size_of::<pt_packet>());
            let Ok(packet) = located.packet else {
                assert!(size < 0 || located.packet != Err(UnknownOpcode), "{located:x?}");
                break;
            };
            let it = theirs.payload;
            let (type_, payload, their_payload) = match packet {
                _ if size < 0 => break,
                Packet::Tnt(tnt) => (pt_packet_type_ppt_tnt_8, tnt.payload(), outcomes(it.tnt)),
                Packet::LongTnt(tnt) => {
                    (pt_packet_type_ppt_tnt_64, tnt.payload(), outcomes(it.tnt))
                }
                Packet::Tip(ip) => (pt_packet_type_ppt_tip, ip.payload(), it.ip.ip),
                Packet::TipPge(ip) => (pt_packet_type_ppt_tip_pge, ip.payload(), it.ip.ip),
                Packet::TipPgd(ip) => (pt_packet_type_ppt_tip_pgd, ip.payload(), it.ip.ip),
                Packet::Fup(ip) => (pt_packet_type_ppt_fup, ip.payload(), it.ip.ip),
                Packet::Pip { cr3, .. } => (pt_packet_type_ppt_pip, cr3, it.pip.cr3),
                Packet::Vmcs(base) => (pt_packet_type_ppt_vmcs, base, it.vmcs.base),
                Packet::Tsc(tsc) => (pt_packet_type_ppt_tsc, tsc, it.tsc.tsc),
                Packet::Mtc(ctc) => (pt_packet_type_ppt_mtc, ctc.into(), it.mtc.ctc.into()),
                Packet::Cyc(count) => (pt_packet_type_ppt_cyc, count, it.cyc.value),
                Packet::Ptw { payload, .. } => (pt_packet_type_ppt_ptw, payload, it.ptw.payload),
                Packet::Cbr(ratio) => (pt_packet_type_ppt_cbr, ratio.into(), it.cbr.ratio.into()),
                Packet::Mnt(payload) => (pt_packet_type_ppt_mnt, payload, it.mnt.payload),
                other => (kind(other), 0, 0),
            };
            assert_eq!(
                (located.size as c_int, type_, payload),
                (size, theirs.type_, their_payload),
                "{located:x?}"
            );
        }
        pt_pkt_free_decoder(decoder);
    }
}

fn outcomes(tnt: pt_packet_tnt) -> u64 {
    1 << tnt.bit_size | tnt.payload
}

/// libipt's type for a packet whose payload is not compared.
fn kind(packet: Packet) -> pt_packet_type {
    match packet {
        Packet::Pad => pt_packet_type_ppt_pad,
        Packet::ModeExec { .. } | Packet::ModeTsx { .. } => pt_packet_type_ppt_mode,
        Packet::Tma { .. } | Packet::CorruptTma => pt_packet_type_ppt_tma,
        Packet::Psb => pt_packet_type_ppt_psb,
        Packet::PsbEnd => pt_packet_type_ppt_psbend,
        Packet::Ovf => pt_packet_type_ppt_ovf,
        Packet::TraceStop => pt_packet_type_ppt_stop,
        Packet::ExStop { .. } => pt_packet_type_ppt_exstop,
        Packet::Mwait(_) => pt_packet_type_ppt_mwait,
        Packet::Pwre(_) => pt_packet_type_ppt_pwre,
        Packet::Pwrx(_) => pt_packet_type_ppt_pwrx,
        Packet::Cfe { .. } => pt_packet_type_ppt_cfe,
        Packet::Evd { .. } => pt_packet_type_ppt_evd,
        _ => pt_packet_type_ppt_unknown,
    }
}

/// The proven instructions before the first gap, and the offset of their PSB.
fn ours(scene: &Scene) -> (Vec<Instruction>, u64) {
    let (mut log, mut arena) = (Log::default(), arena(arena_size(500)));
    let trace = Segments::whole(scene.trace, Format::Pt);
    scene.with_code(|code| {
        log.push_all(
            &mut Decoder::init(&mut arena, &Config::DEFAULT, trace, code).unwrap(),
            u64::MAX,
        )
    });
    let mut flow = Vec::new();
    for item in log.items {
        match item {
            Seen::Block { block, instructions, .. } if !block.inferred => flow.extend(instructions),
            Seen::Event(event) if event.kind != Kind::Overflow => {}
            _ => break,
        }
    }
    let first = packet::Decoder::new(scene.trace, Errata::empty()).next();
    (flow, first.map_or(0, |psb| psb.offset))
}

unsafe extern "C" fn read(
    buffer: *mut u8,
    size: usize,
    _: *const pt_asid,
    ip: u64,
    scene: *mut c_void,
) -> c_int {
    // SAFETY: libipt passes its own buffer, and the context that it was given.
    match unsafe {
        copy((*scene.cast::<Scene>()).code_at(ip), slice::from_raw_parts_mut(buffer, size))
    } {
        0 => -(pt_error_code_pte_nomap as c_int),
        count => count as c_int,
    }
}

fn compare_instructions(config: &pt_config, scene: &Scene) {
    let (flow, psb) = ours(scene);
    // SAFETY: the decoder is freed before the scene, and its items are plain data.
    unsafe {
        let (decoder, (mut event, mut theirs)) =
            (pt_insn_alloc_decoder(config), zeroed::<(pt_event, pt_insn)>());
        let context = std::ptr::from_ref(scene).cast_mut().cast();
        pt_image_set_callback(pt_insn_get_image(decoder), Some(read), context);
        let mut status = pt_insn_sync_set(decoder, psb);
        for (index, instruction) in flow.iter().enumerate() {
            while status >= 0 && status & pt_status_flag_pts_event_pending as c_int != 0 {
                status = pt_insn_event(decoder, &mut event, size_of::<pt_event>());
            }
            let last = theirs;
            if status >= 0 {
                status = pt_insn_next(decoder, &mut theirs, size_of::<pt_insn>());
            }
            let is_same = (instruction.ip, instruction.length) == (theirs.ip, theirs.size);
            if status < 0
                || theirs.mode == pt_exec_mode_ptem_unknown
                || !is_same
                    && ([last, theirs].iter().any(|it| is_undefined(it, scene))
                        || is_into(&last)
                        || is_unpopped(&flow[..index]))
            {
                break;
            }
            assert!(
                is_same,
                "libipt has {:#x} and {} bytes in {:x?}, after the code {:x?}",
                theirs.ip,
                theirs.size,
                &flow[index.saturating_sub(3)..=index],
                scene.code_at(flow[index.saturating_sub(1)].ip).iter().take(15).collect::<Vec<_>>()
            );
        }
        pt_insn_free_decoder(decoder);
    }
}

/// Whether no processor runs the code where libipt is, so that any length or class is as good as another.
fn is_undefined(theirs: &pt_insn, scene: &Scene) -> bool {
    let bits = 8 << theirs.mode;
    bits > 8 && iced_x86::Decoder::new(bits, scene.code_at(theirs.ip), 0).decode().is_invalid()
}

/// Whether it is `INTO`, for which libipt wants a packet even if it does not trap.
fn is_into(theirs: &pt_insn) -> bool {
    theirs.iclass == pt_insn_class_ptic_far_call
        && theirs.raw[..theirs.size.into()].ends_with(&[0xce])
}

/// Whether `flow` ends with a return that may have gone elsewhere for libipt, which does not pop its
/// call stack at a return by TIP.
fn is_unpopped(flow: &[Instruction]) -> bool {
    let is_return = |it: &Instruction| it.class == Class::Return;
    flow.split_last()
        .is_some_and(|(last, earlier)| is_return(last) && earlier.iter().any(is_return))
}
