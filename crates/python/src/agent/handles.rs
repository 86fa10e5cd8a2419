//! Prepared lists and transfers, as keys to what their agent holds.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lanebench_engine::{ErrorKind, Op, Route};

use super::request::{Request, Requested};
use super::{
    Agent, Extent, Failure, Key, NewRoute, Result, SharedLink, Status, StreamOrder, Strided,
    Telemetry, bail, lock,
};

pub(crate) struct ListHandle {
    agent: Arc<Agent>,
    /// `None` for the local side.
    link: Option<SharedLink>,
    key: Key,
}

pub(crate) struct TransferHandle {
    agent: Arc<Agent>,
    link: SharedLink,
    key: Key,
}

impl Agent {
    /// Prepares the remote side of transfers with `peer`, or else their local side.
    pub(crate) fn list(
        self: &Arc<Self>,
        peer: Option<&str>,
        list: &[Strided],
    ) -> Result<ListHandle> {
        self.new_list(peer, list).map_err(|failure| match failure.status {
            // NIXL has this one class for whatever is wrong with a list.
            Status::InvalidParam => Failure { status: Status::NotFound, ..failure },
            _ => failure,
        })
    }

    fn new_list(self: &Arc<Self>, peer: Option<&str>, list: &[Strided]) -> Result<ListHandle> {
        let Some(row) = list.first() else { bail!(InvalidParam, "the list is empty") };
        let (agent, key) = (self.clone(), self.key());
        let Some(peer) = peer else {
            self.with_local(|local| local.add_list(key, &self.name, list))?;
            return Ok(ListHandle { agent, link: None, key });
        };
        self.with_local(|local| {
            let link = self.link(local, peer, row.first.kind)?;
            lock(&link).watch(|link| link.add_list(key, local, list))?;
            Ok(ListHandle { agent, link: Some(link), key })
        })
    }

    pub(crate) fn pages(
        self: &Arc<Self>,
        op: Op,
        (ours, our_indices): (&ListHandle, &[u32]),
        (theirs, their_indices): (&ListHandle, &[u32]),
        notification: &[u8],
    ) -> Result<(TransferHandle, NewRoute)> {
        if !Arc::ptr_eq(&ours.agent, self) || !Arc::ptr_eq(&theirs.agent, self) {
            bail!(InvalidParam, "a list was prepared by another agent");
        }
        let (None, Some(link)) = (&ours.link, &theirs.link) else {
            bail!(
                InvalidParam,
                "the first list must be prepared for NIXL_INIT_AGENT, and the second for a peer"
            );
        };
        let (handle, requested) = self.request(link.clone(), op, notification);
        self.with_local(|local| {
            let list = local.list(ours.key)?;
            let (ours, theirs) = ((&*list, our_indices), (theirs.key, their_indices));
            Ok((handle, lock(link).watch(|link| link.add_pages(requested, ours, theirs))?))
        })
    }

    pub(crate) fn blocks(
        self: &Arc<Self>,
        op: Op,
        ours: &[Extent],
        (peer, theirs): (&str, &[Extent]),
        notification: &[u8],
    ) -> Result<(TransferHandle, NewRoute)> {
        let (count, other) = (ours.len(), theirs.len());
        if count != other || count == 0 {
            bail!(
                InvalidParam,
                "a transfer needs as many local as remote entries, and at least one, not {count} \
                 and {other}"
            );
        }
        self.with_local(|local| {
            let link = self.link(local, peer, theirs[0].kind)?;
            let (handle, requested) = self.request(link, op, notification);
            let route = lock(&handle.link)
                .watch(|link| link.add_blocks(requested, (local, &self.name), ours, theirs))?;
            Ok((handle, route))
        })
    }

    fn request(
        self: &Arc<Self>,
        link: SharedLink,
        op: Op,
        notification: &[u8],
    ) -> (TransferHandle, Requested) {
        let key = self.key();
        let handle = TransferHandle { agent: self.clone(), link, key };
        (handle, Requested { key, op, notification: notification.into() })
    }
}

impl ListHandle {
    pub(crate) fn release(&self) {
        match &self.link {
            Some(link) => lock(link).remove_list(self.key),
            None => self.agent.local().iter().for_each(|local| local.remove_list(self.key)),
        }
    }
}

impl TransferHandle {
    /// Says whether it is complete already.
    pub(crate) fn post(&self, notification: &[u8], order: StreamOrder) -> Result<bool> {
        let after = order.stream.map(|stream| stream.mark()).transpose()?;
        let mut link = lock(&self.link);
        let is_complete =
            link.drive(self.key, |it, lane| it.post(lane?, after.as_ref(), notification))?;
        if !order.hold {
            return Ok(is_complete);
        }
        link.watch(|link| {
            let (request, lane) = link.request(self.key)?;
            let lane = lane?;
            match (request.unfinished(), order.stream) {
                (Some(ticket), Some(stream)) => lane.hold(&stream, ticket)?,
                (Some(ticket), None) => lane.wait(ticket, self.agent.timeout)?,
                (None, _) => {}
            }
            request.poll(Ok(lane))
        })
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        lock(&self.link).drive(self.key, Request::poll)
    }

    pub(crate) fn telemetry(&self) -> Result<Telemetry> {
        if !self.agent.telemetry {
            bail!(NoTelemetry, "give the agent's configuration capture_telemetry=True");
        }
        lock(&self.link).request(self.key).and_then(|(request, lane)| request.telemetry(lane))
    }

    pub(crate) fn route(&self) -> Result<Route> {
        Ok(lock(&self.link).request(self.key)?.0.route())
    }

    pub(crate) fn peer(&self) -> String {
        lock(&self.link).name.clone()
    }

    /// Cancels a post. If this succeeds, it touches none of our memory any more. If not, the handle
    /// stays.
    pub(crate) fn release(&self) -> Result<()> {
        let mut deadline = None;
        loop {
            let mut link = lock(&self.link);
            if let Ok((request, Ok(lane))) = link.request(self.key)
                && let Some(ticket) = request.unfinished()
                && let Err(error) = lane.cancel(ticket, Duration::ZERO)
            {
                let now = Instant::now();
                if error.kind() != ErrorKind::TimedOut {
                    link.cut_off(&error.to_string())?;
                } else if now > *deadline.get_or_insert(now + self.agent.timeout) {
                    link.cut_off(&format!("it went on for {:?}", self.agent.timeout))?;
                } else {
                    // Other threads may use the link meanwhile.
                    drop(link);
                    thread::sleep(Duration::from_micros(50));
                    continue;
                }
            }
            link.abandon(self.key);
            return Ok(());
        }
    }

    /// Forgets the transfer. A post of it goes on.
    pub(crate) fn abandon(&self) {
        lock(&self.link).abandon(self.key);
    }
}
