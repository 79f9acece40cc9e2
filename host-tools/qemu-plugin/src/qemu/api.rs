//! The part of version 1 of the plugin API that is used here.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// The start of `qemu_info_t`.
#[repr(C)]
pub struct Info {
    pub target_name: *const c_char,
    _versions: [c_int; 2],
    pub system_emulation: bool,
}

/// A translation block, or one of its instructions. It lasts until the callback returns.
pub type Handle = *mut c_void;

/// `QEMU_PLUGIN_CB_NO_REGS`.
pub const NO_REGISTERS: c_int = 0;

pub type Executes = extern "C" fn(vcpu: c_uint, data: *mut c_void);
type Calls = extern "C" fn(id: u64, vcpu: c_uint, number: i64);

unsafe extern "C" {
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: extern "C" fn(u64, Handle));
    pub fn qemu_plugin_register_vcpu_exit_cb(id: u64, callback: extern "C" fn(u64, c_uint));
    /// QEMU also passes the call's eight arguments, which the C convention lets a callee ignore.
    pub fn qemu_plugin_register_vcpu_syscall_cb(id: u64, callback: Calls);
    pub fn qemu_plugin_register_atexit_cb(
        id: u64,
        callback: extern "C" fn(u64, *mut c_void),
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Handle,
        callback: Executes,
        flags: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: Executes,
        flags: c_int,
        data: *mut c_void,
    );

    pub fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    pub fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    pub fn qemu_plugin_insn_data(instruction: Handle) -> *const u8;
    pub fn qemu_plugin_insn_size(instruction: Handle) -> usize;
}
