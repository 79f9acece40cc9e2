//! Memory dumps of a machine that the tests build.

use ptrail::buffer::ReadMemory;
use ptrail::collect::{Config, Header, Label, Processor, Region, Table, build_ring};
use ptrail::x86::Class;
use ptrail_emulated_pt::model::{Cpu, Memory, Spec};
use ptrail_tracer::{Context, Instruction, PtTracer, Style, Timing, Tracer};

use crate::support::Desk;

const KERNEL: u64 = 0xffff_ffff_c123_4ffe;
const CR3: u64 = 0x1_0000;
/// `nop; jne +1; nop; jmp` back to the start. It straddles two pages at [`KERNEL`].
const CODE: [u8; 6] = [0x90, 0x75, 0x01, 0x90, 0xeb, 0xfa];

struct Machine {
    ram: Vec<u8>,
    levels: u32,
    /// The next free page. Pages are handed out downwards, so that no two follow each other.
    free: u64,
}

impl ReadMemory for Machine {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        into.copy_from_slice(&self.ram[address as usize..][..into.len()]);
        true
    }
}

impl Memory for Machine {
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.ram[address as usize..][..bytes.len()].copy_from_slice(bytes);
        true
    }
}

/// What a CPU ran, and where its header is.
struct Ran {
    truth: String,
    header: usize,
}

impl Machine {
    /// A machine that has [`CODE`] at `address`, in pages of `1 << shift` bytes.
    fn new(levels: u32, address: u64, shift: u32) -> Self {
        let mut machine = Self { ram: vec![0; 4 << 20], levels, free: 0x10_0000 };
        for (address, byte) in (address..).zip(CODE) {
            let physical = machine.map(address, shift);
            machine.write(physical, &[byte]);
        }
        machine
    }

    fn kernel() -> Self {
        Self::new(4, KERNEL, 12)
    }

    fn page(&mut self) -> u64 {
        self.free -= 0x1000;
        self.free
    }

    fn map(&mut self, address: u64, page_shift: u32) -> u64 {
        let mut table = CR3;
        for shift in (0..self.levels).rev().map(|level| 12 + 9 * level) {
            let slot = table + (address >> shift & 0x1ff) * 8;
            if shift == page_shift && shift > 12 {
                let frame = if shift == 21 { 2 << 20 } else { 0 };
                // Bit 12 of a large page's entry is no part of its address.
                self.write(slot, &u64::to_le_bytes(frame | 0x1081));
                return frame + address % (1 << shift);
            }
            if self.read_u64(slot) == Some(0) {
                // In the last level, bit 7 is no page size.
                let entry = self.page() | if shift == 12 { 1 << 58 | 0x81 } else { 0x63 };
                self.write(slot, &entry.to_le_bytes());
            }
            table = self.read_u64(slot).unwrap() & 0xff_ffff_f000;
        }
        table + address % 4096
    }

