//! Address spaces, VM entries and exits, and the guests' clocks.

use ptrail::image::{Scope, Section, Sections};
use ptrail::packet::{Ip, IpForm, Packet};
use ptrail::view::{Guest, Records, TailOptions, Unit, What};
use ptrail_tests::encode;
use ptrail_tracer::{Context, Style};

use crate::machine::{BASE, Cpu, JMP_RAX, Text, config, decoding, lines, with_tail};

const VMPTRLD: &[u8] = &[0x0f, 0xc7, 0x30];
const VMRESUME: &[u8] = &[0x0f, 0x01, 0xc3];
const CR3: u64 = 0x5000;

#[test]
fn two_guests_with_the_same_cr3_and_addresses_each_get_their_own_code() {
    let host = Text::new().put(BASE, VMPTRLD).put(0x1003, VMRESUME);
    let guests = [
        (0xa000, Text::new().jmp(BASE, 0x1100).put(0x1100, JMP_RAX)),
        (0xb000, Text::new().call(0x1002, 0x1200).put(0x1200, JMP_RAX)),
    ];
    let style = Style { psb_period: 64, ..Style::default() };
    let mut cpu = Cpu::starting(&host, style, 0, Context { cr3: CR3, ..Context::KERNEL });
    let mut crossings = Vec::new();
    for (vmcs, text) in guests.iter().cycle().take(40) {
        cpu.context.vmcs = Some(*vmcs);
        cpu.enter(BASE, Context { non_root: true, ..cpu.context }).text = text.clone();
        cpu.go(&[BASE; 9]).context.non_root = false;
        cpu.interrupt(BASE).text = host.clone();
        crossings.push(What::VmEntry { vmcs: Some(*vmcs) });
        crossings.push(What::VmExit { reason: None, qualification: None });
    }
    let trace = cpu.stop();

    let section = |bytes, scope| Section { address: BASE, bytes, scope };
    let [a, b] = guests.each_ref().map(|(_, text)| text.from(BASE));
    // The CR3 of the first has a PCID.
    let sections = [
        section(host.from(BASE), Scope { non_root: Some(false), ..Scope::ALL }),
        section(a, Scope { cr3: &[CR3 | 0x801], non_root: Some(true), vmcs: &[0xa000] }),
        section(b, Scope { cr3: &[CR3], non_root: Some(true), vmcs: &[0xc000, 0xb000] }),
    ];
    let (mut ran, mut crossed) = (Vec::new(), Vec::new());
    decoding(&config(&style), &trace[..], Sections::new(&sections), |decoder| {
        Records::new(decoder, Unit::Instructions, &[]).for_each(|record| match record.what {
            What::Instruction { instruction, .. } => ran.push(instruction.ip),
            What::VmEntry { .. } | What::VmExit { .. } => crossed.push(record.what),
            what => assert!(!matches!(what, What::Gap(_)), "{what:?}"),
        });
    });
    assert_eq!((ran, crossed), (cpu.ran, crossings));
}

fn psb(tsc: u64, non_root: bool, ip: u16) -> [Packet; 7] {
    let mode = Packet::ModeExec { long: true, default_32: false, interrupts: false };
    let (paging, fup) = (Packet::Pip { cr3: CR3, non_root }, Packet::Fup(at(ip)));
    [Packet::Psb, Packet::Tsc(tsc), paging, Packet::Vmcs(0xa000), mode, fup, Packet::PsbEnd]
}

fn at(ip: u16) -> Ip {
    Ip::new(IpForm::Low16, ip.into())
}

fn text() -> Text {
    Text::new().put(BASE, VMRESUME).put(0x2000, JMP_RAX).jmp(0x2010, 0x2000)
}

#[test]
fn a_guests_offset_is_taken_out_of_the_times() {
    let enter = [Packet::Pip { cr3: CR3, non_root: true }, Packet::Tip(at(0x2000))];
    let exit = [Packet::Pip { cr3: CR3, non_root: false }, Packet::Tip(at(0x1000))];
    for tsc_offset in [1 << 40, 0x7000_0000_u64.wrapping_neg()] {
        let host = |ticks: u64| 0x8000_0000 + ticks;
        let packets = [
            &psb(host(0), false, 0x1000)[..],
            &enter,
            &[Packet::Tip(at(0x2010))],
            &psb(host(100).wrapping_add(tsc_offset), true, 0x2000),
            &[Packet::Fup(at(0x2000))],
            &exit,
            &psb(host(200), false, 0x1000),
            &enter,
        ];
        let guests = [Guest { vmcs: 0xa000, tsc_offset }];
        let options = TailOptions { guests: &guests, ..TailOptions::DEFAULT };
        let times = with_tail(&encode(&packets.concat()), &text(), 20, &options, |tail| {
            Vec::from_iter(tail.records().iter().map(|record| record.time.unwrap()))
        });
        assert_eq!(times, [0, 0, 0, 100, 100, 100, 200, 200].map(host));
    }
}

#[test]
fn event_trace_adds_the_reason_and_no_second_entry() {
    let packets = [
        Packet::Cfe { kind: 7, vector: 0, has_ip: false },
        Packet::Pip { cr3: CR3, non_root: true },
        Packet::Tip(at(0x2000)),
        Packet::Evd { kind: 2, value: 0x30 },
        Packet::Cfe { kind: 8, vector: 0, has_ip: false },
        Packet::Fup(at(0x2000)),
        Packet::Pip { cr3: CR3, non_root: false },
        Packet::Tip(at(0x1000)),
    ];
    let trace = encode(&[&psb(1, false, 0x1000)[..], &packets].concat());
    let expected = [
        "0 vm enter 0x1000 -> 0x2000",
        "0 guest VM entry, VMCS 0xa000",
        "0 host VM exit, reason 0x30",
        "0 interrupt 0x2000 (not completed) -> 0x1000",
    ];
    assert_eq!(lines(&trace, &text(), 20, &TailOptions::DEFAULT)[1..], expected);
}
