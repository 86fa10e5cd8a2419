//! Times a write of 4 KiB without the progress thread, with it, and asleep on its descriptor.
//!
//! `cargo run --release -p lanebench-engine --example progress_cost -- TCP [cuda:0]`

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use lanebench_engine::{Agent, AgentOptions, Buffer, Descriptor, LaneOptions, Location, Op};
use rustix::event::{PollFd, PollFlags, poll};

const BLOCK: Descriptor = Descriptor { local: 0, remote: 0, len: 4096 };
const REQUESTS: u32 = 5000;
const ROUNDS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    PollsAlone,
    PollsBesideTheThread,
    Sleeps,
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut arguments, mut options) = (std::env::args().skip(1), LaneOptions::default());
    options.backend = arguments.next().map(|name| name.parse()).transpose()?;
    let device = arguments.next().map(|name| name.parse()).transpose()?;
    let location = device.map_or(Location::Host, Location::Device);
    let callers = [Caller::PollsAlone, Caller::PollsBesideTheThread, Caller::Sleeps];
    let mut rounds = callers.map(|caller| (caller, Vec::new()));
    for _ in 0..ROUNDS {
        for (caller, times) in &mut rounds {
            times.push(mean_time(*caller, &options, location)?);
        }
    }
    for (caller, mut times) in rounds {
        times.sort();
        println!("{caller:?}: {:.2?}", times[ROUNDS / 2]);
    }
    Ok(())
}

fn mean_time(caller: Caller, lane: &LaneOptions, at: Location) -> Result<Duration, Box<dyn Error>> {
    let mut options = AgentOptions::default();
    options.progress_thread = caller != Caller::PollsAlone;
    let (initiator, target) = (Agent::with_options("initiator", &options)?, Agent::new("target")?);
    let ours = initiator.register(&Buffer::allocate(at, BLOCK.len)?)?;
    let theirs = target.register(&Buffer::allocate(at, BLOCK.len)?)?;
    let peer = initiator.connect(&target.metadata())?;
    let mut lane = peer.lane_with(lane)?;
    let transfer = lane.prepare(Op::Write, &ours, &peer.region(theirs.id())?, &[BLOCK])?;
    let completions = (caller == Caller::Sleeps).then(|| lane.completion_fd()).transpose()?;
    let mut completions = completions.map(File::from);

    let started = Instant::now();
    for _ in 0..REQUESTS {
        let ticket = lane.post(&transfer)?;
        while let Some(completions) = &mut completions {
            poll(&mut [PollFd::new(&*completions, PollFlags::IN)], None)?;
            completions.read_exact(&mut [0; 8])?;
            if lane.poll(ticket)? {
                break;
            }
        }
        lane.wait(ticket, Duration::from_secs(10))?;
    }
    Ok(started.elapsed() / REQUESTS)
}
