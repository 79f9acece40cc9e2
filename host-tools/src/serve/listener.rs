//! Serving on the loopback interface.

use std::collections::VecDeque;
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use super::{Process, talk};

/// How many clients are served at once. One more takes the place of the oldest.
pub const MOST_CLIENTS: usize = 32;

/// A port on 127.0.0.1. There is no way to listen on any other address.
#[derive(Debug)]
pub struct Listener(TcpListener);

impl Listener {
    /// Listens on `port`, or on any that is free if it is zero.
    pub fn bind(port: u16) -> io::Result<Self> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(Self)
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Serves `process` until the system gives no more connections, and says why.
    ///
    /// A person may think for hours, so silence is no reason to drop a client. Each has a thread
    /// instead, and one that stalls holds up no other.
    pub fn serve(&self, process: &Process<'_>) -> io::Error {
        let hang_up = |client: Weak<TcpStream>| {
            let _already_closed = client.upgrade().map(|it| it.shutdown(Shutdown::Both));
        };
        thread::scope(|scope| {
            let mut clients = VecDeque::<Weak<TcpStream>>::new();
            let error = loop {
                let client = match self.0.accept() {
                    Ok((client, _)) => Arc::new(client),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    Err(error) => break error,
                };
                clients.retain(|client| client.strong_count() > 0);
                clients.drain(..usize::from(clients.len() == MOST_CLIENTS)).for_each(hang_up);
                clients.push_back(Arc::downgrade(&client));
                // A failure closes this connection, and concerns no other.
                scope.spawn(move || {
                    client.set_nodelay(true)?;
                    talk(process, BufReader::new(&*client), &*client)
                });
            };
            clients.into_iter().for_each(hang_up);
            error
        })
    }
}
