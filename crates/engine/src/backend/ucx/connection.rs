//! One lane over UCX.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Call;
use super::context::Mapping;
use super::device_memory::{check_direct, check_shareable};
use super::endpoint::{Endpoint, RemoteKey, Request, Target};
use super::notifications::{Outbox, Sender};
use super::registry::Registry;
use super::responder::{Opened, ResponderId};
use super::skew;
use super::sys::{self, Handle, MemoryType, RequestParam};
use super::transports::Transports;
use super::worker::Worker;
use crate::backend::{Connection, Loan, LoanId, LocalMemory, Part, Path, PeerLink, RemoteMemory};
use crate::device::{Batch, Submitted, Token};
use crate::memory::{Context, Descriptor, ErrorKind, Location, Op, Result, error};

/// No batch starts while this many operations are unfinished, since UCX would queue without limit.
const MAX_REQUESTS: usize = 4096;

// Fields drop in order: what came from the endpoint, the peer's end, ours, and what ours used.
pub(super) struct UcxConnection {
    /// In the order of posting. The last of each batch has the token.
    requests: VecDeque<(Option<Request>, Option<Token>)>,
    keys: HashMap<LoanId, (Weak<Loan>, RemoteKey)>,
    notifications: Sender,
    far_end: FarEnd,
    endpoint: Endpoint,
    _outbox: Arc<Outbox>,
    registry: Registry,
    pub(super) transports: Transports,
}

/// The peer's responder, which stops when this is dropped.
struct FarEnd {
    peer: Arc<dyn PeerLink>,
    id: ResponderId,
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        // A peer that does not hear this stops it when the control channel closes.
        let _ = Call::Close(self.id).make::<()>(&*self.peer);
    }
}

/// The two ends of a route. The handles are valid as long as its regions.
#[derive(Clone, Copy)]
struct Ends {
    local: usize,
    memh: Handle,
    memory_type: MemoryType,
    remote: Target,
    avoids_skew: bool,
}

struct UcxPath {
    ends: Ends,
    reason: String,
}

impl Path for UcxPath {
    fn reason(&self) -> &str {
        &self.reason
    }
}

struct UcxBatch {
    op: Op,
    /// None is without a block.
    parts: Vec<(Ends, Box<[Descriptor]>)>,
    method: &'static str,
}

impl Batch for UcxBatch {
    fn method(&self) -> &'static str {
        self.method
    }
}

impl UcxConnection {
    pub(super) fn open(
        registry: Registry,
        peer: Arc<dyn PeerLink>,
        timeout: Duration,
    ) -> Result<Self> {
        let (outbox, worker) = (Outbox::new(), Worker::new(&registry.context)?);
        let Opened { id, address, counters, over_tcp } =
            Call::Open.make(&*peer).context("at the peer")?;
        let far_end = FarEnd { peer, id };
        let endpoint = Endpoint::connect(worker, &address)?;
        // SAFETY: this connection has one endpoint, and keeps the outbox for longer.
        let mut notifications = unsafe { Sender::new(&endpoint, &counters, outbox.clone())? };
        // Connecting goes on in the background, and only a round trip shows that it has ended on
        // both sides. Version 1.13 aborts if a worker is destroyed before that.
        let connected = endpoint.wait(timeout, || notifications.refresh(&endpoint));
        connected.map_err(|cause| error!(Unavailable, "UCX cannot connect: {cause}"))?;
        let connection = Self {
            requests: VecDeque::with_capacity(MAX_REQUESTS),
            keys: HashMap::new(),
            notifications,
            transports: Transports::of(&endpoint)?,
            far_end,
            endpoint,
            _outbox: outbox,
            registry,
        };
        over_tcp.check(&connection.transports).map(|()| connection)
    }

    fn target(&mut self, loan: &Arc<Loan>) -> Result<Target> {
        if let Some((_, key)) = self.keys.get(&loan.id) {
            return Ok(key.target);
        }
        let packed = Call::Key(loan.id).make(&*self.far_end.peer).context("at the peer")?;
        let key = self.endpoint.unpack(&packed)?;
        let target = key.target;
        // Batches and their work keep their loan alive, so no key that goes here is in use.
        self.keys.retain(|_, (loan, _)| loan.strong_count() > 0);
        self.keys.insert(loan.id, (Arc::downgrade(loan), key));
        Ok(target)
    }
}

