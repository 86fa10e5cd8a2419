//! What a forked child inherits.

use super::*;

/// Runs `child` in a fork, which must end and say yes. The parent keeps what it is given.
fn in_a_fork<T>(inherited: T, child: impl FnOnce(T) -> bool) -> T {
    // SAFETY: the child calls only the engine and the allocator, both of which allow that.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        // SAFETY: the first ends a child that hangs, and the second only ends the process.
        unsafe {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(i32::from(!child(inherited)))
        }
    };
    let (_, status) = waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
    inherited
}

#[test]
fn a_child_cannot_use_what_it_inherits_and_may_drop_it() {
    each_way(|Way(backend, at)| {
        let (ours, theirs) = (Side::with_thread(at, 64, 1), Side::new(at, 64, 0));
        let metadata = theirs.agent.metadata();
        let link = ours.link(&metadata, backend, Op::Write);
        let ((mut lane, write), ours, theirs) =
            in_a_fork((link, ours, theirs), |((mut lane, write), ours, theirs)| {
                lane.post(&write).is_err()
                    && lane.close(MOMENT).is_err()
                    && ours.region.buffer().fill(0, 64, 2).is_err()
                    && ours.region.buffer().read(0, &mut [0]).is_ok() == (at == HOST)
                    && ours.agent.connect(&metadata).is_err()
                    && ours.agent.notification_fd().is_err()
                    && !ours.agent.metadata().is_empty()
                    && theirs.agent.receive(Duration::ZERO, |_| {}).is_err()
            });
        lane.post_and_notify(&write, b"on").and_then(|it| lane.wait(it, PATIENCE)).unwrap();
        assert_eq!(theirs.receive(PATIENCE), [b"on"]);
        assert!(theirs.holds(1));

        // Without its agent, a region is the last to hold the backends.
        drop((lane, write, ours, theirs.agent));
        drop(in_a_fork(theirs.region, |region| region.buffer().size() == 64));
    });
}
