//! Times the first request to each of 8 peers beside the later ones, with 80 regions a side.
//!
//! `cargo run --release -p lanebench-engine --example first_request -- LIBFABRIC`

use std::error::Error;
use std::time::{Duration, Instant};

use lanebench_engine::{
    Agent, Buffer, Descriptor, LaneOptions, Location, Op, Part, Region, Result,
};

const PEERS: usize = 8;
const REGIONS: usize = 80;
const REGION_BYTES: usize = 1 << 20;
const REQUESTS: usize = 21;
/// What a request moves in each region.
const PAGE: [Descriptor; 1] = [Descriptor { local: 0, remote: 0, len: 16 << 10 }];

fn main() -> Result<(), Box<dyn Error>> {
    let mut options = LaneOptions::default();
    options.backend = std::env::args().nth(1).map(|name| name.parse()).transpose()?;
    for is_ready in [false, true] {
        let (agent, ours) = cache("initiator")?;
        let (mut readying, mut first, mut later) = (Vec::new(), Vec::new(), Vec::new());
        let targets = (0..PEERS).map(|_| cache("target")).collect::<Result<Vec<_>>>()?;
        for (target, _regions) in &targets {
            let peer = agent.connect(&target.metadata())?;
            let theirs = peer.region_ids().iter().map(|&id| peer.region(id));
            let theirs = theirs.collect::<Result<Vec<_>>>()?;
            let (mut lane, pairs) = (peer.lane_with(&options)?, || ours.iter().zip(&theirs));
            let started = Instant::now();
            if is_ready {
                lane.ready(pairs())?;
            }
            readying.push(started.elapsed());

            let parts = Vec::from_iter(pairs().map(|(local, remote)| Part {
                local,
                remote,
                descriptors: &PAGE,
            }));
            for request in 0..REQUESTS {
                let started = Instant::now();
                let transfer = lane.prepare_parts(Op::Write, &parts)?;
                let ticket = lane.post(&transfer)?;
                lane.wait(ticket, Duration::from_secs(10))?;
                if request == 0 { &mut first } else { &mut later }.push(started.elapsed());
            }
        }
        let [readying, first, later] = [readying, first, later].map(median);
        let before = if is_ready {
            format!("after {readying:.2?} in Lane::ready")
        } else {
            "at once".into()
        };
        println!("{before}: the first request takes {first:.2?}, and later ones {later:.2?}");
    }
    Ok(())
}

fn cache(name: &str) -> Result<(Agent, Vec<Region>)> {
    let agent = Agent::new(name)?;
    let layer = |_| {
        let buffer = Buffer::allocate(Location::Host, REGION_BYTES)?;
        buffer.fill(0, REGION_BYTES, 1)?;
        agent.register(&buffer)
    };
    let regions = (0..REGIONS).map(layer).collect::<Result<_>>()?;
    Ok((agent, regions))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
