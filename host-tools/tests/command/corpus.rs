//! Whole traces from real hardware and real programs, with no CPU model given.

use std::io;
use std::process::{Command, Stdio};

use ptrail_tests::corpus::{self, CAPTURES, Capture};
use sha2::{Digest, Sha256};

use crate::support::{Desk, Run, json_lines};

fn command(desk: &Desk, arguments: &str, capture: &Capture) -> Command {
    let mut command = desk.command(arguments);
    command.current_dir(&capture.folder).arg("trace.pt");
    for section in &capture.sections {
        let (offset, size, address) = (section.offset, section.size, section.address);
        command.arg("--code").arg(format!("code.bin:{offset}:{size:#x}@{address:#x}"));
    }
    command
}

#[test]
fn each_capture_gives_its_addresses() {
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        let capture = Capture::load(&root, name);
        let mut command = command(&Desk::new(), "insns --format addr", &capture);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut digest = Sha256::new();
        io::copy(&mut child.stdout.take().unwrap(), &mut digest).unwrap();
        let run = Run::from(child.wait_with_output().unwrap());
        assert_eq!(format!("{:x}", digest.finalize()), capture.sha256, "{name}");
        let gaps = run.stderr.lines().count() as u64;
        assert_eq!((run.status, gaps), (Some(0), capture.events["overflow"]), "{name}");
    }
}

#[test]
fn stats_give_each_capture_its_counts() {
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        let capture = Capture::load(&root, name);
        let output = |arguments| command(&Desk::new(), arguments, &capture).output().unwrap();
        let stats = &json_lines(&Run::from(output("stats --format json")).clean())[0];
        assert_eq!(stats["instructions"], capture.instructions, "{name}");
        for (kind, &count) in &capture.events {
            let counts =
                &stats[if kind == "overflow" { "gaps_by_reason" } else { "events_by_kind" }];
            assert_eq!(counts[kind].as_u64().unwrap_or(0), count, "{name}: {kind}");
        }
        let branches = Run::from(output("branches --format addr")).stdout.lines().count();
        assert_eq!(stats["taken_branches"], branches, "{name}");
    }
}

#[test]
fn each_capture_verifies_after_an_export() {
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        let (capture, desk) = (Capture::load(&root, name), Desk::new());
        let mut export = command(&desk, "export --to ptrail", &capture);
        Run::from(export.arg("-o").arg(desk.path().join("capture")).output().unwrap()).clean();
        desk.run("verify capture").clean();
        let raw = Run::from(command(&desk, "stats", &capture).output().unwrap()).clean();
        assert_eq!(desk.run("stats capture").clean(), raw, "{name}");
    }
}
