//! Small files that ask for much, under the caps on memory and time.

use super::*;

#[test]
fn a_cpu_has_few_buffers() {
    let (desk, bytes) = (desk(), &psb(1));
    let buffer = |file: File, queue| {
        file.with(at(1, 0), Record::Trace { queue, offset: 0, reference: 1, bytes })
    };
    (0..17).fold(File::of("ones"), buffer).save(&desk);
    desk.run_capped("info p").assert_fails(1, "core 0 has more than 16 buffers");
}

#[test]
fn children_inherit_only_so_many_mappings() {
    let desk = desk();
    let file =
        (0..2048).fold(File::of("ones"), |file, n| file.with(at(1, 0), mmap("ones", n << 16)));
    let file =
        (2..2050).fold(file, |file, pid| file.with(at(pid, 1), Record::Fork { parent: (1, 1) }));
    file.thread(1, &psb(1)).save(&desk);
    desk.run_capped("info p").assert_fails(1, "its processes inherit over 4194304 mappings");
}

#[test]
fn a_path_that_no_kernel_gives_is_damage() {
    let desk = desk();
    // The fields of an `MMAP`, its path, and room for the rest.
    let body = &[&[1; 32][..], &[b'a'; 4104], &[0; 64]].concat();
    File::of("ones")
        .with(at(1, 0), Record::Other { kind: 1, misc: 2, body })
        .thread(1, &psb(1))
        .save(&desk);
    assert!(desk.run_capped("info p").clean().contains("left out damaged records: 1"));
}

#[test]
fn a_binary_is_read_once_however_its_path_is_spelled() {
    let desk = desk();
    let source: String = (0..20_000).map(|n| format!("f{n}: nop\n")).collect();
    build(&desk, "library", &source, "-shared");
    let file = (0..1000).fold(File::of("ones"), |file, n: u64| {
        let path: String = (0..10).map(|bit| ["a/../", "b/../"][(n >> bit & 1) as usize]).collect();
        file.with(at(1, 0), mmap(&(path + "library"), (n + 1) << 20))
    });
    ["a", "b"].into_iter().for_each(|name| fs::create_dir(desk.path().join(name)).unwrap());
    file.thread(1, &visits(&[(10, 0x1000)])).save(&desk);
    desk.run_capped("stats p").clean();
}
