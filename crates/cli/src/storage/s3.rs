//! Deletes objects from an S3 server, which NIXL cannot do. Requests carry AWS Signature Version 4.

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// Has secrets, and so no `Debug`.
pub(super) struct Bucket {
    client: ureq::Agent,
    host: String,
    /// Of the bucket, up to the name of an object.
    path: String,
    region: String,
    access_key: String,
    secret_key: String,
    session_token: Option<String>,
}

impl Bucket {
    /// Takes the parameters of NIXL's OBJ plugin, and the variables that it falls back on. Only a
    /// server that the user named is ever contacted.
    pub(super) fn new(parameters: &BTreeMap<String, String>, timeout: Duration) -> Result<Self> {
        let given = |key: &str| parameters.get(key).cloned();
        let either = |key, variable| given(key).or_else(|| env::var(variable).ok());
        let needed = |key, variable| {
            either(key, variable).with_context(|| format!("lanebench was given no {key}"))
        };
        let endpoint = needed("endpoint_override", "AWS_ENDPOINT_OVERRIDE")?;
        let scheme = given("scheme").unwrap_or_default();
        let (scheme, host) = endpoint.split_once("://").unwrap_or((&scheme, &endpoint));
        let (host, bucket) = (host.trim_end_matches('/'), needed("bucket", "AWS_DEFAULT_BUCKET")?);
        ensure!(
            scheme == "http" && !host.contains(['/', '@']),
            "lanebench deletes only at http://HOST:PORT"
        );
        let (host, path) = match given("use_virtual_addressing").as_deref() {
            Some("true") => (format!("{bucket}.{host}"), "/".into()),
            _ => (host.into(), format!("/{bucket}/")),
        };
        let config = ureq::Agent::config_builder().timeout_global(Some(timeout));
        Ok(Self {
            client: config.proxy(None).max_redirects(0).http_status_as_error(false).build().into(),
            host,
            path,
            region: needed("region", "AWS_REGION")?,
            access_key: needed("access_key", "AWS_ACCESS_KEY_ID")?,
            secret_key: needed("secret_key", "AWS_SECRET_ACCESS_KEY")?,
            session_token: either("session_token", "AWS_SESSION_TOKEN"),
        })
    }

    /// `name` needs no escaping. An object that does not exist counts as deleted.
    pub(super) fn delete(&self, name: &str) -> Result<()> {
        let path = format!("{}{name}", self.path);
        let mut request = self.client.delete(format!("http://{}{path}", self.host));
        for (header, value) in self.signed_headers(&path)? {
            request = request.header(header, value);
        }
        let answer = request.call().map_err(|cause| anyhow!("deleting failed: {cause}"))?.status();
        ensure!(
            answer.is_success() || answer == 404,
            "the server answered a deletion with {answer}"
        );
        Ok(())
    }

    fn signed_headers(&self, path: &str) -> Result<BTreeMap<&'static str, String>> {
        const ALGORITHM: &str = "AWS4-HMAC-SHA256";
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (time, no_body) = (time.replace(['-', ':'], ""), hex(&Sha256::digest("")));
        let mut headers = BTreeMap::from([
            ("host", self.host.clone()),
            ("x-amz-content-sha256", no_body.clone()),
            ("x-amz-date", time.clone()),
        ]);
        headers.extend(self.session_token.clone().map(|token| ("x-amz-security-token", token)));

        let names = Vec::from_iter(headers.keys().copied()).join(";");
        let lines: String = headers.iter().map(|(name, it)| format!("{name}:{it}\n")).collect();
        let request = Sha256::digest(format!("DELETE\n{path}\n\n{lines}\n{names}\n{no_body}"));
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        let text = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex(&request));
        let mut signature = format!("AWS4{}", self.secret_key).into_bytes();
        for part in scope.split('/').chain([&text[..]]) {
            let mac = Hmac::<Sha256>::new_from_slice(&signature)?.chain_update(part);
            signature = mac.finalize().into_bytes().to_vec();
        }
        let (key, signature) = (&self.access_key, hex(&signature));
        let proof =
            format!("Credential={key}/{scope}, SignedHeaders={names}, Signature={signature}");
        headers.insert("authorization", format!("{ALGORITHM} {proof}"));
        Ok(headers)
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
