//! Any debug store area and BTS ring. The targets that decode take BTS records as well as packets.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::buffer::bts::{Area, AreaTrace, Layout, Records, overlap};
use ptrail_fuzz::{Choices, Machine, Stretch, assert_same};

fuzz_target!(|input: &[u8]| {
    let Ok(machine) = postcard::from_bytes::<Machine>(input) else { return };
    let (choices, memory) = (&mut Choices::new(machine.choices), machine.memory());
    let layout = choices.pick(&[Layout::Bits64, Layout::Bits32, Layout::Compat]);
    if let [.., (_, older), (_, newer)] = machine.memory[..] {
        check_overlap(older, newer, layout);
    }

    let ds_area = u64::from_le_bytes(machine.registers[0]);
    let Some(area) = Area::read(&mut &memory, ds_area, layout) else { return };
    let (wrap, window) = (choices.wrap(), vec![0; 1 + choices.up_to(5000)]);
    let mut in_place = AreaTrace::in_place(&area, layout, wrap, &memory);
    let mut windowed = AreaTrace::windowed(&area, layout, wrap, &memory, window);
    Stretch::compare(&mut in_place, &mut windowed, choices);

    // A hole is one item for each read that fails, so only the records before the first count.
    let records = |trace: &mut dyn ptrail::buffer::Trace| -> Vec<_> {
        Records::new(trace).take(500).take_while(|located| located.record.is_ok()).collect()
    };
    assert_same(&records(&mut windowed), &records(&mut in_place), "records");
});

fn check_overlap(older: &[u8], newer: &[u8], layout: Layout) {
    let older = &older[..layout.whole(older.len() as u64) as usize];
    let mut sizes = (0..newer.len() + 1).step_by(layout.record_size()).rev();
    let longest = sizes.find(|&size| older.ends_with(&newer[..size]));
    assert_eq!(Some(overlap(older, newer, layout)), longest);
}
