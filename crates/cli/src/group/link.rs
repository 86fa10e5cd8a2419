//! A TCP connection between two supervisors, each of which has proved that it knows the secret.

use std::fmt::{self, Display};
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, BufRead, BufReader, Read};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lanebench_handshake::Handshake;
pub(super) use lanebench_handshake::{Nonce, nonce};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::interrupt::TICK;
use crate::measure::Patience;
use crate::rank::{read_message, write_message};

pub(super) const SECRET: &str = "LANEBENCH_SECRET";

/// Of each message until the run begins. Nobody has to be trusted with more.
const MAX_INTRODUCTION_LEN: u64 = 256 << 10;
/// Of a caller that knows the secret. Its workload may have a matrix of traffic.
pub(super) const MAX_HELLO_LEN: u64 = 2 << 20;

/// The first message each way.
#[derive(Serialize, Deserialize)]
struct Challenge {
    lanebench: Nonce,
}

/// The other end is lanebench and has said no, so trying again is of no use.
#[derive(Debug)]
pub(super) struct Refusal(pub(super) String);

impl Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

pub(super) struct Link(BufReader<Incoming>);

impl Link {
    pub(super) fn as_caller(socket: TcpStream, patience: Duration) -> Result<Self> {
        let (mut link, ours) = (Self::new(socket, patience)?, nonce()?);
        link.send(&Challenge { lanebench: ours })?;
        let handshake = Handshake::new(&secret(), ours, link.receive::<Challenge>()?.lanebench)?;
        link.send(&handshake.call())?;
        let answer: Option<Vec<u8>> = link.receive()?;
        ensure!(answer.is_some_and(|answer| handshake.accepts(&answer)), secrets_differ());
        Ok(link)
    }

    pub(super) fn as_listener(socket: TcpStream, patience: Duration) -> Result<Self> {
        let mut link = Self::new(socket, patience)?;
        let (theirs, ours) = (link.receive::<Challenge>()?.lanebench, nonce()?);
        link.send(&Challenge { lanebench: ours })?;
        let answer = Handshake::new(&secret(), theirs, ours)?.answer(&link.receive::<Vec<u8>>()?);
        link.send(&answer)?;
        ensure!(answer.is_some(), secrets_differ());
        Ok(link)
    }

    fn new(socket: TcpStream, patience: Duration) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(patience))?;
        socket.set_read_timeout(Some(TICK))?;
        let patience = Some(Patience::new(patience));
        Ok(Self(BufReader::new(Incoming { socket: Arc::new(socket), patience })))
    }

    fn socket(&self) -> &TcpStream {
        &self.0.get_ref().socket
    }

    pub(super) fn their_address(&self) -> Result<SocketAddr> {
        Ok(self.socket().peer_addr()?)
    }

    /// An address of this host that the other has been seen to reach.
    pub(super) fn our_address(&self) -> Result<IpAddr> {
        Ok(self.socket().local_addr()?.ip().to_canonical())
    }

    pub(super) fn send(&self, message: &(impl Serialize + ?Sized)) -> Result<()> {
        write_message(self.socket(), &message)
    }

    /// All messages that are received this way share one time-out.
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive_up_to(MAX_INTRODUCTION_LEN)
    }

    pub(super) fn receive_up_to<T: DeserializeOwned>(&mut self, max_len: u64) -> Result<T> {
        match read_message(&mut self.0, max_len) {
            Ok(message) => message.context("it closed the connection"),
            Err(error) => match error.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::TimedOut) => {
                    bail!("it does not answer, so it is frozen or another program")
                }
                Some(_) => Err(error),
                None => bail!("it is another program, or another version of this one"),
            },
        }
    }

    /// From here on, whoever reads must look out for silence.
    pub(super) fn split(mut self, timeout: Duration) -> Result<(Outgoing, impl BufRead + Send)> {
        self.0.get_mut().patience = None;
        self.socket().set_read_timeout(None)?;
        self.socket().set_write_timeout(Some(timeout))?;
        Ok((Outgoing(self.0.get_ref().socket.clone()), self.0))
    }
}

struct Incoming {
    socket: Arc<TcpStream>,
    patience: Option<Patience>,
}

impl Read for Incoming {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while !self.patience.as_mut().is_some_and(Patience::is_over) {
            match (&*self.socket).read(bytes) {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                outcome => return outcome,
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

/// Hangs up when dropped.
pub(super) struct Outgoing(Arc<TcpStream>);

impl Outgoing {
    /// A failure shows to the reader, as the end of the connection or as silence.
    pub(super) fn send(&self, message: &impl Serialize) {
        if write_message(&*self.0, message).is_err() {
            // Part of it may have gone, and each further message would wait as long.
            let _ = self.0.shutdown(Shutdown::Write);
        }
    }

    /// Also wakes the threads that are reading or writing.
    pub(super) fn hang_up(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// Empty if there is none.
pub(super) fn secret() -> Vec<u8> {
    std::env::var_os(SECRET).unwrap_or_default().into_vec()
}

fn secrets_differ() -> Refusal {
    Refusal(format!("the secrets differ; give {SECRET} one value on all hosts"))
}
