//! Links `crash` at 64 MiB. Like a kernel, it then lies where the next boot's firmware does not.

fn main() {
    println!("cargo::rustc-link-arg-bin=crash=/base:0x4000000");
    println!("cargo::rustc-link-arg-bin=crash=/fixed");
    println!("cargo::rerun-if-changed=build.rs");
}
