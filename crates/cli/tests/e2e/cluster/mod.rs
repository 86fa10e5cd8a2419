//! Many ranks, and the ways in which they meet.

mod both_ways;
mod containers;
pub(crate) mod etcd;
mod exhaustion;
mod hosts;
mod own_name;
pub(crate) mod process;
mod rendezvous;
mod schemes;
mod serve;
mod slow_link;
mod striping;
mod suspension;
mod traffic;

/// The flags of a short run with this many devices on each side.
fn shape(scheme: &str, initiators: usize, targets: usize) -> String {
    format!(
        "--scheme {scheme} --num_initiator_dev {initiators} --num_target_dev {targets} {}",
        crate::support::SMALL
    )
}

/// The flags of a run that lasts until something happens to it, and saves a row soon.
const LONG: &str = "--start_block_size 1 --max_block_size 1K --max_batch_size 64 \
                    --addresses fixed --duration 200ms --timeout 2s --json r.json";
