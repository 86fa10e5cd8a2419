//! The thread that answers peers' requests and frees memory, in the order in which they arrive.
//! Both can take long inside a driver, and must not hold up the heartbeat.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::control::Request;
use super::lending::Client;
use super::shared::Shared;
use super::usage::Revocation;
use crate::backend::{LoanId, Parcel};
use crate::memory::{Context, Result};

/// How often lanes are looked at while a revoked region waits for their work.
const REVOCATION_POLL: Duration = Duration::from_millis(2);

pub(super) enum Errand {
    Serve {
        client: Arc<Client>,
        id: u64,
        request: Request,
        fd: Option<OwnedFd>,
    },
    /// A new connection for a backend. Its peer learns of a refusal by its closing.
    HandOver(Arc<Client>, Request, OwnedFd),
    Release(Arc<Client>, LoanId),
    Depart(Arc<Client>),
    GiveBack(Revocation),
}

struct Errands {
    shared: Arc<Shared>,
    revocations: Vec<Revocation>,
}

/// The thread ends when the sender is dropped.
pub(super) fn spawn(shared: Arc<Shared>) -> Result<(mpsc::Sender<Errand>, JoinHandle<()>)> {
    let (sender, queue) = mpsc::channel();
    let errands = Errands { shared, revocations: Vec::new() };
    let thread = std::thread::Builder::new().name("lane-errands".into());
    let thread = thread.spawn(move || errands.run(&queue));
    Ok((sender, thread.context("cannot start the errand thread")?))
}

impl Errands {
    fn run(mut self, queue: &mpsc::Receiver<Errand>) {
        loop {
            let wait = if self.revocations.is_empty() { Duration::MAX } else { REVOCATION_POLL };
            match queue.recv_timeout(wait) {
                Ok(errand) => self.do_errand(errand),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.revocations.retain_mut(|revocation| !revocation.try_finish());
        }
    }

    fn do_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Serve { client, id, request, fd } => {
                client.channel.reply(id, self.serve(&client, request, fd));
            }
            Errand::HandOver(client, request, socket) => {
                drop(self.serve(&client, request, Some(socket)))
            }
            Errand::Release(client, loan) => client.release(loan),
            Errand::Depart(client) => client.release_all(),
            Errand::GiveBack(revocation) => self.revocations.push(revocation),
        }
    }

    fn serve(&self, client: &Arc<Client>, request: Request, fd: Option<OwnedFd>) -> Result<Parcel> {
        match request {
            Request::Borrow { loan, region } => client.lend_region(loan, region),
            Request::BorrowPool { loan, region } => client.lend_pool(loan, region),
            Request::Collect => Parcel::new(&self.shared.inbox.collect(client.id), None),
            Request::Backend { kind, body } => {
                self.shared.backend(kind)?.serve(Parcel { body, fd }, client.clone())
            }
        }
    }
}
