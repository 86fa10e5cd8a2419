//! Closes the link to a peer as soon as that has gone, whether or not anyone calls.
//!
//! A dead process's GPU memory stays allocated while it is mapped here, and its successor needs it.

use std::sync::{Mutex, Weak};
use std::thread;
use std::time::Duration;

use lanebench_engine::{PeerEvents, PeerState};

use super::{Links, Result, failure, lock};

/// How long the thread may outlive its agent.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub(super) fn watch(events: PeerEvents, links: Weak<Mutex<Links>>) -> Result<()> {
    let thread = thread::Builder::new().name("lane-losses".into());
    let started = thread.spawn(move || run(&events, &links));
    started.map(drop).map_err(|cause| failure!(Backend, "cannot start a thread: {cause}"))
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