    /// Records `laps` of the code at `address` into a ring of 12 KiB, and then stops or does not.
    fn run(&mut self, label: Label, address: u64, laps: u64, stops: bool) -> Ran {
        let mut cpu = Cpu::new(Spec::EMULATED);
        (cpu.cr3, cpu.cr4) = (CR3 | 0x81, u64::from(self.levels == 5) << 12 | 0x20);
        let regions = [(); 3].map(|()| Region { address: self.page(), size: 4096 });
        let (table, mut entries) = (self.page(), [0; 512]);
        let tables = [Table { address: table, entries: &mut entries }];
        let ring = build_ring(&Processor::probe(&mut cpu).unwrap(), regions, tables).unwrap();
        self.write(table, entries.map(u64::to_le_bytes).as_flattened());
        let header = Header::new();
        header.start(&mut cpu, &Config::KERNEL, ring, label).unwrap();

        let timing = Timing { tsc: true, ..Timing::default() };
        let mut tracer =
            PtTracer::new(Style { timing, psb_period: 2048, ..Style::default() }).unwrap();
        let branch = |at: u64, class, to: u64| Instruction {
            address: address + at,
            length: 2,
            class,
            target: Some(address + to),
        };
        let mut truth = String::new();
        tracer.start(address, Context { cr3: CR3, ..Context::KERNEL });
        for lap in 0..laps {
            let taken = (lap * lap).count_ones() % 2 == 0;
            let offsets: &[u64] = if taken { &[0, 1, 4] } else { &[0, 1, 3, 4] };
            truth.extend(offsets.iter().map(|offset| format!("{:x}\n", address + offset)));
            tracer.advance_to(lap + 1);
            tracer.execute(&branch(1, Class::Conditional, 4), address + offsets[2]).unwrap();
            tracer.execute(&branch(4, Class::Jump, 0), address).unwrap();
        }
        if stops {
            tracer.stop(address);
        }
        cpu.emit(tracer.output().memory(), self);
        if stops {
            header.stop(&mut cpu);
        }
        let place = self.page() + 0x300;
        // SAFETY: a header is plain integers.
        self.write(place, &unsafe { std::mem::transmute::<Header, [u8; Header::SIZE]>(header) });
        Ran { truth, header: place as usize }
    }

