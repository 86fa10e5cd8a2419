//! Chooses a lane's backend, and a route for each pair of regions.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::agent::borrowing::Session;
use crate::agent::staging::{Sides, StagedPath, Stager};
use crate::agent::{LaneOptions, Staging};
use crate::backend::{BackendKind, Connection, LocalMemory, Path, RemoteMemory};
use crate::memory::{Context, Location, Result, Uuid, bail};

/// A file is always the remote region, and has one backend, which carries nothing else.
fn check_files(backend: BackendKind, local: Location, remote: Location) -> Result<()> {
    match (backend == BackendKind::Posix, remote == Location::File) {
        _ if local == Location::File => bail!(InvalidInput, "a file must be the remote region"),
        (true, false) => bail!(InvalidInput, "POSIX reaches only files, not memory on {remote}"),
        (false, true) => bail!(InvalidInput, "only POSIX reaches a file; ask for it by name"),
        _ => Ok(()),
    }
}

pub(in crate::agent) struct Router {
    pub(in crate::agent) backend: BackendKind,
    /// Why the backends that rank higher were passed over.
    passed_over: String,
    staging: Staging,
    /// By the addresses of the two regions.
    known: FxHashMap<(usize, usize), Known>,
    classes: Vec<Class>,
    prune_at: usize,
}

pub(super) struct Known {
    /// These keep the addresses from being reused, without keeping the regions alive.
    regions: (Weak<LocalMemory>, Weak<RemoteMemory>),
    pub(super) way: Way,
    /// Routes with the same number can share a batch.
    pub(super) class: usize,
    pub(super) reason: Arc<str>,
}

#[derive(PartialEq)]
struct Class {
    local: Location,
    remote: (Location, Uuid),
    staged: Option<Sides>,
    of_backend: usize,
}

pub(super) enum Way {
    Direct(Box<dyn Path>),
    Staged(StagedPath),
}

impl Router {
    pub(in crate::agent) fn connect(
        session: &Arc<Session>,
        options: &LaneOptions,
    ) -> Result<(Self, Box<dyn Connection>)> {
        let (backend, connection, passed_over) = super::backends::connect(session, options)?;
        tracing::info!(peer = session.channel.name(), "a lane takes {backend}{passed_over}");
        let (staging, (known, classes)) = (options.staging, Default::default());
        Ok((Self { backend, passed_over, staging, known, classes, prune_at: 0 }, connection))
    }

    /// The route between two regions, if it has been [learnt](Self::learn).
    #[inline]
    pub(super) fn find(
        &self,
        local: &Arc<LocalMemory>,
        remote: &Arc<RemoteMemory>,
    ) -> Option<&Known> {
        self.known.get(&key(local, remote))
    }

    pub(super) fn learn(
        &mut self,
        connection: &mut dyn Connection,
        stager: &mut Stager,
        local: &Arc<LocalMemory>,
        remote: &Arc<RemoteMemory>,
    ) -> Result<&Known> {
        if self.find(local, remote).is_none() {
            let (way, reason) = self.choose(connection, stager, local, remote)?;
            let regions = (Arc::downgrade(local), Arc::downgrade(remote));
            let (class, reason): (_, Arc<str>) =
                (self.classify(&way, local, remote), (reason + &self.passed_over).into());
            let (from, to) = (local.buffer.location(), remote.info.location);
            let is_staged = matches!(way, Way::Staged(_));
            tracing::debug!(backend = %self.backend, %from, %to, is_staged, "route: {reason}");
            self.prune();
            self.known.insert(key(local, remote), Known { regions, way, class, reason });
        }
        Ok(&self.known[&key(local, remote)])
    }

    fn classify(&mut self, way: &Way, local: &LocalMemory, remote: &RemoteMemory) -> usize {
        let (staged, path) = match way {
            Way::Direct(path) => (None, path),
            Way::Staged(path) => (Some(path.sides), &path.wire),
        };
        let (local, remote) = (local.buffer.location(), (remote.info.location, remote.info.uuid));
        let class = Class { local, remote, staged, of_backend: path.class() };
        self.classes.iter().position(|known| *known == class).unwrap_or_else(|| {
            self.classes.push(class);
            self.classes.len() - 1
        })
    }

    /// Forgets the routes of regions that are gone, at a constant cost for each route added.
    fn prune(&mut self) {
        if self.known.len() >= self.prune_at {
            self.known.retain(|_, Known { regions: (local, remote), .. }| {
                local.strong_count() > 0 && remote.strong_count() > 0
            });
            self.prune_at = 2 * self.known.len() + 8;
        }
    }

    fn choose(
        &self,
        connection: &mut dyn Connection,
        stager: &mut Stager,
        local: &LocalMemory,
        remote: &RemoteMemory,
    ) -> Result<(Way, String)> {
        check_files(self.backend, local.buffer.location(), remote.info.location)?;
        let on_device = local.buffer.location() != Location::Host;
        let any_device = on_device || matches!(remote.info.location, Location::Device(_));
        let why = if self.staging == Staging::Always && any_device {
            "staging was asked for".into()
        } else {
            match connection.route(local, remote) {
                Ok(path) => {
                    let reason = path.reason().into();
                    return Ok((Way::Direct(path), reason));
                }
                Err(refusal) if !refusal.leaves_alternatives() => return Err(refusal),
                Err(refusal) if self.staging == Staging::Never => {
                    return Err(refusal)
                        .context("there is no direct route, and staging is forbidden");
                }
                Err(refusal) => refusal.to_string(),
            }
        };

        // Staging here alone spares the peer any work, so it comes first.
        let candidates: &[Sides] =
            if on_device { &[Sides::Local, Sides::Remote, Sides::Both] } else { &[Sides::Remote] };
        let mut last_refusal = String::new();
        for &sides in candidates {
            match stager.route(connection, sides, local, remote) {
                Ok(path) => {
                    let mut reason = format!("{}: {why}", sides.describe());
                    // Within a host there is nothing to add. Other backends name their NICs.
                    if !matches!(self.backend, BackendKind::Ipc | BackendKind::Posix) {
                        reason += &format!("; on the wire: {}", path.wire.reason());
                    }
                    return Ok((Way::Staged(path), reason));
                }
                Err(refusal) if refusal.leaves_alternatives() => last_refusal = refusal.to_string(),
                Err(failure) => return Err(failure),
            }
        }
        bail!(Unavailable, "there is no direct route ({why}), and no staged one ({last_refusal})")
    }
}

#[inline]
fn key(local: &Arc<LocalMemory>, remote: &Arc<RemoteMemory>) -> (usize, usize) {
    (Arc::as_ptr(local).addr(), Arc::as_ptr(remote).addr())
}
