//! Decodes the guest's trace. This is the part to copy: it knows nothing of SVM.

use core::mem::MaybeUninit;

use ptrail::buffer::{GuestMemory, OutputTrace, ReadMemory, Trace, Wrap};
use ptrail::cpu::SavedState;
use ptrail::flow::{Config, Decoder};
use ptrail::image::{Callback, Code, PageTables};
use ptrail::view::{Entry, Instructions, Record, Report, Tail, TailOptions};

use crate::ram::Ram;

/// Logs how the guest came to `fault`. `tables` are its own page tables.
pub fn log(ram: &Ram, state: &SavedState, tables: PageTables, fault: u64) {
    let mut host = |address, into: &mut [u8]| {
        ram.lend(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    };
    let nested = PageTables::new(ram.nested_cr3(), 0);
    let mut guest = GuestMemory::new(host, move |page| nested.translate(&mut host, page));

    // The trace takes one translation, and the code two.
    let trace = OutputTrace::windowed(state, Wrap::Unknown, guest, [0; 512]);
    let code = Callback::new(|_, address, into| {
        let physical = tables.translate(&mut guest, address);
        if physical.is_some_and(|physical| guest.read(physical, into)) { into.len() } else { 0 }
    });

    let mut arena = [MaybeUninit::uninit(); 16 << 10];
    let mut decoder = Decoder::init(&mut arena, &Config::for_state(state), trace, code)
        .expect("the arena should be large enough");
    log_whole_ring(&mut decoder);

    let mut records = [Record::BLANK; 64];
    let options = TailOptions { fault: Some(fault), fold: false, ..TailOptions::DEFAULT };
    let mut tail = Tail::new(&mut records, &options);
    tail.finish(&mut decoder);
    Report::tail(&tail, &()).log().expect("only an annotation can fail");
}

/// Counts what the ring holds. A build with `DEFMT_LOG=trace` also logs each instruction.
fn log_whole_ring(decoder: &mut Decoder<'_, impl Trace, impl Code>) {
    let (mut instructions, mut gaps) = (0u64, 0u64);
    for entry in Instructions::new(decoder) {
        match entry {
            Entry::Flow(executed) => {
                instructions += 1;
                defmt::trace!("{=u64:#x}", executed.instruction.ip);
            }
            Entry::Gap(gap) => {
                gaps += 1;
                defmt::println!("{}", gap);
            }
            Entry::Event(_) => {}
        }
    }
    defmt::println!("ring: instructions {=u64}, gaps {=u64}", instructions, gaps);
}
