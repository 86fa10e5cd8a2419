//! One lane over IPC.

use std::sync::Arc;
use std::time::Duration;

use super::cross_memory::{CrossMemoryBatch, PeerProcess};
use super::{Request, mapping, ring};
use crate::backend::{
    BackendKind, Connection, LocalMemory, Parcel, Part, Path, PeerLink, RemoteMemory,
};
use crate::device::{
    Batch, Bridge, Buffer, CopyOptions, GpuStream, Link, Queues, Submitted, Token,
};
use crate::memory::{ErrorKind, Location, Op, Result, bail};

pub(super) struct IpcConnection {
    peer: Arc<dyn PeerLink>,
    queues: Queues,
    notifications: ring::Sender,
}

struct IpcPath {
    reason: String,
    way: Way,
}

enum Way {
    Mapped { bridge: Bridge, queue: usize },
    CrossMemory { process: PeerProcess, local: usize, remote: usize },
}

impl Path for IpcPath {
    fn reason(&self) -> &str {
        &self.reason
    }

    fn class(&self) -> usize {
        usize::from(matches!(self.way, Way::CrossMemory { .. }))
    }
}

enum IpcBatch {
    Mapped { batch: Box<dyn Batch>, queue: usize, remark: Option<String> },
    CrossMemory(CrossMemoryBatch),
}

impl Batch for IpcBatch {
    fn method(&self) -> &str {
        match self {
            Self::Mapped { batch, .. } => batch.method(),
            Self::CrossMemory(_) => "cross-memory",
        }
    }

    fn remark(&self) -> Option<&str> {
        match self {
            Self::Mapped { remark, .. } => remark.as_deref(),
            Self::CrossMemory(_) => None,
        }
    }
}

impl IpcConnection {
    pub(super) fn open(peer: Arc<dyn PeerLink>, copy: CopyOptions) -> Result<Self> {
        let (mut notifications, file) = ring::Sender::create()?;
        let answer = peer.call(BackendKind::Ipc, Parcel::new(&Request::Listen, Some(file))?)?;
        notifications.waker = answer.fd.map(Into::into);
        Ok(Self { peer, queues: Queues::new(copy), notifications })
    }

    fn mapped_path(&mut self, local: &Buffer, mapped: &Buffer) -> Result<IpcPath> {
        let bridge = Bridge::between(local, mapped)?;
        let copier = bridge.device.location();
        let mut reason: String = match bridge.link(Op::Write) {
            Link::Within | Link::ToHost | Link::FromHost
                if mapping::is_this_process(&*self.peer) =>
            {
                format!("same process; {copier} reaches both buffers")
            }
            _ if copier == Location::Host => "same host; the peer's shared memory is mapped".into(),
            Link::Within => {
                format!("same host; both buffers are on {copier}, so no link is crossed")
            }
            Link::Peer => format!("same host; {copier} has peer access to the other device"),
            Link::ToHost => format!("same host; the peer's shared memory is pinned for {copier}"),
            Link::FromHost => format!("same host; the peer's memory on {copier} is mapped"),
        };
        let queue = self.queues.open(&bridge)?;
        reason.extend(self.queues.at(queue).caveat().map(|caveat| format!("; {caveat}")));
        let verdict = self.queues.at(queue).try_out(bridge.link(Op::Write), mapped)?;
        reason.extend(verdict.map(|verdict| format!("; {verdict}")));
        Ok(IpcPath { reason, way: Way::Mapped { bridge, queue } })
    }

    fn cross_memory_path(&self, local: &Buffer, remote: &RemoteMemory) -> Result<IpcPath> {
        let (local, remote) = (local.address(), remote.info.address);
        let process = PeerProcess::probe(self.peer.pid(), remote)?;
        let reason = "same host; the peer's memory is private, so the kernel copies".into();
        Ok(IpcPath { reason, way: Way::CrossMemory { process, local, remote } })
    }
}

impl Connection for IpcConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        let local = &local.buffer;
        let both_on_host =
            local.location() == Location::Host && remote.info.location == Location::Host;
        Ok(Box::new(match mapping::map(&*self.peer, local.location(), remote) {
            Ok(mapped) => self.mapped_path(local, &mapped)?,
            Err(refusal) if both_on_host && refusal.kind() == ErrorKind::Unavailable => {
                tracing::debug!(peer = self.peer.name(), "the kernel must copy: {refusal}");
                self.cross_memory_path(local, remote)?
            }
            Err(refusal) => return Err(refusal),
        }))
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let mut spans = Vec::with_capacity(parts.len());
        let (mut mapped, mut private) = (None, None);
        for &Part { path, blocks } in parts {
            match &path.downcast::<IpcPath>()?.way {
                Way::Mapped { bridge, queue } => {
                    spans.push(bridge.span(blocks));
                    mapped = Some((bridge, *queue));
                }
                &Way::CrossMemory { process, local, remote } => private
                    .get_or_insert_with(|| CrossMemoryBatch::new(process, op))
                    .add(local, remote, blocks),
            }
        }
        Ok(Box::new(match (mapped, private) {
            (Some((bridge, queue)), None) => {
                let batch = self.queues.at(queue).prepare(bridge.copies(op, &spans))?;
                let objection = self.queues.at(queue).objection(bridge.link(op));
                let remark = objection.map(|why| format!("across this link {why}"));
                IpcBatch::Mapped { batch, queue, remark }
            }
            (None, Some(batch)) => IpcBatch::CrossMemory(batch),
            _ => bail!(InvalidInput, "a batch takes paths of one class"),
        }))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        // SAFETY: this connection made the batch, and the caller keeps it and its regions alive.
        // The regions hold the mappings and pins that the batch's addresses point into.
        unsafe {
            match batch.downcast()? {
                IpcBatch::Mapped { batch, queue, .. } => {
                    self.queues.at(*queue).submit(&**batch, token)
                }
                IpcBatch::CrossMemory(batch) => batch.copy().map(|()| Submitted::Done),
            }
        }
    }

    fn stream_of(&self, batch: &dyn Batch) -> Option<GpuStream> {
        match batch.downcast().ok()? {
            IpcBatch::Mapped { queue, .. } => self.queues.stream(*queue),
            IpcBatch::CrossMemory(_) => None,
        }
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.queues.reap(finished)
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        Ok(self.notifications.try_send(payload))
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        self.queues.drain(timeout)
    }

    fn mapping(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Option<Buffer> {
        mapping::map(&*self.peer, local.buffer.location(), remote).ok()
    }
}
