//! The few calls that we make to etcd, through its JSON gateway. There, bytes are base64 and 64-bit
//! numbers are strings.

use std::io::{BufRead, BufReader, Read};
use std::net::IpAddr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};

use super::hello::dial;
use crate::group::{Interrupted, interrupt};
use crate::settings::Endpoint;

/// How long the key of a process that was killed stays.
pub(super) const LEASE_TIME: Duration = Duration::from_secs(5);
const MAX_ANSWER_LEN: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Etcd {
    at: Endpoint,
    /// The one from which this host reaches it.
    pub(super) our_address: IpAddr,
    timeout: Duration,
}

/// What a key held when it was read.
pub(super) struct Held {
    pub(super) value: Vec<u8>,
    revision: i64,
}

impl Etcd {
    /// The first of the endpoints that answers.
    pub(super) fn find(endpoints: &[Endpoint], timeout: Duration) -> Result<Self> {
        let reach = |at: &Endpoint| {
            let our_address = dial(at, timeout)?.local_addr()?.ip();
            let etcd = Self { at: at.clone(), our_address, timeout: timeout.max(LEASE_TIME) };
            // A member that is cut off from its cluster cannot answer this.
            etcd.call("kv/range", json!({"key": BASE64.encode("lanebench")}))?;
            anyhow::Ok(etcd)
        };
        let mut failures = Vec::new();
        for at in endpoints {
            match reach(at) {
                Err(failure) if !failure.is::<Interrupted>() => {
                    failures.push(format!("{at}: {}", failure.root_cause()))
                }
                found => return found,
            }
        }
        bail!(
            "cannot reach etcd at {}; start it, or correct --etcd_endpoints",
            failures.join(", nor at ")
        )
    }

    pub(super) fn lease(&self) -> Result<Lease> {
        let granted = self.call("lease/grant", json!({"TTL": LEASE_TIME.as_secs()}))?;
        // A key that is put without a lease would stay for ever.
        ensure!(granted["ID"].is_string(), "etcd at {} granted no lease", self.at);
        let ((stop, stopped), id) = (mpsc::channel(), granted["ID"].clone());
        let (etcd, request) = (self.clone(), json!({"ID": id}));
        thread::Builder::new().name("lease".into()).spawn(move || {
            while stopped.recv_timeout(LEASE_TIME / 5) == Err(RecvTimeoutError::Timeout) {
                // Several may fail before the lease ends.
                let _ = etcd.post("lease/keepalive", &request, LEASE_TIME / 2).map(Iterator::count);
            }
        })?;
        Ok(Lease { etcd: self.clone(), id, _stop: stop })
    }

    /// Whether a key is changed or deleted after it was read, and within `patience`.
    pub(super) fn changes(&self, key: &str, held: &Held, patience: Duration) -> Result<bool> {
        let (etcd, next) = (self.clone(), held.revision.saturating_add(1).to_string());
        let request =
            json!({"create_request": {"key": BASE64.encode(key), "start_revision": next}});
        interrupt::during(move || {
            let mut answers = etcd.post("watch", &request, patience)?;
            Ok(answers.any(|answer| answer["result"]["events"].is_array()))
        })
    }

    fn call(&self, method: &'static str, request: Value) -> Result<Value> {
        let etcd = self.clone();
        let answer =
            interrupt::during(move || success(etcd.post(method, &request, etcd.timeout)?.next()));
        answer.with_context(|| format!("cannot use etcd at {}", self.at))
    }

    /// The lines of the answer, as far as they come within `timeout`.
    fn post(
        &self,
        method: &str,
        request: &Value,
        timeout: Duration,
    ) -> Result<impl Iterator<Item = Value> + use<>> {
        let config = ureq::config::Config::builder().proxy(None).max_redirects(0);
        let agent =
            config.http_status_as_error(false).timeout_global(Some(timeout)).build().new_agent();
        let answer =
            agent.post(format!("http://{}/v3/{method}", self.at)).send(request.to_string())?;
        Ok(lines_of(answer.into_body().into_reader()))
    }
}

fn lines_of(body: impl Read) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(body.take(MAX_ANSWER_LEN)).lines();
    lines.map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

fn success(answer: Option<Value>) -> Result<Value> {
    let answer = answer.unwrap_or_default();
    if let Some(complaint) = answer["message"].as_str().or(answer["error"].as_str()) {
        bail!("it answered {complaint:?}");
    }
    ensure!(answer["header"].is_object(), "it does not answer like etcd 3.4 or later");
    Ok(answer)
}

/// What the transaction of [`Lease::create`] found in its way. The gateway leaves out a field that is
/// false or empty.
fn obstacle(answer: &Value) -> Result<Option<Held>> {
    if answer["succeeded"] == true {
        return Ok(None);
    }
    let value = &answer["responses"][0]["response_range"]["kvs"][0]["value"];
    let revision = answer["header"]["revision"].as_str().and_then(|text| text.parse().ok());
    Ok(Some(Held {
        value: BASE64.decode(value.as_str().unwrap_or_default())?,
        revision: revision.context("etcd gave no revision")?,
    }))
}

/// Kept alive until it is dropped. Its keys go with it.
pub(super) struct Lease {
    etcd: Etcd,
    id: Value,
    _stop: Sender<()>,
}

impl Lease {
    /// Creates a key, or returns what it holds already.
    pub(super) fn create(&self, key: &str, value: &[u8]) -> Result<Option<Held>> {
        let (key, value) = (BASE64.encode(key), BASE64.encode(value));
        let request = json!({
            "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"}],
            "success": [{"request_put": {"key": key, "value": value, "lease": self.id}}],
            "failure": [{"request_range": {"key": key}}],
        });
        obstacle(&self.etcd.call("kv/txn", request)?)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If this fails, the lease runs out instead.
        let _ = self.etcd.post("lease/revoke", &json!({"ID": self.id}), LEASE_TIME / 2);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(body: &[u8]) -> Result<Option<(Vec<u8>, i64)>> {
        let held = obstacle(&success(lines_of(body).next())?)?;
        Ok(held.map(|held| (held.value, held.revision)))
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_held_key_is_read_and_no_damage_makes_it_ours(
            value: Vec<u8>, revision: i64, place: prop::sample::Index, byte: u8,
        ) {
            let mut body = json!({
                "header": {"revision": revision.to_string()},
                "responses": [{"response_range": {"kvs": [{"value": BASE64.encode(&value)}]}}],
            }).to_string().into_bytes();
            prop_assert_eq!(read(&body).unwrap(), Some((value, revision)));
            prop_assert!(read(&body[..place.index(body.len())]).is_err());
            *place.get_mut(&mut body) = byte;
            prop_assert!(!matches!(read(&body), Ok(None)));
        }
    }
}
