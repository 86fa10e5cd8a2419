//! Closes the link to a peer as soon as that has gone, whether or not anyone calls.
//!
//! A dead process's GPU memory stays allocated while it is mapped here, and its successor needs it.

use std::sync::{Mutex, Weak};

use lanebench_engine::{PeerEvents, PeerState};

use super::{LAST_WAIT, Links, Result, lock, spawn};

pub(super) fn watch(events: PeerEvents, links: Weak<Mutex<Links>>) -> Result<()> {
    spawn("lane-losses", move || run(&events, &links))
}

fn run(events: &PeerEvents, links: &Weak<Mutex<Links>>) -> Option<()> {
    loop {
        let event = events.next(LAST_WAIT).ok()?;
        let links = links.upgrade()?;
        let Some(gone) = event.filter(|it| it.state == PeerState::Gone) else { continue };
        let link = lock(&links).get(&(gone.name, false)).cloned();
        // If that fails, so does the release of its handles.
        link.inspect(|link| drop(lock(link).close_if_over(gone.peer)));
    }
}
