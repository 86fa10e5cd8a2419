//! Turns a request into work: checks its blocks, finds the route between each pair of regions, and
//! makes one batch of all that take alike routes.

mod backends;
mod merge;
mod pages;
mod parts;
mod routing;
mod table;

pub(super) use merge::{checked, merged};
pub(super) use pages::CheckedPages;
pub use pages::{Pages, RemotePages};
pub(super) use parts::CheckedParts;
pub use parts::Part;
pub(super) use routing::Router;
pub use table::PageRow;

use self::routing::{Known, Way};
use super::staging::Stager;
use super::transfer::{Leg, Regions, Work};
use crate::backend::{self, Connection};
use crate::memory::{Blocks, Op, Result};

/// Consecutive blocks between one pair of a request's [`Regions`].
pub(super) struct Run<'a> {
    local: usize,
    remote: usize,
    pub(super) blocks: Blocks<'a>,
}

impl Router {
    pub(super) fn legs(
        &mut self,
        connection: &mut dyn Connection,
        stager: &mut Stager,
        op: Op,
        regions: &Regions,
        runs: &[Run<'_>],
    ) -> Result<Vec<Leg>> {
        let ends = |run: &Run<'_>| (&regions.local[run.local], &regions.remote[run.remote]);
        let mut routed = Vec::with_capacity(runs.len());
        routed.extend(runs.iter().map_while(|run| {
            let (local, remote) = ends(run);
            Some((self.find(local, remote)?, run.blocks))
        }));
        if routed.len() < runs.len() {
            for (local, remote) in runs.iter().map(ends) {
                self.learn(connection, stager, local, remote)?;
            }
            return self.legs(connection, stager, op, regions, runs);
        }
        if !routed.is_sorted_by_key(|(known, _)| known.class) {
            routed.sort_by_key(|(known, _)| known.class);
        }
        let alike = routed.chunk_by(|one, next| one.0.class == next.0.class);
        alike.map(|runs| leg(connection, stager, op, runs)).collect()
    }
}

/// `runs` are of one class, so either all are direct or none is.
fn leg(
    connection: &mut dyn Connection,
    stager: &mut Stager,
    op: Op,
    runs: &[(&Known, Blocks<'_>)],
) -> Result<Leg> {
    let (mut direct, mut staged) = (Vec::with_capacity(runs.len()), Vec::new());
    for &(known, blocks) in runs {
        match &known.way {
            Way::Direct(path) => direct.push(backend::Part { path: &**path, blocks }),
            Way::Staged(path) => staged.push((path, blocks)),
        }
    }
    let work = if staged.is_empty() {
        Work::Direct(connection.prepare(op, &direct)?)
    } else {
        Work::Staged(stager.prepare(connection, op, &staged)?)
    };
    Ok(Leg { work, reason: runs[0].0.reason.clone() })
}
