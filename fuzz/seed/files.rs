//! Captures, logs, requests, and what the `export` command makes of captures.

use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use clap::Parser;
use ptrail::capture::{Form, Options};
use ptrail_fuzz::host::{Folder, samples};
use ptrail_tools::command::Command;
use ptrail_tools::output::Output;

use crate::choices;

/// An input that is one file.
pub fn alone(seed: u64, main: &[u8]) -> Vec<u8> {
    Folder { choices: &choices(seed)[..8], others: Vec::new(), main }.to_bytes()
}

pub fn capture(seed: u64) -> Vec<u8> {
    alone(seed, &samples::capture(seed, Options::default()))
}

pub fn console(seed: u64) -> Vec<u8> {
    let options = Options { form: Form::Console { dump: seed as u32 }, ..Options::default() };
    let lines = String::from_utf8(samples::capture(seed, options)).unwrap();
    let end = ["\n", "\r\n[  1.5] ", "\x1b[0m\n"][seed as usize % 3];
    alone(seed, format!("\u{feff}Oops\n{}", lines.replace('\n', end)).as_bytes())
}

pub fn remote(seed: u64) -> Vec<u8> {
    let lines = samples::TALKS[(seed / samples::KINDS) as usize % samples::TALKS.len()].as_bytes();
    let (is_raw, framed) = (seed >= 16, samples::frames(lines));
    let choices = &[(seed % samples::KINDS) as u8, if is_raw { 7 } else { 0 }];
    Folder { choices, others: Vec::new(), main: if is_raw { &framed } else { lines } }.to_bytes()
}

pub fn bundle(seed: u64) -> Vec<u8> {
    // A bundle holds neither changing code nor BTS, which are the first kind and the last.
    exported(seed / 2 * samples::KINDS + 1 + seed % 2, "lldb", "trace.json")
}

/// A sample capture as the folder that `ptrail export --to FORMAT` writes.
pub fn exported(seed: u64, format: &str, main_name: &str) -> Vec<u8> {
    let main = &samples::capture(seed, Options::default());
    let root = Folder { main, ..Folder::default() }.write("capture").unwrap();
    let (capture, out) = (root.path().join("capture"), root.path().join("out"));
    let words = ["ptrail", "export", "--to", format, "-o"].map(OsStr::new);
    let command = Command::parse_from(words.into_iter().chain([out.as_ref(), capture.as_ref()]));
    command.run(Output::new(&mut io::sink(), &mut io::sink())).unwrap();

    let mut files = Vec::new();
    gather(&out, &out, &mut files);
    files.sort();
    let main = &files.remove(files.iter().position(|file| file.0 == main_name).unwrap()).1;
    let others = files.iter().map(|(path, bytes)| (&path[..], &bytes[..])).collect();
    Folder { choices: &choices(seed)[..8], others, main }.to_bytes()
}

fn gather(root: &Path, path: &Path, files: &mut Vec<(String, Vec<u8>)>) {
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| gather(root, &entry.unwrap().path(), files)),
        Err(_) => {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap();
            files.push((name.into(), fs::read(path).unwrap()));
        }
    }
}
