//! The way to one peer: its registrations, one lane, and the lists and transfers prepared for it.
//!
//! Python holds only keys to these, so that removing a peer or a registration really lets go.

use std::time::Duration;

use lanebench_engine::{
    Descriptor, Lane, LaneOptions, Op, Part, Peer, PeerId, RegionId, RemotePages, RemoteRegion,
    Route, Ticket,
};
use rustc_hash::FxHashMap;

use super::book::{Book, Extent, Kind, Strided};
use super::local::{self, Local, Uses};
use super::metadata::Header;
use super::request::{Request, Requested};
use super::{Failure, Key, Result, Status, bail, failure};

/// How long closing waits for notifications that have not left yet.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Link {
    pub(super) name: String,
    instance: [u8; 16],
    /// `None` on a link to this very agent, whose own book counts.
    book: Option<Book>,
    /// Once the lane is closed, what to tell those who still want it.
    open: Result<Open>,
    /// Why the link should be replaced.
    loss: Option<Failure>,
    timeout: Duration,
    lists: FxHashMap<Key, (Kind, RemotePages)>,
    requests: FxHashMap<Key, Request>,
    /// That of the first transfer of each sort.
    pub(super) routes: Vec<(Sort, Route)>,
}

struct Open {
    lane: Lane,
    last_notification: Option<Ticket>,
    borrowed: FxHashMap<RegionId, RemoteRegion>,
    peer: Peer,
}

/// An operation, with the kinds of local and remote memory.
pub(crate) type Sort = (Op, Kind, Kind);

/// A route that no earlier transfer of its sort has shown.
pub(crate) type NewRoute = Option<(Sort, Route)>;

impl Link {
    pub(super) fn open(
        peer: Peer,
        instance: [u8; 16],
        options: &LaneOptions,
        timeout: Duration,
    ) -> Result<Self> {
        let (name, lane) = (peer.name().into(), peer.lane_with(options)?);
        let open = Ok(Open { lane, last_notification: None, borrowed: <_>::default(), peer });
        let (book, loss, lists, requests, routes) = Default::default();
        Ok(Self { name, instance, book, open, loss, timeout, lists, requests, routes })
    }

    pub(super) fn is_usable(&self) -> bool {
        self.open.is_ok() && self.loss.is_none()
    }

    pub(super) fn reaches(&self, header: &Header) -> bool {
        self.is_usable() && self.instance == header.instance
    }