    /// An ELF core whose segments overlap and are out of order, and leave out the first 32 KiB.
    fn core(&self) -> Vec<u8> {
        let segments = [0xf_0000..self.ram.len(), 0x8000..0xf_0000, 0xe_0000..0x10_0000];
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0".to_vec();
        file.extend([0, 64, 0].map(u64::to_le_bytes).as_flattened());
        file.extend([0, 0, 64, 56, 3, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
        let mut offset = 64 + 3 * 56;
        for range in &segments {
            let fields = [1, offset, 0, range.start, range.len(), range.len(), 0];
            file.extend(fields.map(|field| (field as u64).to_le_bytes()).as_flattened());
            offset += range.len();
        }
        segments.into_iter().for_each(|range| file.extend(&self.ram[range]));
        file
    }
}

fn label(session: u64, cpu: u32) -> Label {
    Label { session, cpu, cr3: 0 }
}

/// A core file with a short trace, which needs nothing of the last page.
pub fn small_core() -> Vec<u8> {
    let mut machine = Machine::kernel();
    machine.run(label(1, 0), KERNEL, 5, true);
    let mut core = machine.core();
    // The size of the last segment.
    core[64 + 2 * 56 + 32..][..8].copy_from_slice(&0x2_1000_u64.to_le_bytes());
    core.extend([0; 0x1000]);
    core
}

fn desk_with(dump: &[u8]) -> Desk {
    let desk = Desk::new();
    desk.write("dump", dump);
    desk
}

const INSNS: &str = "insns dump --format addr";

#[test]
fn trace_and_code_come_from_the_dump_with_any_paging() {
    for (levels, address, shift) in [
        (4, KERNEL, 12),
        (4, KERNEL, 21),
        (4, 0xffff_ffff_8030_0000, 30),
        (4, 0x40_0ffd, 12),
        (5, KERNEL, 12),
        (5, 0xff11_0000_0000_0000, 21),
    ] {
        let mut machine = Machine::new(levels, address, shift);
        let ran = machine.run(label(1, 0), address, 100, true);
        for dump in [machine.core(), machine.ram] {
            assert!(
                desk_with(&dump).run(INSNS).clean() == ran.truth,
                "{levels} {address:#x} {shift}"
            );
        }
    }
}

#[test]
fn each_cpu_is_a_stream_and_survives_export() {
    let mut machine = Machine::kernel();
    let short = machine.run(label(1, 5), KERNEL, 10, true);
    let wrapped = machine.run(label(1, 2), KERNEL, 100_000, true);
    let desk = desk_with(&machine.core());
    assert_eq!(desk.run(&format!("{INSNS} --core 5")).clean(), short.truth);
    let tail = desk.run(&format!("{INSNS} --core 2")).stdout;
    assert!(wrapped.truth.ends_with(&tail) && (150_000..300_000).contains(&tail.lines().count()));

    let laps = desk.run("tail dump --core 5 --no-fold -n 99").clean();
    assert_eq!(laps.matches(" jump ").count(), 10, "{laps}");

    let info = desk.run("info dump").clean();
    let row = format!("core 2          12288 bytes, stopped, header at {:#x}", wrapped.header);
    assert!(info.contains("ELF memory dump") && info.contains(&row), "{info}");
    desk.run("export dump --to ptrail -o saved").clean();
    assert!(desk.run("verify saved").clean().ends_with("verified\n"));
    assert!(desk.run("insns saved --format addr --core 2").stdout == tail);
}

#[test]
fn a_cpu_that_never_stopped_gives_only_true_history() {
    for laps in (1000..200_000).step_by(12_345) {
        let mut machine = Machine::kernel();
        let ran = machine.run(label(1, 0), KERNEL, laps, false);
        let run = desk_with(&machine.ram).run(INSNS);
        assert!(run.stderr.contains("core 0 never stopped tracing and is unflushed"), "{run:?}");
        let end = ran.truth.rfind(&run.stdout).expect("a part of the truth") + run.stdout.len();
        // A PSB period holds 12,288 laps.
        assert!(ran.truth[end..].lines().count() < 4 * 12_400, "{laps}");
        assert!(run.stdout.lines().count() as u64 > 2 * laps.min(40_000), "{laps}");
    }
}

#[test]
fn stale_and_damaged_headers_are_named() {
    let mut machine = Machine::kernel();
    let stale = machine.run(label(1, 0), KERNEL, 5, true);
    let sound = machine.run(label(2, 0), KERNEL, 7, true);
    let damaged = [40, 210].map(|byte| {
        let header = machine.run(label(2, 1), KERNEL, 9, true).header;
        machine.ram[header + byte] ^= 1;
        header
    });
    let desk = desk_with(&machine.core());
    let run = desk.run(INSNS);
    assert_eq!((run.status, &run.stdout), (Some(0), &sound.truth));
    for note in [
        format!("stale headers are left out, at {:#x} (core 0, shown by --dump 1)", stale.header),
        format!("{:#x} (the header fails its checksum)", damaged[0]),
        format!("{:#x} (the write position of CPU 1 was overwritten)", damaged[1]),
    ] {
        assert!(run.stderr.contains(&note), "{note}: {run:?}");
    }
    assert_eq!(desk.run(&format!("{INSNS} --dump 1")).stdout, stale.truth);
    desk.run(&format!("{INSNS} --dump 3")).assert_fails(2, "there is no dump 3; the input has 2");
}

#[test]
fn a_dump_that_gives_nothing_says_why() {
    let mut machine = Machine::kernel();
    desk_with(&machine.core()).run(INSNS).assert_fails(1, "it has no header of a ptrail recording");
    desk_with(b"KDUMP   \x06\0\0\0").run(INSNS).assert_fails(1, "makedumpfile -E");

    let header = machine.run(label(1, 0), KERNEL, 5, true).header;
    desk_with(&machine.core()[..300]).run(INSNS).assert_fails(1, "the dump is cut short by");
    desk_with(&machine.core()[..100]).run(INSNS).assert_fails(1, "not a valid ELF file");
    machine.ram[CR3 as usize..][..4096].fill(0);
    let desk = desk_with(&machine.ram);
    desk.run(INSNS).assert_fails(1, "no code at 0xffffffffc1234ffe");
    desk.write("code", CODE);
    assert_eq!(desk.run(&format!("{INSNS} --code code@{KERNEL}")).status, Some(0));

    // The ring's table is the page above the header's.
    machine.ram[(header | 0xfff) + 1..][..4096].fill(0);
    desk_with(&machine.ram).run(INSNS).assert_fails(1, "core 0 has no ring in the dump: entry 0");
}
