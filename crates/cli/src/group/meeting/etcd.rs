//! The few calls that we make to etcd, through its JSON gateway. There, bytes are base64 and 64-bit
//! numbers are strings.

use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};

use super::hello::dial;
use crate::group::{Interrupted, interrupt};
use crate::measure::Patience;
use crate::settings::Endpoint;

/// How long a call that nobody waits for may take, and half of what any other gets at least.
const BRIEF_WAIT: Duration = Duration::from_millis(2500);
const MAX_ANSWER_LEN: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Etcd {
    at: Endpoint,
    /// The one from which this host reaches it.
    pub(super) our_address: IpAddr,
    pub(super) address: SocketAddr,
    timeout: Duration,
}

/// Its keys go with it.
#[derive(Clone)]
pub(super) struct Lease(Value);

/// What a key held when it was read.
pub(super) struct Held {
    pub(super) value: Vec<u8>,
    /// When it was last changed.
    revision: Value,
    lease: Lease,
}

impl Etcd {
    /// The first of the endpoints that answers.
    pub(super) fn find(endpoints: &[Endpoint], timeout: Duration) -> Result<Self> {
        let reach = |at: &Endpoint| {
            let socket = dial(at, timeout)?;
            let (our_address, address) = (socket.local_addr()?.ip(), socket.peer_addr()?);
            let timeout = timeout.max(2 * BRIEF_WAIT);
            let etcd = Self { at: at.clone(), our_address, address, timeout };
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

    pub(super) fn impatient(&self) -> Self {
        Self { timeout: BRIEF_WAIT, ..self.clone() }
    }

    pub(super) fn grant(&self, time: Duration) -> Result<Lease> {
        let granted = self.call("lease/grant", json!({"TTL": time.as_secs()}))?;
        // A key that is put without a lease would stay for ever.
        ensure!(granted["ID"].is_string(), "etcd at {} granted no lease", self.at);
        Ok(Lease(granted["ID"].clone()))
    }

    /// Returns false if it has run out.
    pub(super) fn renew(&self, Lease(id): &Lease) -> Result<bool> {
        Ok(number(&self.call("lease/keepalive", json!({"ID": id}))?["TTL"]) > 0)
    }

    /// Also after a signal. If it fails, the lease runs out instead.
    pub(super) fn revoke(&self, Lease(id): &Lease) {
        let _ = self.post("lease/revoke", &json!({"ID": id}));
    }

    /// Creates a key, or returns what it holds already.
    pub(super) fn create(&self, key: &str, value: &[u8], lease: &Lease) -> Result<Option<Held>> {
        let (key, value) = (BASE64.encode(key), BASE64.encode(value));
        let request = json!({
            "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"}],
            "success": [{"request_put": {"key": key, "value": value, "lease": lease.0}}],
            "failure": [{"request_range": {"key": key}}],
        });
        obstacle(&self.call("kv/txn", request)?)
    }

    /// Deletes a key whose lease has not been renewed for `too_long`. Returns whether what was
    /// read there has gone, in this way or another.
    pub(super) fn clear(&self, key: &str, held: &Held, too_long: Duration) -> Result<bool> {
        let lease = self.call("lease/timetolive", json!({"ID": held.lease.0}))?;
        let neglected = number(&lease["grantedTTL"]).saturating_sub(number(&lease["TTL"]));
        let (key, is_abandoned) = (BASE64.encode(key), neglected >= too_long.as_secs());
        let request = json!({
            "compare": [{"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": held.revision}],
            "success": Vec::from_iter(is_abandoned.then(|| json!({"request_delete_range": {"key": key}}))),
        });
        if self.call("kv/txn", request)?["succeeded"] != true {
            return Ok(true);
        }
        if is_abandoned {
            self.revoke(&held.lease);
        }
        Ok(is_abandoned)
    }

    /// Every call can be repeated, and is if this process was suspended while it ran.
    fn call(&self, method: &'static str, request: Value) -> Result<Value> {
        let mut patience = Patience::new(self.timeout / 2);
        loop {
            let (etcd, request) = (self.clone(), request.clone());
            match interrupt::counting(&mut patience, move || etcd.post(method, &request)) {
                Err(failure) if is_time_out(&failure) && !patience.is_over() => {}
                answer => return answer.with_context(|| format!("cannot use etcd at {}", self.at)),
            }
        }
    }

    fn post(&self, method: &str, request: &Value) -> Result<Value> {
        let config = ureq::config::Config::builder().proxy(None).max_redirects(0);
        let agent = config
            .http_status_as_error(false)
            .timeout_global(Some(self.timeout))
            .build()
            .new_agent();
        let answer =
            agent.post(format!("http://{}/v3/{method}", self.at)).send(request.to_string())?;
        success(lines_of(answer.into_body().into_reader()).next())
    }
}

fn is_time_out(failure: &anyhow::Error) -> bool {
    match failure.downcast_ref() {
        Some(ureq::Error::Io(error)) => error.kind() == std::io::ErrorKind::Interrupted,
        other => matches!(other, Some(ureq::Error::Timeout(_))),
    }
}

/// 0 for one that is absent or negative.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn lines_of(body: impl Read) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(body.take(MAX_ANSWER_LEN)).lines();
    lines.map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

fn success(answer: Option<Value>) -> Result<Value> {
    let mut answer = answer.unwrap_or_default();
    // That of a stream is wrapped.
    if answer["result"].is_object() {
        answer = answer["result"].take();
    }
    if let Some(complaint) = answer["message"].as_str().or(answer["error"].as_str()) {
        bail!("it answered {complaint:?}");
    }
    ensure!(answer["header"].is_object(), "it does not answer like etcd 3.4 or later");
    Ok(answer)
}

/// What the transaction of [`Etcd::create`] found in its way. The gateway leaves out a field that is
/// false or empty.
fn obstacle(answer: &Value) -> Result<Option<Held>> {
    if answer["succeeded"] == true {
        return Ok(None);
    }
    let entry = &answer["responses"][0]["response_range"]["kvs"][0];
    Ok(Some(Held {
        value: BASE64.decode(entry["value"].as_str().unwrap_or_default())?,
        revision: entry["mod_revision"].clone(),
        lease: Lease(entry["lease"].clone()),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(body: &[u8]) -> Result<Option<(Vec<u8>, Value)>> {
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
                "header": {},
                "responses": [{"response_range": {"kvs": [{
                    "value": BASE64.encode(&value), "mod_revision": revision.to_string(),
                }]}}],
            }).to_string().into_bytes();
            prop_assert_eq!(read(&body).unwrap(), Some((value, revision.to_string().into())));
            prop_assert!(read(&body[..place.index(body.len())]).is_err());
            *place.get_mut(&mut body) = byte;
            prop_assert!(!matches!(read(&body), Ok(None)));
        }
    }
}
