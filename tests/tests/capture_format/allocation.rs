//! Writing a capture allocates nothing.

use ptrail::capture::{Form, Live, MIN_ARENA, Options, Stream, Symbol};
use ptrail_tests::memory::Shape;

use crate::support::{arena, case, code, export_into};

#[test]
fn an_export_from_a_topa_ring_allocates_nothing() {
    let case = case(1);
    let machine =
        Shape::Ring(vec![vec![4096], vec![4096]]).record_after(7000, &case.recording.trace);
    let symbols = [Symbol { address: 0, size: u64::MAX, name: "everything", ..Symbol::default() }];
    let (mut out, mut arena) = (vec![0; 1 << 20], arena(MIN_ARENA));
    for form in [Form::File, Form::Console { dump: 1 }] {
        let (mut trace, subject) = (machine.windowed(256), Live::new(code(&case), &symbols[..]));
        let counted = allocation_counter::measure(|| {
            let source = (Stream::pt(0, &case.config()), &mut trace as _, subject);
            let options = Options { form, ..Options::default() };
            let (written, kept) = export_into(&mut out, &mut arena, source, options, 1000);
            assert!(kept.from == 0 && written > 8192);
        });
        assert_eq!(counted.count_total, 0);
    }
    assert_eq!(allocation_counter::measure(|| drop(std::hint::black_box(vec![1]))).count_total, 1);
}
