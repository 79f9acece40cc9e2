//! The README, the help, the completions and the man pages say what the product does.

use std::fs;
use std::process::Command;

use clap::{CommandFactory, Parser};
use ptrail_tools::command::Command as Ptrail;

use crate::support::{Desk, sample_file};

#[allow(unused_attributes, reason = "it is written as the root of a `no_std` crate")]
#[path = "../../../examples/minimal.rs"]
mod minimal;

const README: &str = include_str!("../../../README.md");

/// The README's first block of this language.
fn block(language: &str) -> &'static str {
    let (_, rest) = README.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn command_names() -> Vec<String> {
    Ptrail::command().get_subcommands().map(|command| command.get_name().into()).collect()
}

#[test]
fn the_readme_shows_what_its_command_prints() {
    let line = block("sh").lines().find_map(|line| line.strip_prefix("ptrail ")).unwrap();
    let mut command = Desk::new().command(line.split('#').next().unwrap());
    let output = command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), block("text"));
}

#[test]
fn the_readmes_example_reports_the_end_of_the_sample() {
    assert_eq!(block("rust"), include_str!("../../../examples/minimal.rs"));

    let (trace, code) = (sample_file("sample.pt"), sample_file("sample.elf"));
    let mut report = String::new();
    minimal::last_branches(&trace, 0x40_0000, &code, &mut report).unwrap();
    let desk = Desk::new();
    assert_eq!(report, desk.run("tail sample.pt --code sample.elf@0x400000 -n 4").clean());
    assert!(report.contains("0x40015c"), "the final system call is missing: {report}");
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    for name in command_names().into_iter().chain([String::new()]) {
        let help = Desk::new().run(&format!("{name} --help")).clean();
        let (_, examples) = help.split_once("Examples:\n").unwrap_or_else(|| panic!("{help}"));
        let lines: Vec<_> = examples.lines().filter(|line| line.starts_with("  ptrail ")).collect();
        assert!(!lines.is_empty(), "{help}");
        for line in lines {
            // A remark follows two spaces.
            let words = line.trim().split("  ").next().unwrap().split(' ');
            let words = words.take_while(|word| !["|", ">", "&"].contains(word));
            Ptrail::try_parse_from(words).unwrap_or_else(|error| panic!("{line}\n{error}"));
        }
    }
}

#[test]
fn every_shell_gets_every_command() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = Desk::new().run(&format!("completions {shell}")).clean();
        assert!(command_names().iter().all(|name| script.contains(name)), "{shell}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_a_flags_value() {
    let desk = Desk::new();
    desk.write("script", desk.run("completions bash").clean());
    let typed = r#". ./script; COMP_WORDS=(ptrail export --to fl); COMP_CWORD=3
                   _ptrail ptrail fl --to; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").current_dir(desk.path()).args(["-c", typed]).output();
    assert_eq!(output.unwrap().stdout, b"flamegraph\n");
}

#[test]
fn every_command_has_a_man_page() {
    let desk = Desk::new();
    assert_eq!(desk.run("man -o share/man1").clean(), "");
    let page = |name: &str| fs::read_to_string(desk.path().join("share/man1").join(name)).unwrap();
    assert_eq!(page("ptrail.1"), desk.run("man").clean());
    for name in command_names() {
        assert!(page(&format!("ptrail-{name}.1")).contains(&format!("  ptrail {name}")), "{name}");
    }
    desk.run("man -o sample.pt").assert_fails(1, "sample.pt: ");
}
