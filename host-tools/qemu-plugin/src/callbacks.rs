//! The entry point, and what QEMU calls after it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::arguments::Arguments;
use crate::observe::Block;
use crate::qemu::api::*;
use crate::qemu::log;
use crate::session::{self, Session, Target};

static SESSION: OnceLock<Session> = OnceLock::new();

/// The version of the plugin API that this is written for.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals, reason = "QEMU looks for this name")]
static qemu_plugin_version: c_int = 1;

/// QEMU calls this once, before it runs anything.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    info: &Info,
    count: c_int,
    words: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU passes `count` strings and the name of its target.
    let (words, target) = unsafe {
        let words = (0..count as usize).map(|index| CStr::from_ptr(*words.add(index)));
        (words.map(|word| OsStr::from_bytes(word.to_bytes())), CStr::from_ptr(info.target_name))
    };
    #[cfg(feature = "emulated-pt")]
    if words.clone().any(|word| word == crate::emulate::SWITCH) && target == c"x86_64" {
        // SAFETY: QEMU is loading the plugin, and only its system emulator can load this build.
        let installed = unsafe { crate::emulate::install(id, words) };
        return installed.inspect_err(|error| session::report(error)).is_err().into();
    }
    let installed = Target::new(&target.to_string_lossy(), info.system_emulation)
        // SAFETY: QEMU is loading the plugin.
        .and_then(|target| unsafe { install(id, target, Arguments::parse(words)?) });
    installed.inspect_err(|error| session::report(error)).is_err().into()
}

/// # Safety
///
/// QEMU must be loading the plugin.
unsafe fn install(id: u64, target: Target, arguments: Arguments) -> Result<(), String> {
    SESSION.set(Session::new(target, arguments)?).map_err(|_| "it is loaded twice")?;
    // SAFETY: this is the time to listen and to register, and the callbacks have QEMU's types.
    unsafe {
        log::listen(target.system, |notice| session().notice(notice))?;
        qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
        qemu_plugin_register_vcpu_syscall_cb(id, calls_system);
        qemu_plugin_register_vcpu_exit_cb(id, vcpu_exits);
        qemu_plugin_register_atexit_cb(id, qemu_exits, ptr::null_mut());
        libc::pthread_atfork(None, None, Some(forked));
    }
    Ok(())
}

#[inline]
fn session() -> &'static Session {
    SESSION.get().expect("the session comes before the callbacks")
}

extern "C" fn translated(_: u64, handle: Handle) {
    // SAFETY: the handle is that of this callback.
    unsafe { watch(handle, enters, begins) }
}

/// Has `enters` called with the [`Block`], and `begins` with the index of each later instruction.
///
/// # Safety
///
/// QEMU must be translating the block `handle`.
pub unsafe fn watch(handle: Handle, enters: Executes, begins: Executes) {
    // SAFETY: the handles and their bytes last until this returns.
    unsafe {
        let instructions =
            (0..qemu_plugin_tb_n_insns(handle)).map(|index| qemu_plugin_tb_get_insn(handle, index));
        let bytes =
            instructions.clone().map(|instruction| match qemu_plugin_insn_size(instruction) {
                0 => &[][..],
                size => slice::from_raw_parts(qemu_plugin_insn_data(instruction), size),
            });
        // QEMU does not say when it drops a block, so this one is kept for good.
        let block = Box::into_raw(Box::new(Block::new(qemu_plugin_tb_vaddr(handle), bytes)));
        qemu_plugin_register_vcpu_tb_exec_cb(handle, enters, NO_REGISTERS, block.cast());
        for (index, instruction) in instructions.enumerate().skip(1) {
            let index = ptr::without_provenance_mut(index);
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, begins, NO_REGISTERS, index);
        }
    }
}

extern "C" fn enters(vcpu: c_uint, block: *mut c_void) {
    // SAFETY: this is a block from `translated`, which is never freed.
    session().enter(vcpu, unsafe { &*block.cast::<Block>() });
}

extern "C" fn begins(vcpu: c_uint, index: *mut c_void) {
    session::begin(vcpu, index.addr());
}

extern "C" fn calls_system(_: u64, vcpu: c_uint, number: i64) {
    session().system_call(vcpu, number);
}

extern "C" fn vcpu_exits(_: u64, vcpu: c_uint) {
    session().retire(vcpu);
}

extern "C" fn qemu_exits(_: u64, _: *mut c_void) {
    session().exit();
}

extern "C" fn forked() {
    session().abandon();
}
