//! Any output registers and ToPA tables: a reader in place and one through a window agree.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ptrail::buffer::OutputTrace;
use ptrail::cpu::{Control, Output, SavedState, Status};
use ptrail_fuzz::{Choices, Machine, Stretch};

fuzz_target!(|input: &[u8]| {
    let Ok(machine) = postcard::from_bytes::<Machine>(input) else { return };
    let (choices, memory) = (&mut Choices::new(machine.choices), machine.memory());
    let [control, status, output_base, output_mask_ptrs, first_table] =
        machine.registers.map(u64::from_le_bytes);
    let state = SavedState {
        control: Control::from_bits_retain(control),
        status: Status::from_bits_retain(status),
        output_base,
        output_mask_ptrs,
        first_table,
        ..SavedState::default()
    };
    // The walk to an entry takes time in proportion to its index, up to the limit of 1 << 22.
    if matches!(state.output(), Output::Topa { index: 2048..0x40_0000, .. }) {
        return;
    }
    let (wrap, window) = (choices.wrap(), vec![0; 1 + choices.up_to(5000)]);
    let mut in_place = OutputTrace::in_place(&state, wrap, &memory);
    let mut windowed = OutputTrace::windowed(&state, wrap, &memory, window);
    Stretch::compare(&mut in_place, &mut windowed, choices);
});
