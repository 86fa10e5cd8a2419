//! Writes a greeting into the memory of a child process.
//!
//! `cargo run -p lanebench-engine --example two_processes`

use std::error::Error;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use lanebench_engine::{Agent, Buffer, Descriptor, Location, Op};

const GREETING: &[u8] = b"hello from the initiator";
const TIMEOUT: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() == Some("target") { target() } else { initiator() }
}

fn target() -> Result<(), Box<dyn Error>> {
    let agent = Agent::new("target")?;
    let region = agent.register(&Buffer::allocate(Location::Host, 4096)?)?;
    send(std::io::stdout(), &agent.metadata())?;

    if agent.receive(TIMEOUT, |notification| eprintln!("notified by {}", notification.sender))? == 0
    {
        return Err("no notification came".into());
    }
    let mut received = [0; GREETING.len()];
    region.buffer().read(0, &mut received)?;
    eprintln!("the target's memory holds {:?}", String::from_utf8_lossy(&received));
    if received == GREETING { Ok(()) } else { Err("that is not the greeting".into()) }
}

fn initiator() -> Result<(), Box<dyn Error>> {
    let mut child =
        Command::new(std::env::current_exe()?).arg("target").stdout(Stdio::piped()).spawn()?;
    let metadata = receive(child.stdout.take().ok_or("no pipe")?)?;

    let agent = Agent::new("initiator")?;
    let local = agent.register(&Buffer::allocate(Location::Host, 4096)?)?;
    local.buffer().write(0, GREETING)?;

    let peer = agent.connect(&metadata)?;
    let remote = peer.region(peer.region_ids()[0])?;
    let mut lane = peer.lane()?;
    let block = Descriptor { local: 0, remote: 0, len: GREETING.len() };
    let transfer = lane.prepare(Op::Write, &local, &remote, &[block])?;
    let ticket = lane.post_and_notify(&transfer, b"")?;
    lane.wait(ticket, TIMEOUT)?;

    if !child.wait()?.success() {
        return Err("the target failed".into());
    }
    eprintln!("the route was {}", transfer.route().name);
    Ok(())
}

/// Metadata is plain bytes, so any private channel can carry it. Here it follows its length.
fn send(mut pipe: impl Write, metadata: &[u8]) -> std::io::Result<()> {
    pipe.write_all(&metadata.len().to_ne_bytes())?;
    pipe.write_all(metadata)?;
    pipe.flush()
}

fn receive(mut pipe: impl Read) -> std::io::Result<Vec<u8>> {
    let mut len = [0; size_of::<usize>()];
    pipe.read_exact(&mut len)?;
    let mut metadata = vec![0; usize::from_ne_bytes(len)];
    pipe.read_exact(&mut metadata)?;
    Ok(metadata)
}
