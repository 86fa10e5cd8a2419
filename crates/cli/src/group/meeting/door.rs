//! A listening port, through which only callers that know the secret get to say hello.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::net::{Shutdown, shutdown};

use super::hello::{Answer, Hello};
use crate::group::interrupt::TICK;
use crate::group::link::Link;
use crate::report::warn;

/// How long a caller may take over its introduction.
const PATIENCE: Duration = Duration::from_secs(10);
/// Further callers wait in the kernel's queue.
const MAX_INTRODUCTIONS: usize = 256;

/// Closes when dropped.
pub(super) struct Door {
    listener: Arc<TcpListener>,
    pub(super) address: SocketAddr,
    arrivals: Receiver<Arrival>,
}

pub(super) struct Arrival {
    pub(super) link: Link,
    pub(super) hello: Hello,
}

impl Arrival {
    /// A caller that has left shows later, as a connection that has ended.
    pub(super) fn answer(&self, answer: &Answer) {
        let _ = self.link.send(answer);
    }
}

impl Door {
    pub(super) fn open(listener: TcpListener) -> Result<Self> {
        let (address, listener) = (listener.local_addr()?, Arc::new(listener));
        let ((sender, arrivals), door) = (mpsc::channel(), Arc::downgrade(&listener));
        let sender = Arc::new(sender);
        thread::Builder::new().name("door".into()).spawn(move || {
            while let Some(listener) = door.upgrade() {
                let has_room = Arc::strong_count(&sender) <= MAX_INTRODUCTIONS;
                match has_room.then(|| listener.accept()) {
                    Some(Ok((socket, from))) => {
                        let sender = sender.clone();
                        // Each has a thread, so that one who says nothing delays no other.
                        let _ =
                            thread::Builder::new().spawn(move || introduce(socket, from, &sender));
                    }
                    _ => thread::sleep(TICK),
                }
            }
        })?;
        Ok(Self { listener, address, arrivals })
    }

    pub(super) fn next(&self, wait: Duration) -> Option<Arrival> {
        self.arrivals.recv_timeout(wait).ok()
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        // This wakes the thread that accepts, and frees the port.
        let _ = shutdown(&self.listener, Shutdown::Both);
    }
}

fn introduce(socket: TcpStream, from: SocketAddr, arrivals: &Sender<Arrival>) {
    let arrival = Link::as_listener(socket, PATIENCE)
        .and_then(|mut link| Ok(Arrival { hello: link.receive()?, link }));
    match arrival {
        Ok(arrival) => drop(arrivals.send(arrival)),
        Err(why) => warn(&format!("turned away a caller from {}: {why:#}", from.ip())),
    }
}
