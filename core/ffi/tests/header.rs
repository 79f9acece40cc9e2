//! `include/ptrail.h` is what cbindgen makes of the sources. `PTRAIL_UPDATE=1` writes it anew.

use std::{env, fs};

/// The library, and the core's files with the types that cross the boundary as they are.
const SOURCES: [&str; 11] = [
    "src/lib.rs",
    "../src/buffer/bts/area.rs",
    "../src/collect/config.rs",
    "../src/collect/processor.rs",
    "../src/collect/record.rs",
    "../src/collect/ring.rs",
    "../src/cpu/capabilities.rs",
    "../src/cpu/model.rs",
    "../src/cpu/state.rs",
    "../src/view/coverage/counters.rs",
    "../src/x86/class.rs",
];

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut header = Vec::new();
    SOURCES
        .iter()
        .fold(builder, cbindgen::Builder::with_src)
        .generate()
        .unwrap()
        .write(&mut header);
    if env::var_os("PTRAIL_UPDATE").is_some() {
        fs::write("include/ptrail.h", &header).unwrap();
    }
    let current = fs::read("include/ptrail.h").unwrap() == header;
    assert!(current, "ptrail.h is stale. Run: PTRAIL_UPDATE=1 cargo test -p ptrail-ffi");
}
