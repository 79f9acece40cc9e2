//! The memory of a machine that was tracing.

use ptrail::buffer::ReadMemory;
use ptrail::collect::{Config, Header, Label, Processor, Region, Table, build_ring};
use ptrail_emulated_pt::model::{Cpu, Memory, Spec};
use ptrail_fuzz::copy;
use ptrail_tests::generator::Reloaded;

use crate::{choices, machines};

const PAGE: u64 = 4096;

/// Page 0 is free, 1 to 4 are page tables, 5 is code, 6 the ToPA table and 7 has the header. The
/// ring is the last two.
struct Ram([u8; 10 * PAGE as usize]);

impl ReadMemory for Ram {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        copy(&self.0[address as usize..], into) == into.len()
    }
}

impl Memory for Ram {
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        copy(bytes, &mut self.0[address as usize..]) == bytes.len()
    }
}

pub fn any(seed: u64) -> Vec<u8> {
    let (ram, address) = (&mut Ram([0; _]), Reloaded::ADDRESS);
    for (page, shift) in (1..).zip([39, 30, 21, 12]) {
        ram.write(
            page * PAGE + (address >> shift & 0x1ff) * 8,
            &((page + 1) * PAGE + 3).to_le_bytes(),
        );
    }
    ram.write(5 * PAGE + address % PAGE, b"\x90\x90\x90\x75\xfb");

    let (mut cpu, mut entries, header) = (Cpu::new(Spec::EMULATED), [0; 512], Header::new());
    (cpu.cr3, cpu.cr4) = (PAGE, 0x20);
    let regions = [9, 8].map(|page| Region { address: page * PAGE, size: PAGE as _ });
    let tables = [Table { address: 6 * PAGE, entries: &mut entries }];
    let ring = build_ring(&Processor::probe(&mut cpu).unwrap(), regions, tables).unwrap();
    ram.write(6 * PAGE, entries.map(u64::to_le_bytes).as_flattened());
    header.start(&mut cpu, &Config::KERNEL, ring, Label::default()).unwrap();
    // The padding makes the ring wrap in the middle of the trace.
    let padding = vec![0; if seed & 4 == 0 { 0 } else { 2 * PAGE as usize - 70 }];
    cpu.emit(&[padding, Reloaded::new(12).trace].concat(), ram);
    if seed & 2 == 0 {
        header.stop(&mut cpu);
    }
    // SAFETY: a header is plain integers.
    ram.write(7 * PAGE, &unsafe { std::mem::transmute::<Header, [u8; Header::SIZE]>(header) });
    if seed & 1 != 0 {
        ram.write(0, &core_header(ram.0.len() as u64));
    }
    let mut file = ptrail_tests::memory::Memory::default();
    file.write(0, &ram.0);
    machines::machine(&choices(seed)[..8], [ram.0.len() as u64, 0, 0, 0, 0], &file)
}

/// Makes an ELF core of the file, with one segment that has all but the first page.
fn core_header(size: u64) -> Vec<u8> {
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0",
        [0, 64, 0].map(u64::to_le_bytes).as_flattened(),
        [0, 0, 64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).as_flattened(),
        [1, PAGE, 0, PAGE, size - PAGE, size - PAGE, 0].map(u64::to_le_bytes).as_flattened(),
    ]
    .concat()
}
