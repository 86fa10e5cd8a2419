//! Adds, finds and removes links.

use std::sync::{Arc, Mutex};

use lanebench_engine::{BackendKind, Route};

use super::link::Link;
use super::local::Local;
use super::metadata::Header;
use super::{Agent, Extent, Kind, Result, SharedLink, Sort, bail, lock};

impl Agent {
    /// Connects, unless that very agent is connected already, and returns its name.
    pub(crate) fn add_peer(&self, metadata: &[u8]) -> Result<String> {
        let (header, engine_metadata) = Header::decode(metadata)?;
        if header.name == self.name {
            bail!(InvalidParam, "the metadata has this agent's own name, {:?}", self.name);
        }
        let key = (header.name.clone(), false);
        let teach = |link: &SharedLink| {
            let mut link = lock(link);
            link.reaches(&header).then(|| link.learn(&header)).is_some()
        };
        loop {
            let known = lock(&self.links).get(&key).cloned();
            if known.as_ref().is_some_and(teach) {
                return Ok(header.name);
            }
            let peer = self.engine()?.connect(engine_metadata)?;
            let mut link = Link::open(peer, header.instance, &self.lane, self.timeout)?;
            link.learn(&header);
            let mut links = lock(&self.links);
            // Otherwise another thread has connected meanwhile, and its link may be in use.
            if links.get(&key).map(Arc::as_ptr) == known.as_ref().map(Arc::as_ptr) {
                links.insert(key, Arc::new(Mutex::new(link)));
                drop(links);
                // If that fails, so does the release of its handles.
                known.inspect(|replaced| drop(lock(replaced).close()));
                return Ok(header.name);
            }
        }
    }

    /// If this succeeds, none of our transfers with the peer touches our memory any more.
    pub(crate) fn remove_peer(&self, name: &str) -> Result<()> {
        let key = (name.to_owned(), false);
        let Some(link) = lock(&self.links).get(&key).cloned() else { return Ok(()) };
        lock(&link).close()?;
        lock(&self.links).retain(|_, known| !Arc::ptr_eq(known, &link));
        Ok(())
    }

    /// Whether the peer was added, has neither gone nor failed, and has registered all of `extents`.
    pub(crate) fn knows(&self, name: &str, extents: &[Extent]) -> bool {
        let knows = |local: &Local| {
            let link = self.link(local, name, Kind::Dram)?;
            Ok(lock(&link).knows(local, extents))
        };
        self.with_local(knows).unwrap_or(false)
    }

    pub(crate) fn notify(&self, name: &str, payload: &[u8]) -> Result<()> {
        let link = self.with_local(|local| self.link(local, name, Kind::Dram))?;
        lock(&link).notify(payload)
    }

    /// For each peer, the route of its first transfer of each sort.
    pub(crate) fn routes(&self) -> Vec<(String, Sort, Route)> {
        let of = |link: &SharedLink| {
            let link = lock(link);
            let entry = |(sort, route): &(Sort, Route)| (link.name.clone(), *sort, route.clone());
            link.routes.iter().map(entry).collect::<Vec<_>>()
        };
        self.all_links().iter().flat_map(of).collect()
    }

    pub(super) fn all_links(&self) -> Vec<SharedLink> {
        lock(&self.links).values().cloned().collect()
    }

    /// The link to memory of `kind` at agent `name`. One to this agent is opened on first use.
    pub(super) fn link(&self, local: &Local, name: &str, kind: Kind) -> Result<SharedLink> {
        let key = (name.to_owned(), kind == Kind::File);
        let known = lock(&self.links).get(&key).cloned();
        match &known {
            Some(link) if name != self.name || lock(link).is_usable() => return Ok(link.clone()),
            _ if name == self.name => {}
            _ if key.1 => bail!(NotFound, "only an agent's own files can be reached"),
            _ => {
                bail!(NotFound, "agent {name:?} is unknown; pass its metadata to add_remote_agent")
            }
        }
        let mut options = self.lane.clone();
        options.backend = Some(if key.1 { BackendKind::Posix } else { BackendKind::Ipc });
        let peer = local.engine.connect(&local.engine.metadata())?;
        let link = Arc::new(Mutex::new(Link::open(peer, self.instance, &options, self.timeout)?));
        let mut links = lock(&self.links);
        // Another thread may have opened one meanwhile.
        if links.get(&key).map(Arc::as_ptr) == known.as_ref().map(Arc::as_ptr) {
            links.insert(key.clone(), link);
        }
        Ok(links[&key].clone())
    }
}
