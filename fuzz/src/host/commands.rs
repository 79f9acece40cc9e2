//! The commands, run on a file that the fuzzer made.

use std::io;
use std::path::Path;

use clap::Parser;
use ptrail_tools::command::Command;
use ptrail_tools::files::Files;
use ptrail_tools::input::lldb::description::Description;
use ptrail_tools::input::{self, PerfFlags};
use ptrail_tools::output::Output;
use ptrail_tools::serve::{Process, talk};

use super::{Folder, samples};
use crate::Choices;

/// These use only what the input's reader has opened.
const CLOSED: &[&str] = &[
    "info",
    "insns",
    "insns --format json --timestamps",
    "branches --timestamps",
    "stats",
    "packets --timestamps",
    "export --to ptrail -o -",
    "export --to console --limit 2000 -o -",
];

/// These also open the binaries that the input names by build id, and follow links to debug files.
const INQUISITIVE: &[&str] = &[
    "tail",
    "tail --merge --unit instructions",
    "calls",
    "calls --stack",
    "script --itrace=bcrxwpe",
    "script --itrace=i3ig",
    "export --to perfetto -o -",
    "export --to flamegraph -o -",
    "export --to lldb -o OUT",
    "export --to perf -o OUT",
];

/// Reads `file`, and runs some command on it. It may fail, but neither panic nor hang.
///
/// `file` must lie in a temporary folder, and no file outside that is opened.
pub fn run_a_command(file: &Path, choices: &mut Choices) {
    let (folder, bytes) = (file.parent().unwrap(), std::fs::read(file).unwrap());
    if Description::parse(&bytes).is_ok_and(|bundle| !stays_inside(&bundle)) {
        return;
    }
    let is_perf = input::perf::is_perf_data(&bytes);
    let (out, cache, mut flags) = (folder.join("out"), folder.join(".debug"), PerfFlags::default());
    if is_perf {
        _ = std::fs::create_dir(&cache);
        (flags.symfs, flags.buildid_dir) = (Some(folder.into()), Some(cache.clone()));
    }
    let Ok(recording) = input::read(file, None, &flags, &mut Files::default()) else { return };
    let names_nothing = recording.binaries.is_empty()
        && recording.image.modules.iter().all(|module| module.build_id.is_empty());

    let words = match choices.up_to(7) {
        0..4 if names_nothing => choices.pick(INQUISITIVE),
        6 if !is_perf => "verify",
        7 => {
            let Ok(process) = Process::new(&recording, Vec::new()) else { return };
            let requests = samples::frames(choices.pick(samples::TALKS).as_bytes());
            return talk(&process, &requests[..], io::sink()).unwrap();
        }
        _ => choices.pick(CLOSED),
    };
    let word = |word| if word == "OUT" { &*out } else { Path::new(word) };
    let mut arguments: Vec<_> = ["ptrail"].into_iter().chain(words.split(' ')).map(word).collect();
    arguments.push(file);
    if is_perf {
        arguments.extend([word("--symfs"), folder, word("--buildid-dir"), &cache]);
    }
    // Like a pipe that is closed, the full buffer ends a long listing.
    let results = &mut &mut vec![0; 1 << 18][..];
    _ = Command::try_parse_from(arguments).unwrap().run(Output::new(results, &mut io::sink()));
}

/// Whether every file that a bundle names is in its own folder.
fn stays_inside(bundle: &Description) -> bool {
    let mut paths = Vec::new();
    for process in bundle.processes.iter().flatten() {
        paths.extend(process.threads.iter().filter_map(|thread| thread.ipt_trace.as_deref()));
        paths.extend(
            process.modules.iter().map(|it| it.file.as_deref().unwrap_or(it.system_path.as_ref())),
        );
    }
    for cpu in bundle.cpus.iter().flatten() {
        paths.extend([&*cpu.ipt_trace, &cpu.context_switch_trace]);
    }
    paths.extend(bundle.kernel.iter().map(|kernel| &*kernel.file));
    paths.into_iter().all(Folder::contains)
}
