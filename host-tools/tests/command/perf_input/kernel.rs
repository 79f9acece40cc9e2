//! The kernel's code and symbols.

use super::*;
use crate::saved;

/// Where the kernel was linked, and where it and a module ran.
const LINKED: u64 = 0xffff_ffff_8100_0000;
const TEXT: u64 = LINKED + 0x1e00_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;

const SOURCE: &str = "
    .globl _text, __switch_to
_text:       .fill 8, 2, 0x9066
    .type __switch_to, @function
__switch_to: .fill 8, 2, 0x9066
    .size __switch_to, 16
";

const KERNEL_ONLY: Attribute = Attribute { exclude_user: true, exclude_kernel: false, ..USER };

fn link(desk: &Desk, name: &str, source: &str, text: u64) -> Vec<u8> {
    let flags = format!("-static -Wl,-e0,-Ttext={text:#x},-Ttext-segment={:#x}", text - 0x1000);
    build(desk, name, source, &flags)
}

fn kallsyms(text: u64) -> String {
    let (switch, end) = (text + 16, text + 32);
    format!("{text:x} T startup\n{text:x} T _text\n{switch:x} T __switch_to\n{end:x} T _etext\n")
}

fn file(attribute: Attribute, switches: u64, id: &[u8]) -> File {
    let path = "[kernel.kallsyms]_text";
    let text = Record::Mmap(Mapped { address: TEXT, size: 0x1000, file_offset: TEXT, path });
    let mut file = File::new(attribute, TraceInfo { switches, per_cpu: true, ..TIMED })
        .with(Origin::NOBODY, text)
        .with(at(1, 0), mmap("/user", 0x1000))
        .with(at(1, 1), Record::TraceStart);
    file.0.add_build_id("[kernel.kallsyms]", id, true);
    file
}

/// Saves `file` as the directory `d`, with a copy of the kernel as it ran.
fn save_with_kcore(desk: &Desk, file: &File) {
    link(desk, "d/kcore_dir/kcore", SOURCE, TEXT);
    desk.write("d/kcore_dir/kallsyms", kallsyms(TEXT));
    desk.write("d/data", file.bytes());
}

fn addresses(base: u64, offsets: &[u64]) -> String {
    offsets.iter().map(|offset| format!("{:x}", base + offset)).collect::<Vec<_>>().join(" ")
}

#[test]
fn kcore_has_the_code_and_kallsyms_the_names() {
    let desk = desk();
    save_with_kcore(&desk, &file(KERNEL_ONLY, 0, &[1; 20]).cpu(0, &visits(&[(10, TEXT + 16)])));
    assert_eq!(flow(&desk, "d"), addresses(TEXT, &[16, 18]));
    // Nothing is missing, since user code was not traced.
    assert!(desk.run("insns d").clean().contains("__switch_to+0x2"));

    copy(&desk, "d/data", "p");
    let place = format!("cache/[kernel.kcore]/{}/2024010112000000", "01".repeat(20));
    for name in ["kcore", "kallsyms"] {
        copy(&desk, &format!("d/kcore_dir/{name}"), &format!("{place}/{name}"));
    }
    assert_eq!(flow(&desk, "p --buildid-dir cache"), addresses(TEXT, &[16, 18]));

    // A copy with a module or the kernel elsewhere is of another boot.
    let file = file(KERNEL_ONLY, 0, &[1; 20]).with(Origin::NOBODY, mmap("/m.ko", MODULE));
    file.cpu(0, &visits(&[(10, TEXT + 16)])).save(&desk);
    assert_eq!(flow(&desk, "p --buildid-dir cache"), "missing_code");
    desk.write(format!("{place}/modules"), format!("m 64 0 - Live {MODULE:#x}\n"));
    assert_eq!(flow(&desk, "p --buildid-dir cache"), addresses(TEXT, &[16, 18]));
    for (name, clean) in
        [("modules", format!("m 64 0 - Live {MODULE:#x}\n")), ("kallsyms", kallsyms(TEXT))]
    {
        for (form, bytes) in saved::forms(&saved::upper_hex(&clean)) {
            desk.write(format!("{place}/{name}"), bytes);
            let listing = desk.run("insns p --buildid-dir cache").stdout;
            assert!(listing.contains("__switch_to+0x2"), "{name}: {form}");
        }
    }
    desk.write(format!("{place}/kallsyms"), kallsyms(LINKED));
    assert_eq!(flow(&desk, "p --buildid-dir cache"), "missing_code");
}

#[test]
fn vmlinux_is_moved_to_where_the_kernel_ran() {
    let desk = desk();
    let id = link(&desk, "vmlinux", SOURCE, LINKED);
    file(KERNEL_ONLY, 0, &id).cpu(0, &visits(&[(10, TEXT + 16)])).save(&desk);
    desk.run("insns p").assert_fails(1, "no code for [kernel.kallsyms]; supply it with --vmlinux");
    copy(&desk, "vmlinux", &cached("cache", &id, "elf"));
    for flag in ["--vmlinux vmlinux", "--buildid-dir cache", "--elf vmlinux"] {
        assert_eq!(flow(&desk, &format!("p {flag}")), addresses(TEXT, &[16, 18]), "{flag}");
        assert!(desk.run(&format!("insns p {flag}")).stdout.contains("__switch_to+0x2"));
    }
    desk.run("insns p --vmlinux vmlinux").assert_fails(0, "patches its code at boot");
    link(&desk, "other", &SOURCE.replace("0x9066", "0x9090"), LINKED);
    desk.run("insns p --vmlinux other").assert_fails(1, "not that of the kernel that ran");
}

