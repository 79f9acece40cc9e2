//! Writes the first inputs of every target into `FOLDER/TARGET/`, from the project's own generator
//! and writers. The folder is `fuzz/corpus` unless an argument names another.

mod dumps;
mod files;
mod machines;
mod perf;
mod scenes;

use std::path::{Path, PathBuf};
use std::{env, fs};

use fastrand::Rng;

/// Makes the input of this number.
type Maker = fn(u64) -> Vec<u8>;

const TARGETS: &[(&str, u64, Maker)] = &[
    ("bts", 12, machines::bts),
    ("bundle", 6, files::bundle),
    ("c_library", 48, scenes::any),
    ("cache", 48, scenes::any),
    ("capture", 32, files::capture),
    ("console", 24, files::console),
    ("drop_in", 48, scenes::pt),
    ("dump", 16, dumps::any),
    ("export", 48, scenes::any),
    ("flow", 48, scenes::any),
    ("libipt", 48, scenes::pt),
    ("packets", 48, scenes::packets),
    ("perf", 36, perf::any),
    ("remote", 20, files::remote),
    ("topa", 24, machines::topa),
    ("views", 48, scenes::any),
];

fn main() -> std::io::Result<()> {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let corpus = env::args_os().nth(1).map_or_else(default, PathBuf::from);
    for &(target, count, make) in TARGETS {
        let folder = corpus.join(target);
        fs::create_dir_all(&folder)?;
        for seed in 0..count {
            fs::write(folder.join(format!("seed-{seed}")), make(seed))?;
        }
    }
    Ok(())
}

/// Bytes for a target's choices.
fn choices(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 100];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
