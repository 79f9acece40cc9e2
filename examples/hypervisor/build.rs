//! Links each program at its own fixed address. The guest becomes a flat image.

fn main() {
    let folder = env!("CARGO_MANIFEST_DIR");
    for program in ["monitor", "guest"] {
        println!("cargo::rustc-link-arg-bin={program}=-T{folder}/{program}.ld");
        println!("cargo::rerun-if-changed={program}.ld");
    }
    println!("cargo::rustc-link-arg-bins=--no-pie");
    println!("cargo::rustc-link-arg-bin=monitor=-Tdefmt.x");
    println!("cargo::rustc-link-arg-bin=guest=--oformat=binary");
}
