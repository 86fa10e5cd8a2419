//! Prepared lists and transfers, as keys to what their agent holds.

use std::sync::Arc;

use lanebench_engine::{Op, Route};

use super::request::Requested;
use super::{
    Agent, Extent, Failure, Key, NewRoute, Result, SharedLink, Status, Strided, Telemetry, bail,
    lock,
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
    pub(crate) fn post(&self, notification: &[u8]) -> Result<bool> {
        lock(&self.link).watch(|link| {
            let (request, lane) = link.request(self.key)?;
            request.post(lane?, notification)
        })
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        lock(&self.link).watch(|link| link.request(self.key).and_then(|(it, lane)| it.poll(lane)))
    }

    pub(crate) fn telemetry(&self) -> Result<Telemetry> {
        if !self.agent.telemetry {
            bail!(NoTelemetry, "give the agent's configuration capture_telemetry=True");
        }
        lock(&self.link).request(self.key).and_then(|(request, lane)| request.telemetry(lane))
    }

    pub(crate) fn route(&self) -> Result<Route> {
        lock(&self.link).request(self.key)?.0.route()
    }

    pub(crate) fn peer(&self) -> String {
        lock(&self.link).name.clone()
    }

    /// If this succeeds, the transfer touches no memory any more. If not, the handle stays.
    pub(crate) fn release(&self) -> Result<()> {
        let mut link = lock(&self.link);
        let timeout = self.agent.timeout;
        match link.request(self.key).map(|(request, lane)| request.stop(lane, timeout)) {
            Ok(Err(failure)) if failure.status == Status::RemoteDisconnect => link.close(),
            Ok(stopped) => stopped?,
            Err(_released) => {}
        }
        link.abandon(self.key);
        Ok(())
    }

    /// Forgets the transfer. A post of it is finished first, since nobody will poll it again.
    pub(crate) fn abandon(&self) {
        drop(self.release());
        lock(&self.link).abandon(self.key);
    }
}
