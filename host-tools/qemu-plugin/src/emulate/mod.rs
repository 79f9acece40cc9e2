//! PT's registers for a guest that drives them itself, in the project's system checks.
//!
//! This takes the place of the session. `tests/system/emulated-pt` has the registers' model, the
//! guest's side, and a README with the protocol.

mod machine;
mod truth;
mod unit;
mod vcpu;

use std::ffi::{OsStr, c_uint, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use clap::Parser;
use vcpu::Vcpu;

use crate::observe::Block;
use crate::qemu::Cpu;
use crate::qemu::api::*;
use crate::qemu::log::{self, Notice};
use crate::{arguments, callbacks, output, session};

/// The word that asks for this.
pub const SWITCH: &str = "emulate=on";

static TRUTH: OnceLock<PathBuf> = OnceLock::new();
static SLOTS: [Slot; 64] =
    [const { Slot { begun: AtomicUsize::new(0), vcpu: Mutex::new(None) } }; 64];

#[repr(align(64))]
struct Slot {
    /// The instruction of the present block that began last.
    begun: AtomicUsize,
    vcpu: Mutex<Option<Vcpu>>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Arguments {
    #[arg(long, value_name = "PREFIX")]
    truth: Option<PathBuf>,
}

/// # Safety
///
/// `qemu-system-x86_64` must be loading the plugin.
pub unsafe fn install<'a>(id: u64, words: impl Iterator<Item = &'a OsStr>) -> Result<(), String> {
    let Arguments { truth } =
        Arguments::try_parse_from(arguments::flags(words.filter(|word| *word != SWITCH)))
            .map_err(|_| format!("{SWITCH} takes truth=PREFIX and nothing else"))?;
    if let Some(prefix) = truth {
        TRUTH.set(output::prepare(&prefix)?).map_err(|_| "it is loaded twice")?;
    }
    // SAFETY: this is the time to listen and to register, and the callbacks have QEMU's types.
    unsafe {
        log::listen(true, notice)?;
        qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
        qemu_plugin_register_atexit_cb(id, qemu_exits, ptr::null_mut());
        machine::qemu_register_reset(resets, ptr::null_mut());
    }
    Ok(())
}

/// Ends QEMU at once, so that no check can pass.
fn fail(message: &str) -> ! {
    session::report(message);
    // SAFETY: it has no precondition. `exit` would run QEMU's handlers under this vCPU's lock.
    unsafe { libc::_exit(70) }
}

fn each_vcpu(mut action: impl FnMut(&mut Vcpu, usize)) {
    for slot in &SLOTS {
        slot.vcpu
            .lock()
            .unwrap()
            .iter_mut()
            .for_each(|vcpu| action(vcpu, slot.begun.load(Relaxed)));
    }
}

extern "C" fn translated(_: u64, handle: Handle) {
    // SAFETY: the handle is that of this callback.
    unsafe { callbacks::watch(handle, enters, begins) }
}

extern "C" fn enters(number: c_uint, block: *mut c_void) {
    let Some(slot) = SLOTS.get(number as usize) else { fail("there are more than 64 vCPUs") };
    let mut vcpu = slot.vcpu.lock().unwrap();
    let vcpu = vcpu.get_or_insert_with(|| Vcpu::new(number, TRUTH.get()));
    // SAFETY: this is a block from `watch`, which is never freed.
    vcpu.enter(unsafe { &*block.cast::<Block>() }, slot.begun.load(Relaxed));
    slot.begun.store(0, Relaxed);
}

extern "C" fn begins(number: c_uint, index: *mut c_void) {
    SLOTS[number as usize].begun.store(index.addr(), Relaxed);
}

fn notice(notice: Notice) {
    let current = Cpu::current();
    each_vcpu(|vcpu, begun| {
        if Some(vcpu.identity()) == current {
            vcpu.notice(notice, begun);
        }
    });
}

extern "C" fn resets(_: *mut c_void) {
    each_vcpu(|vcpu, _| vcpu.reset());
}

extern "C" fn qemu_exits(_: u64, _: *mut c_void) {
    each_vcpu(|vcpu, _| vcpu.finish());
}
