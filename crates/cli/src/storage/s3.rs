//! Deletes objects from an S3 server, which NIXL cannot do. Requests carry AWS Signature Version 4.
//!
//! The signature is made here, because `rusty-s3` would bring a URL parser with Unicode tables and
//! a calendar library for the sake of this one request.

use std::collections::BTreeMap;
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
    pub(super) fn new(
        parameters: &BTreeMap<String, String>,
        variable: impl Fn(&str) -> Option<String>,
        timeout: Duration,
    ) -> Result<Self> {
        let given = |key: &str| parameters.get(key).cloned();
        let either = |key, name| given(key).or_else(|| variable(name)).filter(|it| !it.is_empty());
        let needed =
            |key, name| either(key, name).with_context(|| format!("lanebench was given no {key}"));
        let endpoint = needed("endpoint_override", "AWS_ENDPOINT_OVERRIDE")?;
        let scheme = given("scheme").unwrap_or_default();
        let (scheme, host) = endpoint.split_once("://").unwrap_or((&scheme, &endpoint));
        let (host, bucket) = (host.trim_end_matches('/'), needed("bucket", "AWS_DEFAULT_BUCKET")?);
        ensure!(
            scheme == "http" && is_name(host, b"-._:[]"),
            "lanebench deletes only at http://HOST:PORT"
        );
        // Any other character could send the request to another host or path.
        ensure!(
            is_name(&bucket, b"-._") && !bucket.starts_with('.'),
            "{bucket:?} is not the name of a bucket"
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
        let mut request = self.client.delete(self.url(name));
        for (header, value) in self.signed_headers(name, SystemTime::now())? {
            request = request.header(header, value);
        }
        let answer = request.call().map_err(|cause| anyhow!("deleting failed: {cause}"))?.status();
        ensure!(
            answer.is_success() || answer == 404,
            "the server answered a deletion with {answer}"
        );
        Ok(())
    }

    fn url(&self, name: &str) -> String {
        format!("http://{}{}{name}", self.host, self.path)
    }

    fn signed_headers(
        &self,
        name: &str,
        now: SystemTime,
    ) -> Result<BTreeMap<&'static str, String>> {
        const ALGORITHM: &str = "AWS4-HMAC-SHA256";
        let time = humantime::format_rfc3339_seconds(now).to_string();
        let (time, no_body) = (time.replace(['-', ':'], ""), hex(&Sha256::digest("")));
        let mut headers = BTreeMap::from([
            ("host", self.host.clone()),
            ("x-amz-content-sha256", no_body.clone()),
            ("x-amz-date", time.clone()),
        ]);
        headers.extend(self.session_token.clone().map(|token| ("x-amz-security-token", token)));

        let path = format!("{}{name}", self.path);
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

fn is_name(text: &str, marks: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || marks.contains(&it))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ureq::http::Uri;

    use super::*;

    fn bucket(endpoint: &str, name: &str, is_virtual: bool, token: &str) -> Result<Bucket> {
        let parameters = [
            ("endpoint_override", endpoint),
            ("scheme", "http"),
            ("bucket", name),
            ("use_virtual_addressing", &is_virtual.to_string()),
            ("region", "eu-central-1"),
            ("access_key", "access"),
        ]
        .map(|(key, value)| (key.into(), value.into()));
        let variable = |name: &str| match name {
            "AWS_SECRET_ACCESS_KEY" => Some("secret".into()),
            "AWS_SESSION_TOKEN" => Some(token.into()),
            _ => Some("a parameter wins".into()),
        };
        Bucket::new(&parameters.into(), variable, Duration::ZERO)
    }

    /// The signatures are those that botocore 1.43.11 gives the same requests.
    #[test]
    fn requests_are_signed_as_by_amazon() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        for (is_virtual, token, signature) in [
            (false, "", "2b29343da823e21cd5ddce3eac194b993c41bab41e5c0558c3156dec49b66aa9"),
            (true, "to/ken=", "6bcc1ac9ea1e092a1a7c687db08b42501dc4772a4800d23c0c0ab85f9ee6048b"),
        ] {
            let bucket = bucket("http://localhost:8333/", "bench", is_virtual, token).unwrap();
            let headers = bucket.signed_headers("object", now).unwrap();
            assert!(headers["authorization"].ends_with(signature), "{headers:#?}");
        }
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_deletion_names_the_given_host_and_bucket_or_is_refused(
            host in "(localhost|127\\.0\\.0\\.1)(:8333)?([/?#@ é]a){0,1}",
            name in "[.a]?bench([-._/?#@:% é]a){0,2}",
            is_virtual: bool,
        ) {
            let is_odd = |text: &str| text.contains(['/', '?', '#', '@', '%', ' ', 'é']);
            let Ok(bucket) = bucket(&host, &name, is_virtual, "") else {
                prop_assert!(is_odd(&host) || is_odd(&name) || name.contains(':') || name.starts_with('.'));
                return Ok(());
            };
            let url: Uri = bucket.url("object").parse().unwrap();
            let named = (url.authority().unwrap().to_string(), url.path().to_owned());
            let wanted = match is_virtual {
                true => (format!("{name}.{host}"), "/object".into()),
                false => (host, format!("/{name}/object")),
            };
            prop_assert_eq!(named, wanted);
        }
    }
}
