//! Lays out the first stream of a capture as the corpus does, for the benchmarks.
//!
//! Usage: `unpack CAPTURE FOLDER`. Of code that changed, the last version is kept.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ptrail::flow::{Decoder, Item, arena_size};
use ptrail::image::{Section, Sections};
use ptrail_capture::Loaded;
use serde_json::json;

/// Code this close together becomes one section, as it would be in a file.
const NEAR: u64 = 1 << 20;

fn main() -> Result<()> {
    let [_, path, folder] = &std::env::args_os().map(PathBuf::from).collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: unpack CAPTURE FOLDER");
    };
    let file = fs::read(path)?;
    let mut capture = Loaded::read(&file).ok().context("not a capture")?.capture;
    let traced = capture.streams.first().context("no stream")?;
    let config = traced.stream.settings.config();
    let held = traced.trace.iter().filter_map(|(_, bytes)| bytes.ok());
    let trace = held.collect::<Vec<_>>().concat();
    let psb = trace.windows(16).position(|bytes| bytes == [0x02, 0x82].repeat(8));
    let trace = &trace[psb.context("no PSB")?..];

    capture.code.sort_by_key(|code| code.from);
    let bytes =
        capture.code.iter().flat_map(|code| (code.address..).zip(code.bytes.iter().copied()));
    let mut runs: Vec<(u64, Vec<u8>)> = vec![];
    for (address, byte) in BTreeMap::from_iter(bytes) {
        match runs.last_mut() {
            Some((start, bytes)) if address - *start < bytes.len() as u64 + NEAR => {
                bytes.resize((address - *start) as usize, 0);
                bytes.push(byte);
            }
            _ => runs.push((address, vec![byte])),
        }
    }

    let sections: Vec<_> = runs.iter().map(|(start, bytes)| Section::new(*start, bytes)).collect();
    let (mut arena, mut instructions) = (Box::new_uninit_slice(arena_size(1 << 18)), 0);
    for item in Decoder::init(&mut arena, &config, trace, Sections::new(&sections))? {
        ensure!(
            !matches!(item, Item::Gap(_)),
            "the last version of the code does not fit: {item:x?}"
        );
        if let Item::Block(block) = item {
            instructions += if block.inferred { 0 } else { u64::from(block.count) };
        }
    }

    let (mut code, mut mappings) = (vec![], vec![]);
    for (start, bytes) in &runs {
        mappings.push(
            json!({ "address": format!("{start:#x}"), "offset": code.len(), "size": bytes.len() }),
        );
        code.extend(bytes);
    }
    let clock = config.events.clock;
    let description = json!({
        "sections": mappings,
        "instructions": instructions,
        "return_compression": config.return_compression,
        "clock": {
            "mtc_freq": clock.mtc_frequency,
            "cpuid_0x15_eax": clock.tsc_denominator,
            "cpuid_0x15_ebx": clock.tsc_numerator,
            "nom_freq": clock.nominal_ratio,
        },
    });
    fs::create_dir_all(folder)?;
    fs::write(folder.join("trace.pt"), trace)?;
    fs::write(folder.join("code.bin"), code)?;
    Ok(fs::write(folder.join("capture.json"), description.to_string())?)
}
