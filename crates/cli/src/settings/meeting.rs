//! The flags that say how ranks find each other. They concern the supervisor alone, and are no part
//! of the settings.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use clap::{ArgAction, Args};

use super::check::time;
use super::launcher::Launched;
use super::quantity::{parse_count, parse_size, parse_time};
use super::{Local, Sides, config};

const HOSTS: &str = "Several hosts";

#[derive(Args, Clone, Debug)]
pub(crate) struct MeetingFlags {
    /// Have the targets run where `lanebench serve` listens
    #[arg(long, help_heading = HOSTS, value_name = "HOST:PORT")]
    peer: Option<Endpoint>,

    /// Be one rank among several, and meet the others where rank 0 listens
    #[arg(long, help_heading = HOSTS, value_name = "HOST:PORT")]
    rendezvous: Option<Endpoint>,

    /// This process's rank [default: the launcher's, or else by arrival]
    #[arg(long, help_heading = HOSTS, value_name = "N", value_parser = parse_count::<usize>)]
    rank: Option<usize>,

    /// Be one rank among several, which find each other through etcd
    #[arg(long, help_heading = HOSTS, value_name = "URLS")]
    #[arg(action = ArgAction::Set, value_delimiter = ',', value_parser = parse_etcd_url)]
    etcd_endpoints: Vec<Endpoint>,

    /// Tells apart runs that share an etcd [default: default]
    #[arg(long, help_heading = HOSTS, value_name = "NAME")]
    benchmark_group: Option<String>,

    /// Where other hosts reach this one [default: the address from which it meets them]
    #[arg(long, help_heading = HOSTS, value_name = "IP")]
    host_address: Option<IpAddr>,

    /// Longest wait for all ranks to arrive
    #[arg(long, help_heading = HOSTS, value_name = "TIME", default_value = "3min")]
    #[arg(value_parser = parse_time)]
    join_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Meeting {
    pub(crate) way: Way,
    pub(crate) host_address: Option<IpAddr>,
    /// Where else rank 0 listens, when ranks that have met before meet again.
    pub(crate) also_at: Vec<IpAddr>,
    pub(crate) join_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) enum Way {
    /// This process starts all ranks.
    Here,
    /// This process starts the initiators, and a server the targets.
    Server(Endpoint),
    /// Without a rank, the first to bind the port is rank 0 and the others count up as they arrive.
    Rendezvous {
        at: Endpoint,
        rank: Option<usize>,
    },
    Etcd {
        endpoints: Vec<Endpoint>,
        group: String,
    },
}

impl MeetingFlags {
    pub(crate) fn check(self, sides: &Sides, launched: Option<&Launched>) -> Result<Meeting> {
        let origin = match sides.cells.is_empty() {
            true => "--mode, --num_initiator_dev and --num_target_dev make",
            false => "--traffic has",
        };
        self.check_for((origin, sides.ranks()), launched)
    }

    /// `size` is what decides on the number of ranks, in words, and that number.
    pub(crate) fn check_for(
        self,
        size: (&str, usize),
        launched: Option<&Launched>,
    ) -> Result<Meeting> {
        let rank = self.rank;
        let meeting = self.resolve(launched)?;
        if matches!(meeting.way, Way::Rendezvous { .. }) {
            check_rank(rank, launched, size)?;
        }
        Ok(meeting)
    }

