//! A listening port, through which only callers that know the secret get to say hello.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::net::{Shutdown, shutdown};

use super::hello::{Answer, Hello, Welcome};
use crate::group::interrupt::TICK;
use crate::group::link::{Link, MAX_HELLO_LEN};
use crate::rank::Host;
use crate::report::warn;

/// How long a caller may take over its introduction.
const PATIENCE: Duration = Duration::from_secs(10);
/// Callers that have yet to be answered. Further ones wait in the kernel's queue.
const MAX_WAITING: usize = 256;

/// Closes when dropped.
pub(super) struct Door {
    listeners: Vec<Arc<TcpListener>>,
    /// There is at least one.
    pub(super) addresses: Vec<SocketAddr>,
    arrivals: Receiver<Arrival>,
}

pub(super) struct Arrival {
    pub(super) link: Link,
    pub(super) hello: Hello,
    _place: Place,
}

/// Each caller that waits holds a clone, and so is counted.
type Place = Arc<Sender<Arrival>>;

impl Arrival {
    /// A caller that has left shows later, as a connection that has ended.
    pub(super) fn answer(&self, answer: &Answer) {
        let _ = self.link.send(answer);
    }

    /// Returns the link, and the name of the caller's host.
    pub(super) fn welcome(self, rank: usize) -> (Link, String) {
        self.answer(&Answer::Welcome(Welcome { rank, host: Host::this().name }));
        (self.link, self.hello.host)
    }
}

impl Door {
    pub(super) fn open(listeners: Vec<TcpListener>) -> Result<Self> {
        let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        let (sender, arrivals) = mpsc::channel();
        let listeners = listeners.into_iter().map(Arc::new).collect();
        let door = Self { listeners, addresses, arrivals };
        for listener in &door.listeners {
            let (listener, sender) = (Arc::downgrade(listener), Arc::new(sender.clone()));
            thread::Builder::new().name("door".into()).spawn(move || accept(&listener, &sender))?;
        }
        Ok(door)
    }

    pub(super) fn next(&self, wait: Duration) -> Option<Arrival> {
        self.arrivals.recv_timeout(wait).ok()
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        // This wakes the thread that accepts, and frees the port.
        for listener in &self.listeners {
            let _ = shutdown(listener, Shutdown::Both);
        }
    }
}

fn accept(listener: &Weak<TcpListener>, arrivals: &Place) {
    while let Some(listener) = listener.upgrade() {
        let has_room = Arc::strong_count(arrivals) <= MAX_WAITING;
        match has_room.then(|| listener.accept()) {
            Some(Ok((socket, from))) => {
                let arrivals = arrivals.clone();
                // Each has a thread, so that one who says nothing delays no other.
                let _ = thread::Builder::new().spawn(move || introduce(socket, from, &arrivals));
            }
            _ => thread::sleep(TICK),
        }
    }
}

fn introduce(socket: TcpStream, from: SocketAddr, arrivals: &Place) {
    let arrival = Link::as_listener(socket, PATIENCE).and_then(|mut link| {
        Ok(Arrival { hello: link.receive_up_to(MAX_HELLO_LEN)?, link, _place: arrivals.clone() })
    });
    match arrival {
        Ok(arrival) => drop(arrivals.send(arrival)),
        Err(why) => warn(&format!("turned away a caller from {}: {why:#}", from.ip())),
    }
}
