//! Chooses a lane's backend, and a route for each pair of regions.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::borrowing::Session;
use super::staging::{Sides, StagedPath, Stager};
use super::{LaneOptions, Staging};
use crate::backend::{BackendKind, Connection, LaneSettings, LocalMemory, Path, RemoteMemory};
use crate::memory::{Context, Error, Location, Result, bail};

/// A file is always the remote region, and has one backend, which carries nothing else.
fn check_files(backend: BackendKind, local: Location, remote: Location) -> Result<()> {
    match (backend == BackendKind::Posix, remote == Location::File) {
        _ if local == Location::File => bail!(InvalidInput, "a file must be the remote region"),
        (true, false) => bail!(InvalidInput, "POSIX reaches only files, not memory on {remote}"),
        (false, true) => bail!(InvalidInput, "only POSIX reaches a file; ask for it by name"),
        _ => Ok(()),
    }
}

pub(super) struct Router {
    pub(super) backend: BackendKind,
    /// Why the backends that rank higher were passed over.
    passed_over: String,
    staging: Staging,
    /// By the addresses of the two regions.
    known: HashMap<(usize, usize), Known>,
    prune_at: usize,
}

pub(super) struct Known {
    /// These keep the addresses from being reused, without keeping the regions alive.
    regions: (Weak<LocalMemory>, Weak<RemoteMemory>),
    pub(super) way: Way,
    pub(super) reason: Arc<str>,
}

pub(super) enum Way {
    Direct(Box<dyn Path>),
    Staged(StagedPath),
}

impl Router {
    pub(super) fn connect(
        session: &Arc<Session>,
        options: &LaneOptions,
    ) -> Result<(Self, Box<dyn Connection>)> {
        let asked_for = options.backend.as_slice();
        let candidates = if asked_for.is_empty() { BackendKind::ALL } else { asked_for };
        let lane =
            LaneSettings { gpu_copy: options.gpu_copy, asked_for_by_name: !asked_for.is_empty() };
        let mut passed_over = String::new();
        for &backend in candidates {
            let started = session.shared.backend(backend);
            match started.and_then(|started| started.connect(session.clone(), lane)) {
                Ok(connection) => {
                    let (staging, known) = (options.staging, HashMap::new());
                    return Ok((
                        Self { backend, passed_over, staging, known, prune_at: 0 },
                        connection,
                    ));
                }
                Err(refusal) if refusal.leaves_alternatives() => {
                    passed_over += &format!("; not {backend}: {refusal}");
                }
                Err(failure) => {
                    return Err(Error::new(failure.kind(), format!("{failure}{passed_over}")));
                }
            }
        }
        bail!(Unavailable, "no backend reaches peer {:?}{passed_over}", session.channel.name())
    }

    pub(super) fn route(
        &mut self,
        connection: &mut dyn Connection,
        stager: &mut Stager,
        local: &Arc<LocalMemory>,
        remote: &Arc<RemoteMemory>,
    ) -> Result<&Known> {
        let key = (Arc::as_ptr(local).addr(), Arc::as_ptr(remote).addr());
        if !self.known.contains_key(&key) {
            let (way, reason) = self.choose(connection, stager, local, remote)?;
            let regions = (Arc::downgrade(local), Arc::downgrade(remote));
            self.prune();
            self.known
                .insert(key, Known { regions, way, reason: (reason + &self.passed_over).into() });
        }
        Ok(&self.known[&key])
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