    /// Checks these flags against each other alone.
    pub(crate) fn resolve(self, launched: Option<&Launched>) -> Result<Meeting> {
        let Self { rank, etcd_endpoints: endpoints, benchmark_group: group, host_address, .. } =
            self;
        let uses_etcd = !endpoints.is_empty();
        let is_shared = self.peer.is_some() || self.rendezvous.is_some() || uses_etcd;
        for (flag, given, met, other) in [
            ("--rank", rank.is_some(), self.rendezvous.is_some(), "--rendezvous"),
            ("--benchmark_group", group.is_some(), uses_etcd, "--etcd_endpoints"),
            ("--host_address", host_address.is_some(), is_shared, "a way to meet other hosts"),
        ] {
            ensure!(!given || met, "{flag} would have no effect; drop it, or give {other}");
        }
        if let Some(address) = host_address.filter(IpAddr::is_unspecified) {
            bail!("--host_address is {address}; name one address that other hosts can reach");
        }
        let way = match (self.peer, self.rendezvous, uses_etcd) {
            (None, None, false) => Way::Here,
            (Some(server), None, false) => Way::Server(server),
            (None, Some(at), false) => {
                ensure!(at.port != 0, "--rendezvous is {at}; give a port that all ranks know");
                Way::Rendezvous { at, rank: rank.or(launched.map(|it| it.rank.1)) }
            }
            (None, None, true) => {
                Way::Etcd { endpoints, group: group.unwrap_or_else(|| "default".into()) }
            }
            _ => bail!(
                "--peer, --rendezvous and --etcd_endpoints are different ways to meet; keep one"
            ),
        };
        let join_timeout = time("--join_timeout", self.join_timeout, Duration::from_millis(1))?;
        Ok(Meeting { way, host_address, also_at: Vec::new(), join_timeout })
    }
}

fn check_rank(
    flag: Option<usize>,
    launched: Option<&Launched>,
    (origin, ranks): (&str, usize),
) -> Result<()> {
    let shape = format!("{origin} {ranks} ranks");
    let (source, rank) = match (flag, launched) {
        (Some(rank), _) => ("--rank", rank),
        (None, Some(&Launched { rank, size })) => {
            if let Some((name, size)) = size {
                ensure!(size == ranks, "{name} is {size}, but {shape}; start that many processes");
            }
            rank
        }
        (None, None) => return Ok(()),
    };
    ensure!(rank < ranks, "{source} is {rank}, but {shape}, which count from 0");
    Ok(())
}

/// The flags of `serve`. The workload comes from each client.
#[derive(Args, Clone, Debug)]
#[command(arg = config::flag())]
pub(crate) struct ServeFlags {
    /// Where to wait for clients; beyond loopback, LANEBENCH_SECRET must be set
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:5270")]
    pub(crate) listen: Endpoint,

    /// The most that a client may ask for, in DRAM and VRAM together
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = parse_size)]
    pub(crate) max_memory: usize,

    #[command(flatten)]
    pub(crate) local: Local,
}

/// A host's name or address, with a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<IpAddr>().is_ok())?,
                None => Some(host).filter(|name| !name.is_empty() && name.bytes().all(is_name))?,
            };
            Some(Self { host: host.into(), port: port.parse().ok()? })
        };
        parse().ok_or(Error::msg("expected a host and a port, as in node1:5270 or [fd00::1]:5270"))
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}

fn parse_etcd_url(text: &str) -> Result<Endpoint> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    ensure!(
        scheme.eq_ignore_ascii_case("http"),
        "only plain http:// reaches etcd; or use --rendezvous"
    );
    ensure!(!rest.contains('@'), "lanebench does not log in to etcd; or use --rendezvous");
    let rest = rest.trim_end_matches('/');
    rest.parse().or_else(|error| format!("{rest}:2379").parse().map_err(|_| error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_read_in_every_usual_spelling() {
        for text in ["node1", "node1:2379", "http://node1:2379", " HTTP://node1:2379/ "] {
            assert_eq!(parse_etcd_url(text).unwrap().to_string(), "node1:2379");
        }
        assert_eq!(parse_etcd_url("http://[::1]/").unwrap().to_string(), "[::1]:2379");
        for text in ["", ":1", "::1", "a:65536", "https://a:1", "a:1/v3", "user@a:1", "[a]:1"] {
            assert!(parse_etcd_url(text).is_err(), "{text}");
        }
    }
}
