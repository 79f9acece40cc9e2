//! Finding the binaries, and refusing the wrong ones.

use super::*;

const RIGHT: &str = "7000 7002";

/// The shared objects `right` and `wrong`, and the build id of the first.
fn builds() -> (Desk, Vec<u8>) {
    let desk = desk();
    let source = |code| format!(".type function, @function\nfunction: {code}\n.size function, 4\n");
    let flags = "-shared -Wl,-z,separate-code,-Ttext=0x1000";
    build(&desk, "wrong", &source(".fill 4, 1, 0x90"), flags);
    let id = build(&desk, "right", &source(".fill 2, 2, 0x9066"), flags);
    (desk, id)
}

/// Two processes run the code of the file that had `path` and the build `id`.
fn save(desk: &Desk, path: &str, id: &[u8], in_mmap: bool) {
    let mapped = Mapped { address: 0x7000, size: 0x1000, file_offset: 0x1000, path };
    let record = Record::Mmap2 { mapped, build_id: if in_mmap { id } else { &[] } };
    let mut file = File::new(USER, TIMED).with(at(1, 0), record).with(at(2, 0), record);
    if !in_mmap {
        file.0.add_build_id(path, id, false);
    }
    file.thread(1, &visits(&[(10, 0x7000)])).thread(2, &psb(20)).save(desk);
}

#[test]
fn a_binary_is_found_at_its_path_under_symfs_and_by_elf() {
    let (desk, id) = builds();
    save(&desk, desk.path().join("right").to_str().unwrap(), &id, false);
    assert!(desk.run("insns p").clean().contains("function+0x2"));
    save(&desk, "/opt/lib.so", &id, true);
    copy(&desk, "right", "root/opt/lib.so");
    for flag in ["--symfs root", "--elf right"] {
        assert_eq!(flow(&desk, &format!("p {flag}")), RIGHT);
        assert!(desk.run(&format!("insns p {flag}")).clean().contains("function+0x2"));
    }
    desk.run("insns p --symfs nowhere").assert_fails(1, "nowhere: no such directory");
}

#[test]
fn a_binary_is_found_in_the_build_id_cache() {
    let (desk, id) = builds();
    save(&desk, "wrong", &id, false);
    copy(&desk, "right", &cached("home/.debug", &id, "elf"));
    assert_eq!(flow(&desk, "p --buildid-dir home/.debug"), RIGHT);
    assert_eq!(flow(&desk, "p --symfs home"), RIGHT);
    let mut at_home = desk.command("insns p --format json");
    assert_eq!(
        items(&at_home.env("HOME", desk.path().join("home")).output().unwrap().into()),
        RIGHT
    );
}

#[test]
fn another_build_is_never_decoded() {
    let (desk, id) = builds();
    copy(&desk, "wrong", &cached("cache", &id, "elf"));
    // `ones` has no build id at all.
    for (path, in_mmap) in [("wrong", false), ("wrong", true), ("ones", false)] {
        save(&desk, path, &id, in_mmap);
        assert_eq!(flow(&desk, "p --buildid-dir cache"), "missing_code");
        let note = format!("no code for {path}; the file here has another build id; supply it");
        desk.run("insns p").assert_fails(1, &note);
    }
    save(&desk, "/opt/wrong", &id, false);
    desk.run("insns p --elf wrong").assert_fails(1, "its build id is not that of /opt/wrong");
}

#[test]
fn a_missing_binary_is_listed_once_with_its_flag() {
    let (desk, id) = builds();
    save(&desk, "/opt/\x1b.so", &id, false);
    let run = desk.run("insns p");
    let notes: Vec<_> = run.stderr.lines().filter(|line| line.contains("/opt/")).collect();
    let note = "ptrail: no code for /opt/\\u{1b}.so; supply it with --symfs DIR or --elf FILE";
    assert_eq!(notes, [note]);
}

#[test]
fn the_vdso_comes_from_the_cache() {
    let (desk, id) = builds();
    copy(&desk, "right", &cached("cache", &id, "vdso"));
    for (name, base) in [("[vdso]", 0x7fff_0000_0000), ("[vdso32]", 0xf700_0000)] {
        let mapped = Mapped { address: base, size: 0x2000, file_offset: base, path: "[vdso]" };
        let mut file = File::new(USER, TIMED).with(at(1, 0), Record::Mmap(mapped));
        file.0.add_build_id(name, &id, false);
        file.thread(1, &visits(&[(10, base + 0x1000)])).save(&desk);
        let expected = format!("{:x} {:x}", base + 0x1000, base + 0x1002);
        assert_eq!(flow(&desk, "p --buildid-dir cache"), expected);
        assert_eq!(flow(&desk, "p --elf right"), expected);
        assert!(desk.run("insns p --buildid-dir cache").clean().contains("function+0x2"));
        desk.run("insns p").assert_fails(1, "no code for [vdso]; supply it with --buildid-dir");
    }
}

#[test]
#[cfg(unix)]
fn only_regular_files_are_opened() {
    let desk = desk();
    assert!(Command::new("mkfifo").arg(desk.path().join("fifo")).status().unwrap().success());
    std::os::unix::fs::symlink("fifo", desk.path().join("link")).unwrap();
    fs::create_dir(desk.path().join("root")).unwrap();
    for (path, flags) in
        [("fifo", ""), ("link", ""), ("root", ""), ("-", ""), ("../ones", "--symfs root")]
    {
        File::of(path).thread(1, &visits(&[(10, 0x1000)])).save(&desk);
        let code = fs::File::open(desk.path().join("ones")).unwrap();
        let run = desk.command(&format!("insns p {flags}")).stdin(code).output().unwrap();
        Run::from(run).assert_fails(1, &format!("no code for {path};"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_path_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let desk = desk();
    desk.write(std::ffi::OsStr::from_bytes(b"caf\xe9"), [0x66, 0x90].repeat(2));
    let mut bytes = File::of("cafe").thread(1, &visits(&[(10, 0x1000)])).bytes();
    let name = memchr::memmem::find(&bytes, b"cafe").unwrap();
    bytes[name + 3] = 0xe9;
    desk.write("p", bytes);
    assert_eq!(flow(&desk, "p"), "1000 1002");
}
