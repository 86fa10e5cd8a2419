//! What a caller says once both ends know the secret, and the answer to it.

use std::collections::BTreeSet;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lanebench_engine::DeviceId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::listening::NO_PORT;
use crate::group::interrupt;
use crate::group::link::{Link, Nonce, Refusal};
use crate::rank::Host;
use crate::settings::{Endpoint, Gpu, Workload};

const VERSION: &str = env!("LANEBENCH_VERSION");
/// A process that has only just started may be slower to answer than a short time-out allows.
const MIN_PATIENCE: Duration = Duration::from_secs(2);

/// What all who meet must agree on.
#[derive(Clone)]
pub(super) struct Terms {
    /// By flag.
    pub(super) flags: Value,
    pub(super) timeout: Duration,
}

impl Terms {
    pub(super) fn of(workload: &Workload) -> Self {
        Self { flags: serde_json::json!(workload), timeout: workload.timeout }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    version: String,
    pub(super) host: String,
    /// Untyped, so that another version's is read as far as the comparison.
    workload: Value,
    pub(super) wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Wish {
    /// To be this rank, or the next that is free. The token is the one that rank 0 put into etcd.
    /// A caller with an excuse only comes to say why it cannot take part.
    Join { rank: Option<usize>, token: Option<Nonce>, excuse: Option<String> },
    /// To have a server start one target of a run.
    Target { run: Nonce, rank: usize, gpus: Vec<Gpu> },
    /// To have a host of a check start one rank of a trial. The token is the one that it gave out.
    Seat { token: Nonce, rank: usize, gpu: Option<DeviceId> },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Welcome(Welcome),
    Refused(String),
    /// The caller has reached something else than it wished for: this.
    Mistaken(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    pub(super) rank: usize,
    pub(super) host: String,
}

impl Hello {
    pub(super) fn workload(&self) -> Result<Workload> {
        self.check_version()?;
        Ok(Workload::deserialize(&self.workload)?)
    }

    /// Names each setting in which the caller differs from rank 0, with both values.
    pub(super) fn check_agrees(&self, ours: &impl Serialize) -> Result<()> {
        self.check_version()?;
        let (ours, theirs) = (&serde_json::to_value(ours)?, &self.workload);
        let names: BTreeSet<_> = [ours, theirs]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|all| all.keys())
            .collect();
        let shown = |value: &Value| match value {
            Value::Null => "not set".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let differing = names.into_iter().filter(|&name| ours[name] != theirs[name]);
        let describe = |name: &String| match name.as_str() {
            "cells" => "--traffic has other cells there than on rank 0".into(),
            _ => format!(
                "--{name} is {} there and {} on rank 0",
                shown(&theirs[name]),
                shown(&ours[name])
            ),
        };
        let differences: Vec<_> = differing.map(describe).collect();
        ensure!(differences.is_empty(), "{}; give all ranks the same", differences.join(", "));
        Ok(())
    }

    fn check_version(&self) -> Result<()> {
        ensure!(
            is_same_build(&self.version, VERSION),
            "{} has lanebench {} and {} has {VERSION}; use one version on all hosts",
            self.host,
            self.version,
            Host::this().name
        );
        Ok(())
    }
}

/// Each is a version number, and then the commit if its build could tell.
fn is_same_build(one: &str, other: &str) -> bool {
    one.split(' ').zip(other.split(' ')).all(|(one, other)| one == other)
}

/// Tries each address of a name once.
pub(super) fn dial(at: &Endpoint, timeout: Duration) -> Result<TcpStream> {
    let Endpoint { host, port } = at.clone();
    interrupt::during(move || {
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        for address in (host, port).to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, timeout.max(MIN_PATIENCE)) {
                // While nobody listens, the kernel may pick that very port to call from.
                Ok(socket) if socket.local_addr()? == address => {}
                Ok(socket) => return Ok(socket),
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                    failure = io::Error::other(format!("{error}, or {NO_PORT}"));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure.into())
    })
}

pub(super) fn call(socket: TcpStream, terms: &Terms, wish: Wish) -> Result<(Link, Welcome)> {
    let (patience, workload) = (terms.timeout.max(MIN_PATIENCE), terms.flags.clone());
    let hello = Hello { version: VERSION.into(), host: Host::this().name, workload, wish };
    interrupt::during(move || {
        let mut link = Link::as_caller(socket, patience)?;
        link.send(&hello)?;
        match link.receive()? {
            Answer::Welcome(welcome) => Ok((link, welcome)),
            Answer::Refused(why) => bail!(Refusal(why)),
            Answer::Mistaken(what) => bail!("it is {what}"),
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::group::extremes::{changed, changes};
    use crate::plan::Plan;
    use crate::settings::Settings;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn any_other_workload_is_named_in_a_lobby_and_planned_or_refused_by_a_server(changes in changes()) {
            let ours = Settings::from_flags("--scheme tp");
            let unchanged = serde_json::to_value(ours.workload()).unwrap();
            let (workload, host) = (changed(&unchanged, &changes).unwrap(), "b".into());
            let wish = Wish::Join { rank: None, token: None, excuse: None };
            let hello = Hello { version: VERSION.into(), host, workload, wish };
            prop_assert_eq!(hello.check_agrees(ours.workload()).is_ok(), hello.workload == unchanged);

            let served = hello.workload().and_then(|it| Settings::of_server(it, ours.local().clone(), &[]));
            if let Ok(settings) = served {
                let plan = Plan::new(settings.workload(), None);
                prop_assert!(plan.span >= settings.workload().sweep.largest().block);
            }
        }
    }

    #[test]
    fn commits_count_where_both_are_known() {
        let others = ["1.0 (ab)", "1.0", "1.0 (cd)", "1.1 (ab)", ""];
        assert_eq!(
            others.map(|it| is_same_build("1.0 (ab)", it)),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn another_version_is_named_before_its_settings_are_read() {
        let wish = Wish::Join { rank: None, token: None, excuse: None };
        let hello = Hello { version: "99.0".into(), host: "b".into(), workload: Value::Null, wish };
        let ours = Settings::from_flags("");
        for refusal in
            [hello.workload().unwrap_err(), hello.check_agrees(ours.workload()).unwrap_err()]
        {
            let text = refusal.to_string();
            assert!(
                text.starts_with("b has lanebench 99.0 and") && text.contains(VERSION),
                "{text}"
            );
        }
    }
}
