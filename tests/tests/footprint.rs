//! The `footprint` tool gives the right figures for small programs, and each of its rules can fail.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::process::Command;

/// Links these functions, each a name and its instructions, and gives the verdict and the report.
fn inspect(functions: &[(&str, &str)], options: &[&str]) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("program.s"), folder.path().join("program"));
    let mut text = String::from(".intel_syntax noprefix\n.globl _start\n");
    for (name, body) in functions {
        text += &format!(".type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n");
    }
    std::fs::write(&source, text).unwrap();
    let flags = ["-nostdlib", "-static", "-Wl,--build-id=none", "-o"];
    assert!(Command::new("cc").args(flags).args([&program, &source]).status().unwrap().success());
    let tool = env!("CARGO_BIN_EXE_footprint");
    let output = Command::new(tool).arg(&program).args(options).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn assert_fails(functions: &[(&str, &str)], options: &[&str], finding: &str) {
    let (passed, report) = inspect(functions, options);
    assert!(!passed && report.contains(finding), "{report}");
}

#[track_caller]
fn assert_figure(functions: &[(&str, &str)], option: &str, bytes: u64) {
    let (passed, report) = inspect(functions, &[option, &bytes.to_string()]);
    assert!(passed, "{report}");
    assert_fails(functions, &[option, &(bytes - 1).to_string()], &format!(": {bytes} bytes"));
}

#[test]
fn size_counts_code_and_constants() {
    let start = "ret; .section .rodata; .zero 100; .bss; .zero 50; .text";
    assert_figure(&[("_start", start)], "--max-size", 101);
}

#[test]
fn stack_is_the_deepest_chain() {
    let leaf = ("leaf", "sub rsp, 200; add rsp, 200; ret");
    let cases = [
        ("ret", 8),
        ("mov [rsp - 24], rax; ret", 32),
        ("push rbx; call leaf; call leaf; pop rbx; ret", 224),
        ("push rbx; pop rbx; jmp leaf", 208),
        ("jz 1f; sub rsp, 64; call leaf; add rsp, 64; 1: jmp leaf", 280),
        ("push rbp; mov rbp, rsp; and rsp, -64; mov rsp, rbp; pop rbp; ret", 72),
        ("push rbx; call rdi; pop rbx; ret", 24),
        ("lea rax, [rip + leaf]; call rax; ret", 216),
        ("mov eax, offset leaf; jmp rax", 208),
        ("call [rdi]; ret; .section .rodata; .quad leaf; .text", 216),
        ("push rbx; jmp [rdi]; pop rbx; ret; call leaf; pop rbx; ret", 224),
    ];
    for (start, bytes) in cases {
        assert_figure(&[("_start", start), leaf], "--max-stack", bytes);
    }
}

#[test]
fn a_stack_with_no_bound_fails() {
    let cases = [
        ("call _start; ret", "recursion: _start -> _start"),
        ("call other; ret", "recursion: _start -> other -> _start"),
        ("lea rax, [rip + other]; call rax; ret", "recursion"),
        ("sub rsp, rdi; ret", "unknown amount"),
        ("1: push rax; jnz 1b; ret", "keeps growing"),
        ("call other + 1; ret", "no function starts"),
    ];
    for (start, finding) in cases {
        assert_fails(&[("_start", start), ("other", "nop; call _start; ret")], &[], finding);
    }
}

#[test]
fn simd_and_x87_fail() {
    for code in ["xorps xmm0, xmm0", "fld1", "emms", "vzeroupper", "kmovw k1, eax", "ldmxcsr [rax]"]
    {
        assert_fails(&[("_start", &format!("{code}; ret"))], &[], "FAILED: SIMD or x87");
    }
    assert!(inspect(&[("_start", "pause; lfence; prefetcht0 [rax]; ret")], &[]).0);
}

#[test]
fn allocators_and_panics_fail() {
    for (name, finding) in [
        ("malloc", "FAILED: an allocator"),
        ("__rust_alloc", "FAILED: an allocator"),
        ("rust_begin_unwind", "FAILED: a panic path"),
        ("_ZN4core9panicking9panic_fmtE", "calls core::panicking::panic_fmt"),
    ] {
        assert_fails(&[("_start", &format!("call {name}; ret")), (name, "ret")], &[], finding);
    }
}
