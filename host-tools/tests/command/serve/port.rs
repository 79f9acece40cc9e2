//! A server that listens.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};

use ptrail_tools::serve::{LARGEST_PACKET, MOST_CLIENTS};

use crate::support::{Desk, SAMPLE};

struct Server {
    child: Child,
    address: SocketAddr,
}

impl Server {
    fn start(desk: &Desk, input: &str) -> Self {
        let mut command = desk.command(&format!("serve {input} --listen 0"));
        let mut child = command.env("TMPDIR", desk.path()).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let address =
            notes.find_map(|note| note.strip_prefix("ptrail: listening on ")?.parse().ok());
        Self { child, address: address.unwrap() }
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(self.address).unwrap();
        // The server may hang up first.
        let _ = client.write_all(bytes);
        client
    }

    #[track_caller]
    fn assert_well(&self) {
        let mut replies = String::new();
        self.send(b"$qC#b4$D#44").read_to_string(&mut replies).unwrap();
        assert_eq!(replies, "+$QC1#c5+$OK#9a");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

fn is_closed(client: &mut TcpStream) -> bool {
    !matches!(client.read(&mut [0]), Ok(1))
}

#[test]
fn the_server_outlives_bad_clients() {
    let desk = Desk::new();
    let server = Server::start(&desk, SAMPLE);
    assert!(server.address.ip().is_loopback());
    drop(server.send(b"$qSupp"));
    server.assert_well();
    assert!(is_closed(&mut server.send(&vec![b'$'; 2 * LARGEST_PACKET])));
    server.assert_well();
}

#[test]
fn stalled_clients_hold_up_no_other() {
    let desk = Desk::new();
    let server = Server::start(&desk, SAMPLE);
    let mut stalled: Vec<_> = (0..MOST_CLIENTS).map(|_| server.send(b"$q")).collect();
    server.assert_well();
    assert!(is_closed(&mut stalled[0]));
    stalled[1].write_all(b"C#b4").unwrap();
    assert!(!is_closed(&mut stalled[1]));
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_signal_ends_the_server_and_its_files() {
    use std::os::unix::fs::PermissionsExt;

    use nix::sys::signal::{Signal, kill};

    let desk = crate::crash::crashed();
    let folders = || {
        let entries = desk.path().read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap());
        entries
            .filter(|it| it.is_dir())
            .map(|it| it.permissions().mode() & 0o777)
            .collect::<Vec<_>>()
    };
    let mut server = Server::start(&desk, "crash.ptrail");
    assert_eq!(folders(), [0o700]);
    kill(nix::unistd::Pid::from_raw(server.child.id() as i32), Signal::SIGINT).unwrap();
    assert!(server.child.wait().unwrap().success());
    assert!(folders().is_empty());
}

#[test]
fn wrong_usage_is_refused() {
    let desk = Desk::new();
    // The value has no way to become an address, so nothing is bound here.
    for value in ["localhost:0", "65536"] {
        desk.run(&format!("serve {SAMPLE} --listen {value}")).assert_fails(2, "always 127.0.0.1");
    }
    desk.run("serve -").assert_fails(2, "the debugger is on standard input");
    desk.run("serve sample.pt").assert_fails(1, "no code at");
}