impl Connection for UcxConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        check_direct(&self.transports, local.buffer.location(), remote.info.location)?;
        if !self.transports.has_rdma() && local.buffer.location() != Location::Host {
            check_shareable(self.registry.context.ucp.version, &local.buffer)?;
            Call::Shareable(remote.loan.id)
                .make::<()>(&*self.far_end.peer)
                .context("at the peer")?;
        }
        let (method, remote) = (self.transports.method(), self.target(&remote.loan)?);
        let avoids_skew = method == "tcp" && skew::processor_is_affected();
        let ends = self.registry.with_mapping(local, |mapping| {
            let &Mapping { address: local, handle: memh, memory_type, .. } = mapping;
            Ok(Ends { local, memh, memory_type, remote, avoids_skew })
        })?;
        let reason = format!("{} chose {}", self.endpoint.worker.ucp.version, self.transports);
        Ok(Box::new(UcxPath { ends, reason }))
    }

    fn check_reach(&self, local: &LocalMemory) -> Result<()> {
        self.registry.with_mapping(local, |_| Ok(()))
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let part = |&Part { path, blocks }: &Part<'_>| {
            let ends = path.downcast::<UcxPath>()?.ends;
            let descriptors = if ends.avoids_skew && op == Op::Write {
                blocks.iter().flat_map(|block| skew::puts(ends.local, block)).collect()
            } else {
                blocks.iter().collect()
            };
            Ok((ends, descriptors))
        };
        let parts = parts.iter().filter(|part| part.blocks.count() > 0).map(part);
        Ok(Box::new(UcxBatch {
            op,
            parts: parts.collect::<Result<_>>()?,
            method: self.transports.method(),
        }))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        let &UcxBatch { op, ref parts, .. } = batch.downcast()?;
        if parts.is_empty() {
            return Ok(Submitted::Done);
        }
        if self.requests.len() >= MAX_REQUESTS {
            return Ok(Submitted::Full);
        }
        for (ends, descriptors) in parts {
            let param = RequestParam {
                op_attr_mask: sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE | sys::UCP_OP_ATTR_FIELD_MEMH,
                memory_type: ends.memory_type,
                memh: ends.memh,
                ..Default::default()
            };
            for &Descriptor { local, remote, len } in descriptors {
                let (local, remote) = (ends.local + local, (ends.remote, remote));
                // SAFETY: the ranges lie within the regions, which the caller keeps alive.
                let request = unsafe { self.endpoint.transfer(op, local, remote, len, &param)? };
                self.requests.extend(request.map(|request| (Some(request), None)));
            }
        }
        let flush = if op == Op::Write { self.endpoint.flush()? } else { None };
        self.requests.push_back((flush, Some(token)));
        Ok(Submitted::Queued)
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.endpoint.progress()?;
        while let Some((request, token)) = self.requests.front()
            && self.endpoint.is_complete(request)?
        {
            finished.extend(*token);
            self.requests.pop_front();
        }
        Ok(())
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.notifications.try_send(&self.endpoint, payload)
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        let Self { requests, notifications, endpoint, far_end, .. } = self;
        let mut has_ended = || {
            requests.retain(|(request, _)| request.as_ref().is_some_and(Request::is_running));
            requests.is_empty()
        };
        let is_gone = || far_end.peer.is_gone();
        let outcome = endpoint
            .wait(timeout, || Ok(is_gone() || has_ended() && notifications.has_arrived(endpoint)?));
        // UCX may never notice a death: over shared memory it takes a zombie for alive.
        if is_gone() || outcome.is_err_and(|failure| failure.kind() == ErrorKind::PeerLost) {
            tracing::debug!(peer = far_end.peer.name(), "UCX's work for a lost peer is cancelled");
            return endpoint.close();
        }
        has_ended()
    }
}
