//! Many ranks, and the ways in which they meet.

mod schemes;

/// The flags of a short run with this many devices on each side.
fn shape(scheme: &str, initiators: usize, targets: usize) -> String {
    format!(
        "--scheme {scheme} --num_initiator_dev {initiators} --num_target_dev {targets} {}",
        crate::support::SMALL
    )
}
