//! Starting and stopping, on a model of the processor that panics where the real one would fault.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use ptrail::collect::{Config, Label, Registers as _};
use ptrail::cpu::Control;
use ptrail_emulated_pt::model::{Cpu, Spec};
use ptrail_ffi::control::*;
use ptrail_ffi::registers::Registers;
use ptrail_fuzz::Choices;

unsafe fn cpu<'a>(context: *mut c_void) -> &'a mut Cpu {
    unsafe { &mut *context.cast() }
}

unsafe extern "C" fn cpuid(context: *mut c_void, leaf: u32, subleaf: u32, out: *mut u32) {
    unsafe { out.cast::<[u32; 4]>().write(cpu(context).cpuid(leaf, subleaf)) }
}

unsafe extern "C" fn read_msr(context: *mut c_void, msr: u32) -> u64 {
    unsafe { cpu(context) }.read_msr(msr)
}

unsafe extern "C" fn write_msr(context: *mut c_void, msr: u32, value: u64) {
    unsafe { cpu(context) }.write_msr(msr, value);
}

unsafe extern "C" fn control_register(_: *mut c_void) -> u64 {
    0x1000
}

pub unsafe fn calls(choices: &mut Choices) {
    let mut model = Cpu::new(Spec::EMULATED);
    let context = (&raw mut model).cast();
    // A missing callback would stand for the real instruction.
    let registers = &Registers {
        cpuid: Some(cpuid),
        read_msr: Some(read_msr),
        write_msr: Some(write_msr),
        cr3: Some(control_register),
        cr4: Some(control_register),
        context,
    };
    let mut headers = [const { Header { words: [0; 32] } }; 2];
    let mut config = Config::KERNEL;
    while choices.remain() {
        let header = &raw mut headers[choices.pick(&[0, 0, 0, 1])];
        unsafe {
            match choices.up_to(11) {
                0 => config.control.toggle(Control::from_bits_retain(1 << choices.up_to(63))),
                1 => _ = ptrail_config_filter(&mut config, choices.any(), choices.any()),
                2 => _ = ptrail_pause(header, registers),
                3 => _ = ptrail_resume(header, registers),
                4 => _ = ptrail_stop(header, registers),
                5 => _ = ptrail_rearm(header),
                6 => _ = ptrail_release(header, registers),
                7 => _ = ptrail_header_read(header, MaybeUninit::uninit().as_mut_ptr()),
                8 => cpu(context).trace_stop(),
                _ => {
                    let first_table = 0x1000 << choices.up_to(63);
                    ptrail_start(header, registers, &config, first_table, &Label::default());
                }
            }
        }
    }
}