#[test]
fn a_user_only_trace_needs_no_kernel() {
    let desk = desk();
    let file = file(USER, 3, &[1; 20]).with(at(1, 0), mmap("twos", 0x1000));
    assert_eq!(file.cpu(0, &visits(&[(10, 0x1000)])).flow(&desk), "1000 1002");
    desk.run("insns p").clean();
}

#[test]
fn switches_are_exact_under_the_conditions_of_perf() {
    let desk = desk();
    // The list is of another boot.
    desk.write("kallsyms", kallsyms(LINKED));
    copy(&desk, "kallsyms", &cached("cache", &[1; 20], "kallsyms"));
    let is_exact = |file: File, flags: &str| {
        file.save(&desk);
        let exact = format!("exact at __switch_to, {:#x}", TEXT + 16);
        desk.run(&format!("info p {flags}")).clean().contains(&exact)
    };
    let on_cpu = |attribute, switches| file(attribute, switches, &[1; 20]).cpu(0, &psb(9));
    let given = "--kallsyms kallsyms";
    assert!(is_exact(on_cpu(KERNEL_ONLY, 3), given));
    assert!(is_exact(on_cpu(KERNEL_ONLY, 1), "--buildid-dir cache"));
    assert!(!is_exact(on_cpu(KERNEL_ONLY, 3), ""));
    assert!(!is_exact(on_cpu(KERNEL_ONLY, 2), given));
    assert!(!is_exact(on_cpu(USER, 3), given));
    assert!(!is_exact(on_cpu(Attribute { config: 0, ..KERNEL_ONLY }, 3), given));
    assert!(!is_exact(file(KERNEL_ONLY, 3, &[1; 20]).thread(1, &psb(9)), given));
}

#[test]
fn a_module_is_relocated_and_a_branch_to_an_unknown_place_is_a_gap() {
    let desk = desk();
    let source = "
        .globl entry, inner
    entry: jmp inner@PLT
        .fill 11, 1, 0xcc
    inner: jmp __switch_to
        .fill 11, 1, 0xcc
        nop
        jmp unknown
        nop
    ";
    let path = "/lib/modules/m.ko";
    let (kernel, module) = (
        link(&desk, "vmlinux", SOURCE, LINKED),
        build(&desk, "root/lib/modules/m.ko", source, "-r"),
    );
    let trace = [psb(10), run(MODULE, TEXT + 18), run(MODULE + 32, MODULE + 39)].concat();
    let save = |id: &[u8]| {
        let mut file = file(KERNEL_ONLY, 0, &kernel).with(Origin::NOBODY, mmap(path, MODULE));
        file.0.add_build_id(path, id, true);
        file.cpu(0, &trace).save(&desk);
    };
    save(&module);
    let flags = "p --vmlinux vmlinux --symfs root";
    let parts = [addresses(MODULE, &[0, 16]), addresses(TEXT, &[16]), addresses(MODULE, &[32])];
    assert_eq!(flow(&desk, flags), parts.join(" ") + " missing_code");
    assert!(desk.run(&format!("insns {flags}")).stdout.contains("<inner>"));
    save(&[2; 20]);
    assert_eq!(flow(&desk, flags), "missing_code missing_code");
    desk.run(&format!("insns {flags}")).assert_fails(1, "no code for the kernel modules m.ko;");
}

#[test]
fn a_poke_changes_the_code_from_its_time_on() {
    let desk = desk();
    let (twos, ones, fours) = ([0x66, 0x90, 0x66, 0x90], [0x90; 4], [0x0f, 0x1f, 0x40, 0x00]);
    // The copy of the kernel is from between the two.
    let file = file(KERNEL_ONLY, 0, &[1; 20])
        .with(at(1, 15), Record::TextPoke { address: TEXT, old: &fours, new: &twos })
        .with(at(1, 25), Record::TextPoke { address: TEXT, old: &twos, new: &ones });
    save_with_kcore(&desk, &file.cpu(0, &visits(&[(10, TEXT), (20, TEXT), (30, TEXT)])));
    assert_eq!(flow(&desk, "d"), addresses(TEXT, &[0, 0, 2, 0, 1, 2, 3]));
}

#[test]
fn code_that_the_kernel_makes_has_its_name_and_its_time() {
    let desk = desk();
    let symbol = |address, name| Record::KernelSymbol { address, size: 8, name, removed: false };
    let code = [0x0f, 0x1f, 0x40, 0x00];
    let file = file(KERNEL_ONLY, 0, &[1; 20])
        .with(at(1, 14), symbol(MODULE, "trampoline"))
        .with(at(1, 15), Record::TextPoke { address: MODULE, old: &[], new: &code })
        .with(at(1, 25), Record::TextPoke { address: MODULE, old: &code, new: &[] })
        // kcore has whatever was there before this program.
        .with(at(1, 45), symbol(TEXT + 24, "bpf_prog"));
    let trace = visits(&[(20, MODULE), (30, MODULE), (40, TEXT + 24), (50, TEXT + 24)]);
    save_with_kcore(&desk, &file.cpu(0, &trace));
    let (made, old) = (addresses(MODULE, &[0]), addresses(TEXT, &[24, 26]));
    assert_eq!(flow(&desk, "d"), format!("{made} missing_code {old} missing_code"));
    let text = desk.run("insns d").stdout;
    assert!(text.contains("trampoline") && text.contains("__switch_to+0x8"), "{text}");
}