    /// Runs `work`, and notes if that loses the peer.
    pub(super) fn watch<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|failure| self.note(failure, Status::RemoteDisconnect))
    }

    /// Posts or polls a request. A lane that fails at that has failed for good.
    pub(super) fn drive(
        &mut self,
        key: Key,
        work: impl FnOnce(&mut Request, Result<&mut Lane>) -> Result<bool>,
    ) -> Result<bool> {
        self.watch(|link| link.request(key).and_then(|(request, lane)| work(request, lane)))
            .inspect_err(|failure| self.note(failure, Status::Backend))
    }

    fn note(&mut self, failure: &Failure, fatal: Status) {
        if failure.status == fatal {
            self.loss.get_or_insert_with(|| failure.clone());
        }
    }

    pub(super) fn learn(&mut self, header: &Header) {
        let book = self.book.get_or_insert_default();
        if header.complete {
            *book = Book::default();
            if let Ok(open) = &mut self.open {
                open.borrowed.clear();
            }
        }
        header.registrations.iter().for_each(|&(extent, id)| book.add(extent, id));
    }

    pub(super) fn knows(&self, local: &Local, extents: &[Extent]) -> bool {
        let mut finder = self.book.as_ref().unwrap_or(&local.book).finder(&self.name);
        self.is_usable() && extents.iter().all(|extent| finder.find(extent).is_ok())
    }

    pub(super) fn add_list(&mut self, key: Key, local: &Local, list: &[Strided]) -> Result<()> {
        let rows = self.book.as_ref().unwrap_or(&local.book).finder(&self.name).rows(list)?;
        let open = opened(&mut self.open)?;
        open.borrow(rows.iter().map(|row| row.0))?;
        let pages = RemotePages::new(rows.iter().map(|(id, row)| (&open.borrowed[id], *row)))?;
        self.lists.insert(key, (list[0].first.kind, pages));
        Ok(())
    }

    pub(super) fn remove_list(&mut self, key: Key) {
        self.lists.remove(&key);
    }

    pub(super) fn add_pages(
        &mut self,
        requested: Requested,
        (ours, our_indices): (&local::List, &[u32]),
        (theirs, their_indices): (Key, &[u32]),
    ) -> Result<NewRoute> {
        let lane = &mut opened(&mut self.open)?.lane;
        let Some((kind, pages)) = self.lists.get(&theirs) else {
            bail!(NotFound, "the remote list was released");
        };
        let op = requested.op;
        let transfer = lane.prepare_pages(op, &ours.pages, our_indices, pages, their_indices)?;
        let size = (ours.bytes(our_indices), transfer.merged_descriptors());
        Ok(self.add(requested, (ours.kind, *kind), transfer, ours.uses.clone(), size))
    }

    /// The lists are equally long, and not empty.
    pub(super) fn add_blocks(
        &mut self,
        requested: Requested,
        (local, name): (&Local, &str),
        ours: &[Extent],
        theirs: &[Extent],
    ) -> Result<NewRoute> {
        let mut near = local.book.finder(name);
        let mut far = self.book.as_ref().unwrap_or(&local.book).finder(&self.name);
        let mut descriptors = Vec::with_capacity(ours.len());
        let mut runs: Vec<(RegionId, RegionId, std::ops::Range<usize>)> = Vec::new();
        for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            if ours.len != theirs.len {
                bail!(InvalidParam, "entry {at} pairs {ours} with {theirs}");
            }
            let ((near, local), (far, remote)) = (near.find(ours)?, far.find(theirs)?);
            descriptors.push(Descriptor { local, remote, len: ours.len });
            match runs.last_mut() {
                Some(run) if (run.0, run.1) == (near, far) => run.2.end += 1,
                _ => runs.push((near, far, at..at + 1)),
            }
        }
        let open = opened(&mut self.open)?;
        open.borrow(runs.iter().map(|run| run.1))?;
        let parts = runs.iter().map(|(near, far, run)| Part {
            local: local.region(*near),
            remote: &open.borrowed[far],
            descriptors: &descriptors[run.clone()],
        });
        let transfer = open.lane.prepare_parts(requested.op, &parts.collect::<Vec<_>>())?;
        let size = (descriptors.iter().map(|block| block.len).sum(), descriptors.len());
        let uses = local::uses(runs.iter().map(|run| run.0));
        Ok(self.add(requested, (ours[0].kind, theirs[0].kind), transfer, uses, size))
    }

    fn add(
        &mut self,
        Requested { key, op, notification }: Requested,
        (local, remote): (Kind, Kind),
        transfer: lanebench_engine::Transfer,
        uses: Uses,
        size: (usize, usize),
    ) -> NewRoute {
        let sort = (op, local, remote);
        let is_new = self.routes.iter().all(|(known, _)| *known != sort);
        let route = is_new.then(|| (sort, transfer.route()));
        self.routes.extend(route.clone());
        self.requests.insert(key, Request::new(transfer, uses, notification, size));
        route
    }

    /// A request, with its lane unless the peer was removed.
    pub(super) fn request(&mut self, key: Key) -> Result<(&mut Request, Result<&mut Lane>)> {
        let Some(request) = self.requests.get_mut(&key) else {
            bail!(InvalidParam, "the transfer handle was released");
        };
        Ok((request, opened(&mut self.open).map(|open| &mut open.lane)))
    }

    /// Forgets a request. A post of it goes on.
    pub(super) fn abandon(&mut self, key: Key) {
        self.requests.remove(&key);
    }

    /// The agent's progress thread sends it if there is no room now.
    pub(super) fn notify(&mut self, payload: &[u8]) -> Result<()> {
        self.watch(|link| {
            let open = opened(&mut link.open)?;
            open.last_notification = Some(open.lane.notify(payload)?);
            Ok(())
        })
    }

    /// Lets go of local regions that were deregistered.
    pub(super) fn let_go(&mut self, ids: &[RegionId]) {
        self.requests.values_mut().for_each(|request| request.let_go(ids));
        if let (None, Ok(open)) = (&self.book, &mut self.open) {
            ids.iter().for_each(|id| drop(open.borrowed.remove(id)));
        }
    }

    /// Closes the link for a post that cannot be ended alone. Its other posts fail with it.
    pub(super) fn cut_off(&mut self, why: &str) -> Result<()> {
        let name = &self.name;
        let loss = failure!(RemoteDisconnect, "agent {name:?} was cut off to end a post: {why}");
        self.loss.get_or_insert(loss);
        self.close()
    }

    /// Closes the link if it is over the connection `gone`, and not over a later one.
    pub(super) fn close_if_over(&mut self, gone: PeerId) -> Result<()> {
        if !self.open.as_ref().is_ok_and(|open| open.peer.id() == gone) {
            return Ok(());
        }
        let name = &self.name;
        self.loss.get_or_insert(failure!(RemoteDisconnect, "agent {name:?} has exited or hung up"));
        self.close()
    }

    /// If this succeeds, no post touches our memory any more. If not, it can be tried again.
    pub(super) fn close(&mut self) -> Result<()> {
        let Ok(Open { lane, last_notification, .. }) = &mut self.open else { return Ok(()) };
        if let (Some(ticket), None) = (*last_notification, &self.loss) {
            drop(lane.wait(ticket, FAREWELL));
        }
        // What has arrived stays complete.
        self.requests.values_mut().for_each(|request| drop(request.poll(Ok(lane))));
        let removed = || failure!(NotFound, "agent {:?} was removed or replaced", self.name);
        let loss = self.loss.get_or_insert_with(removed).clone();
        lane.close(self.timeout)?;
        self.lists.clear();
        self.requests.values_mut().for_each(Request::unprepare);
        self.open = Err(loss);
        Ok(())
    }
}

impl Open {
    fn borrow(&mut self, ids: impl Iterator<Item = RegionId>) -> Result<()> {
        for id in ids {
            if !self.borrowed.contains_key(&id) {
                self.borrowed.insert(id, self.peer.region(id)?);
            }
        }
        Ok(())
    }
}

fn opened(open: &mut Result<Open>) -> Result<&mut Open> {
    open.as_mut().map_err(|why| why.clone())
}
