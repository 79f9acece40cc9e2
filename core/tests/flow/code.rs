//! Code that is missing, wrong, or different in each address space.

use ptrail::image::{Callback, Code, Scope};

use crate::harness::*;

const SPIN: [u8; 4] = [0xf3, NOP, 0xeb, 0xfc];

#[test]
fn a_silent_loop_with_packets_left_is_an_error_within_a_bounded_number_of_rounds() {
    let long_way_round = [vec![NOP; 1000], vec![0xe9], (-1005_i32).to_le_bytes().to_vec()].concat();
    for (code, most) in [(&[0xeb, 0xfe][..], 8), (&SPIN, 16), (&long_way_round, 200_000)] {
        let history = decode(&from(0x1000, &[tnt("T")]), code);
        assert_eq!(history.reasons(), [Reason::EndlessLoop]);
        assert!(history.proven.len() <= most);
    }
}

#[test]
fn a_silent_loop_may_be_left_by_an_interrupt_or_outlast_the_trace() {
    assert_eq!(decode(&from(0x1000, &[Fup(at(0x1002)), Tip(at(0x9000))]), &SPIN).whole(), [0x1000]);
    assert_eq!(decode(&from(0x1000, &[]), &SPIN).whole(), []);
}

#[test]
fn missing_code_is_named_to_the_byte() {
    let history = decode(&from(0x1000, &[tnt("T")]), &[NOP, 0x0f, 0x84, 0]);
    assert_eq!(history.reasons(), [Reason::MissingCode { address: 0x1004 }]);
    assert_eq!((history.gaps[0].ip, history.proven), (Some(0x1001), vec![0x1000]));
}

#[test]
fn a_mismatch_gives_the_code_and_the_packet_and_proves_nothing() {
    let history = decode(&from(0x1000, &[Tip(at(0x1234))]), &[NOP, 0x75, 0x10]);
    assert_eq!(
        history.gaps[0].to_string(),
        "the branch 75 10 does not fit a TIP to 0x1234 (offset 0x1d, last address 0x1001, 41 bytes skipped)"
    );
    assert_eq!((history.proven, history.inferred), (vec![], vec![0x1000, 0x1001]));
}

#[test]
fn code_from_a_callback_is_cached_and_never_asked_for_across_a_page() {
    let (mut arena, mut reads) = (Box::new_uninit_slice(1 << 16), 0);
    let code = Callback::new(|_, address, buffer: &mut [u8]| {
        assert!(address % 4096 + buffer.len() as u64 <= 4096);
        reads += 1;
        // Every odd address has `jz .`, and one such instruction straddles the page boundary.
        (address..).zip(&mut *buffer).for_each(|(at, byte)| *byte = [0xfe, 0x74][at as usize % 2]);
        buffer.len()
    });
    let trace = from(0xfff, &[tnt("TTTTTT"); 100]);
    let history =
        History::of(&mut Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], code).unwrap());
    assert_eq!((history.whole(), reads), (&[0xfff; 600][..], 3));
}

#[test]
fn two_guests_with_one_cr3_have_their_own_code_and_the_hosts_may_be_missing() {
    let guest =
        |vmcs, bytes| Section { address: 0x1000, bytes, scope: Scope { vmcs, ..Scope::ALL } };
    let sections = [guest(&[0xa000], &[NOP, NOP, NOP]), guest(&[0xb000], &[0x66, NOP, NOP])];
    let visit = |vmcs| {
        let entry =
            [Fup(at(0x9000)), Pip { cr3: 0x5000, non_root: true }, Vmcs(vmcs), Tip(at(0x1000))];
        [
            &entry[..],
            &[Fup(at(0x1003)), Pip { cr3: 0x7000, non_root: false }, Tip(at(0x8000)), tnt("T")],
        ]
        .concat()
    };
    let trace = from(0x9000, &[visit(0xa000), visit(0xb000)].concat());
    let history = decode_with(&Config::DEFAULT, &trace[..], &sections);
    assert_eq!(history.proven, [0x1000, 0x1001, 0x1002, 0x1000, 0x1002]);
    assert_eq!(history.reasons(), [Reason::MissingCode { address: 0x8000 }; 2]);
}

#[test]
fn cr3_is_compared_without_its_pcid_and_code_may_belong_to_several_or_to_all() {
    let process =
        |cr3, bytes| Section { address: 0x1000, bytes, scope: Scope { cr3, ..Scope::ALL } };
    let sections = [
        Section::new(0x1000, &[0]),
        process(&[1 << 63 | 0x2801, 0x3001], &[1]),
        process(&[0x5000], &[2]),
        process(&[0x5020], &[3]),
    ];
    for (cr3, expected) in [(0x9000, 0), (0x2000, 1), (0x3000, 1), (0x5000, 2), (0x5020, 3)] {
        let (space, mut byte) =
            (ptrail::cpu::AddressSpace { cr3: Some(cr3), ..Default::default() }, [9]);
        Sections::new(&sections).read(&space, 0x1000, &mut byte);
        assert_eq!(byte, [expected], "{cr3:#x}");
    }
}
