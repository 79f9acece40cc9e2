//! Registers and memory as the hardware leaves them.

use std::collections::BTreeMap;

use ptrail::buffer::bts::Layout;
use ptrail_fuzz::Machine;
use ptrail_tests::generator::BtsCase;
use ptrail_tests::memory::{Memory, PAGE, Recording, Shape};

use crate::choices;

/// `trace` in one of the forms of output. It has wrapped or not, as the seed has it.
fn recording(seed: u64, trace: &[u8]) -> Recording {
    let shape = match seed % 4 {
        0 => Shape::Range(256 << (seed % 7)),
        1 => Shape::Ring(vec![vec![PAGE, PAGE]]),
        2 => Shape::Ring(vec![vec![PAGE, 2 * PAGE], vec![PAGE], vec![PAGE; 3]]),
        _ => Shape::Stop(vec![vec![PAGE], vec![2 * PAGE, PAGE]]),
    };
    shape.record_after(seed as usize * PAGE / 2, trace)
}

pub fn topa(seed: u64) -> Vec<u8> {
    let Recording { memory, state, .. } = recording(seed, b"\x02\x82\x02\x23");
    let (control, status) = (state.control.bits(), state.status.bits());
    let registers = [control, status, state.output_base, state.output_mask_ptrs, state.first_table];
    machine(&choices(seed), registers, &memory)
}

pub fn bts(seed: u64) -> Vec<u8> {
    let (case, mut memory) = (BtsCase::new(seed, 60), Memory::default());
    let (ds_area, base, size) = (0x1000, 0x2f80, case.trace.len() as u64);
    let width = if case.layout == Layout::Bits32 { 4 } else { 8 };
    let fields = [base, base + case.layout.whole(size / 2), base + size];
    memory.write(ds_area, &fields.map(|field| field.to_le_bytes()[..width].to_vec()).concat());
    memory.write(base, &case.trace);
    // The target's first choice is the layout, in the generator's order.
    let choices = [&[seed as u8 % 3], &choices(seed)[..]].concat();
    machine(&choices, [ds_area, 0, 0, 0, 0], &memory)
}

pub fn machine(choices: &[u8], registers: [u64; 5], memory: &Memory) -> Vec<u8> {
    let pages: BTreeMap<_, _> = memory.pages.iter().collect();
    let memory = pages.into_iter().map(|(address, page)| {
        let start = page.iter().position(|&byte| byte != 0).unwrap_or(0) & !7;
        let end = page.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last | 7) + 1);
        ((address + start as u64).to_le_bytes(), &page[start..end])
    });
    let registers = registers.map(u64::to_le_bytes);
    postcard::to_extend(&Machine { choices, registers, memory: memory.collect() }, Vec::new())
        .unwrap()
}
