//! Chooses a lane's backend.

use std::sync::Arc;

use crate::agent::LaneOptions;
use crate::agent::borrowing::Session;
use crate::backend::{BackendKind, Connection, LaneSettings};
use crate::memory::{Error, Result, bail, lock};

/// A backend, its connection, and why those that rank higher were passed over.
type Chosen<C> = (BackendKind, C, String);

pub(super) fn connect(
    session: &Arc<Session>,
    options: &LaneOptions,
) -> Result<Chosen<Box<dyn Connection>>> {
    let asked_for = options.backend.as_slice();
    let candidates = if asked_for.is_empty() { BackendKind::ALL } else { asked_for };
    let lane = LaneSettings { copy: options.copy(), asked_for_by_name: !asked_for.is_empty() };
    let on_device =
        asked_for.is_empty().then(|| lock(&session.shared.ledger).first_on_device()).flatten();
    choose(session.channel.name(), candidates, |backend| {
        let connection = session.shared.backend(backend)?.connect(session.clone(), lane)?;
        let reach = on_device.as_ref().map_or(Ok(()), |memory| connection.check_reach(memory));
        Ok((connection, reach))
    })
}

/// The first that connects and reaches device memory, or else the first that connects.
fn choose<C>(
    peer: &str,
    candidates: &[BackendKind],
    open: impl Fn(BackendKind) -> Result<(C, Result<()>)>,
) -> Result<Chosen<C>> {
    let (mut passed_over, mut staging) = (String::new(), None);
    for &backend in candidates {
        let refusal = match open(backend) {
            Ok((connection, Ok(()))) => return Ok((backend, connection, passed_over)),
            Ok((connection, Err(refusal))) => {
                staging.get_or_insert_with(|| (backend, connection, passed_over.clone()));
                refusal
            }
            Err(refusal) if refusal.leaves_alternatives() || staging.is_some() => refusal,
            Err(failure) => {
                return Err(Error::new(failure.kind(), format!("{failure}{passed_over}")));
            }
        };
        passed_over += &format!("; not {backend}: {refusal}");
    }
    match staging {
        Some(chosen) => Ok(chosen),
        None => bail!(Unavailable, "no backend reaches peer {peer:?}{passed_over}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::error;

    #[test]
    fn a_backend_that_would_stage_gives_way_only_to_one_that_would_not() {
        let chosen = |direct| {
            let open = |backend| match backend {
                BackendKind::Ipc | BackendKind::Posix => Err(error!(Unavailable, "far")),
                _ if Some(backend) == direct => Ok(((), Ok(()))),
                _ => Ok(((), Err(error!(Unavailable, "no GPU")))),
            };
            let (backend, (), why) = choose("peer", BackendKind::ALL, open).unwrap();
            format!("{backend}{why}")
        };
        assert_eq!(chosen(Some(BackendKind::Ucx)), "UCX; not IPC: far; not LIBFABRIC: no GPU");
        assert_eq!(chosen(None), "LIBFABRIC; not IPC: far");
    }
}
